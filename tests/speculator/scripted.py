"""A scripted model server on loopback, which speaks each provider's format and records what it is sent."""

import json
import queue
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anyio

from mcp_specproxy.predict.model.speculator import shared_state

LONGEST_WAIT_S = 30


@dataclass
class Reply:
    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Request:
    path: str
    headers: dict
    body: object

    @property
    def text(self):
        return json.dumps(self.body, ensure_ascii=False)


HANG = object()
"""Answer nothing, until the client hangs up."""


def answer(*calls):
    return json.dumps({"calls": [{"tool": tool, "arguments": arguments} for tool, arguments in calls]})


def _completion(path, text):
    if path.endswith("/api/chat"):
        return {
            "message": {"content": text},
            "done_reason": "stop",
            "prompt_eval_count": 1000,
            "eval_count": 50,
        }
    if path.endswith("/messages"):
        usage = {"input_tokens": 100, "cache_creation_input_tokens": 300, "cache_read_input_tokens": 600}
        return {"content": [{"type": "text", "text": text}], "usage": {**usage, "output_tokens": 50}}
    usage = {"prompt_tokens": 1000, "prompt_tokens_details": {"cached_tokens": 600}, "completion_tokens": 50}
    return {"choices": [{"message": {"role": "assistant", "content": text}}], "usage": usage}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = Request(self.path, {name.lower(): value for name, value in self.headers.items()}, body)
        reply = self.server.next_reply(request)
        if reply is HANG:
            self.rfile.read(1)
            self.server.hung_up.set()
            return
        if isinstance(reply, str):
            reply = Reply(_completion(self.path, reply))
        data = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        self.send_response(reply.status)
        for name, value in {"Content-Length": len(data), **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


class ScriptedServer(ThreadingHTTPServer):
    """Each of `replies` is the model's text, a `Reply`, `HANG`, or a function of the request that gives one.

    The last one repeats.
    """

    def __init__(self, *replies):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.replies = list(replies)
        self.requests = []
        self.hung_up = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self._arrivals = queue.SimpleQueue()
        self._lock = threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        # A later test's server may get the same port.
        shared_state.cache_clear()

    def handle_error(self, *_):
        """A client that stops reading is part of the tests."""

    def next_reply(self, request):
        with self._lock:
            self.requests.append(request)
            reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        self._arrivals.put(request)
        return reply(request) if callable(reply) else reply

    async def next_request(self):
        return await anyio.to_thread.run_sync(self._arrivals.get, True, LONGEST_WAIT_S)

    async def client_hung_up(self):
        return await anyio.to_thread.run_sync(self.hung_up.wait, LONGEST_WAIT_S)
