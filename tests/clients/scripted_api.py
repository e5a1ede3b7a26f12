"""A scripted model with a client run against it, inside a network namespace that holds only loopback.

    python scripted_api.py SCRIPT.json REQUESTS.jsonl COMMAND...

It speaks the Messages API, and the Responses API for Codex. `@URL` in the command stands for its address.

The script is a list of turns. A turn thinks, for `think_s` or until the file `until[0]` holds the text
`until[1]` (for at most `patience_s`), or until its `log` has the `news`, and then
makes its `calls`. After the last turn the model says "done".
"""

import json
import os
import socket
import subprocess
import sys
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

# After this the turn goes on regardless, and the test's own assertions say what did not happen.
LONGEST_THOUGHT_S = 40
POLL_S = 0.02


def wait_for_news(turn, offsets):
    """Wait until each of the texts has been added to the log since the last turn's calls."""
    log, texts = Path(turn["log"]), turn.get("news", ())
    since = offsets.get(log, 0)
    deadline = time.monotonic() + LONGEST_THOUGHT_S
    while time.monotonic() < deadline and not all(text in log.read_text()[since:] for text in texts):
        time.sleep(POLL_S)
    offsets[log] = len(log.read_text())


def think(turn, offsets):
    if "log" in turn:
        wait_for_news(turn, offsets)
    if "until" in turn:
        path, text = Path(turn["until"][0]), turn["until"][1]
        deadline = time.monotonic() + turn.get("patience_s", LONGEST_THOUGHT_S)
        while time.monotonic() < deadline and not (path.exists() and text in path.read_text()):
            time.sleep(POLL_S)
    time.sleep(turn.get("think_s", 0))


def stream(calls, model):
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant", "model": model}
    yield {"type": "message_start", "message": {**message, "content": [], "usage": usage}}
    blocks = [
        (
            {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex}", "name": name, "input": {}},
            {"type": "input_json_delta", "partial_json": json.dumps(arguments)},
        )
        for name, arguments in calls
    ] or [({"type": "text", "text": ""}, {"type": "text_delta", "text": "done"})]
    for index, (block, delta) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {
        "type": "message_delta",
        "delta": {"stop_reason": "tool_use" if calls else "end_turn"},
        "usage": usage,
    }
    yield {"type": "message_stop"}


def responses_stream(calls, model):
    """A call's name is `namespace.tool`."""
    items = [
        {"type": "function_call", "call_id": uuid.uuid4().hex, "arguments": json.dumps(arguments)}
        | dict(zip(("namespace", "name"), name.split(".", 1), strict=True))
        for name, arguments in calls
    ] or [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "done"}]}]
    response = {"id": f"resp_{uuid.uuid4().hex}"}
    yield {"type": "response.created", "response": response}
    yield from ({"type": "response.output_item.done", "item": item} for item in items)
    yield {"type": "response.completed", "response": response}


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        turn = {}
        # Requests without tools are the client's side questions, such as a title for the session.
        if request.get("tools") and request.get("stream"):
            with self.server.requests.open("a") as log:
                print(json.dumps(request), file=log)
            turn, asked = next(self.server.turns, {}), time.monotonic()
            think(turn, self.server.offsets)
            with self.server.requests.with_suffix(".times").open("a") as log:
                print(asked, time.monotonic(), file=log)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        events = responses_stream if self.path.endswith("/responses") else stream
        for event in events(turn.get("calls", []), request.get("model")):
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_):
        pass


def main(script, requests, *command):
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("refusing to run the client outside a private network namespace")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        server.turns = iter(json.loads(Path(script).read_text()))
        server.requests, server.offsets = Path(requests), {}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = {"ANTHROPIC_BASE_URL": f"http://127.0.0.1:{server.server_port}"}
        command = [word.replace("@URL", address["ANTHROPIC_BASE_URL"]) for word in command]
        return subprocess.run(command, env=os.environ | address, stdin=subprocess.DEVNULL).returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
