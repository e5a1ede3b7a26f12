"""A stand-in for a model, so that the examples need no key: OpenAI's chat API on loopback, with a script.

It plays a support agent. It reads the prompt and the tools' results, and asks for what it does not know yet.
"""

import json
import re
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


def prompt(number: int, *, all_orders: bool = False, complains: bool = False) -> str:
    """What one customer asks."""
    question = "Where are all my orders?" if all_orders else "Where is my latest order?"
    complaint = " I want to complain." if complains else ""
    return f"{question} My email is u{number}@example.com.{complaint}"


def next_calls(said: str) -> list[tuple[str, dict[str, str]]]:
    """The calls of the next turn, given all that has been said. None are left once the answer is known."""

    def found(pattern: str) -> list[str]:
        return list(dict.fromkeys(re.findall(pattern, said)))

    wanted = 3 if "all my orders" in said else 1
    customers = found(r"cus_\d+")
    if not customers:
        return [("find_customer", {"email": found(r"u\d+@example\.com")[0]})]
    orders = found(r"ORD-\d+")
    if not orders:
        return [("list_orders", {"customer_id": customers[0]})]
    parcels = found(r"1Z\d+")
    if len(parcels) < wanted:
        known = found(r"(ORD-\d+)\D{1,40}1Z\d+")
        return [("get_order", {"order_id": order}) for order in orders[:wanted] if order not in known]
    if untracked := [parcel for parcel in parcels[:wanted] if f"{parcel} is at" not in said]:
        return [("track_shipment", {"tracking_number": parcel}) for parcel in untracked]
    if "complain" in said and "Ticket filed" not in said:
        return [("create_ticket", {"order_id": orders[0]})]
    return []


class _Handler(BaseHTTPRequestHandler):
    server: "_Server"

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(request)
        said = json.dumps([message.get("content") for message in request["messages"]])
        names = [tool["function"]["name"] for tool in request.get("tools", ())]
        calls = [
            (next((name for name in names if name.endswith(tool)), tool), json.dumps(arguments))
            for tool, arguments in next_calls(said)
        ]
        answer = "" if calls else "It is at " + ", ".join(sorted(set(re.findall(r"depot-\d+", said))))
        self.send_response(200)
        self.send_header("content-type", "text/event-stream" if request.get("stream") else "application/json")
        self.end_headers()
        time.sleep(self.server.think_s)
        if request.get("stream"):
            self._stream(calls, answer)
        else:
            self._whole(calls, answer)

    def _stream(self, calls: list[tuple[str, str]], answer: str) -> None:
        def send(delta: dict[str, Any], finish: str | None = None) -> None:
            chunk = _reply("chat.completion.chunk", {"delta": delta, "finish_reason": finish})
            self.wfile.write(f"data: {chunk}\n\n".encode())

        send({"role": "assistant", "content": answer or None})
        for index, (name, arguments) in enumerate(calls):
            send({"tool_calls": [{"index": index, **_call(name, arguments[:8])}]})
            time.sleep(self.server.call_s)
            send({"tool_calls": [{"index": index, "function": {"arguments": arguments[8:]}}]})
        send({}, "tool_calls" if calls else "stop")
        self.wfile.write(b"data: [DONE]\n\n")

    def _whole(self, calls: list[tuple[str, str]], answer: str) -> None:
        time.sleep(self.server.call_s * len(calls))
        message = {
            "role": "assistant",
            "content": answer or None,
            "tool_calls": [_call(name, arguments) for name, arguments in calls],
        }
        choice = {"message": message, "finish_reason": "tool_calls" if calls else "stop"}
        self.wfile.write(_reply("chat.completion", choice).encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


def _call(name: str, arguments: str) -> dict[str, Any]:
    function = {"name": name, "arguments": arguments}
    return {"id": f"call_{secrets.token_hex(8)}", "type": "function", "function": function}


def _reply(kind: str, choice: dict[str, Any]) -> str:
    about = {"id": "scripted", "object": kind, "created": 1, "model": "scripted"}
    return json.dumps(about | {"choices": [{"index": 0, **choice}]})


class _Server(ThreadingHTTPServer):
    request_queue_size = 256
    think_s: float
    call_s: float
    requests: list[Any]


@contextmanager
def scripted_model(
    think_s: float = 0.5, call_s: float = 0.1, requests: list[Any] | None = None
) -> Iterator[str]:
    """Yield the model's base URL. It thinks for `think_s`, and writes each call in `call_s`.

    What it is sent is added to `requests`.
    """
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.think_s = think_s
        server.call_s = call_s
        server.requests = [] if requests is None else requests
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()
