"""The proxy's peak memory while it relays or serves a large result, against that result's size. For Linux.

uv run python -m benchmarks.large_results
"""

import argparse
import io
import json
import re
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

from tests.support.canned import Canned, get
from tests.support.wire import OLDER, STATELESS

WAYS = {
    "`wrap`, stdio": {},
    "`wrap`, HTTP with JSON": {"upstream": "json"},
    "`wrap`, HTTP with events": {"upstream": "events"},
    "`wrap`, HTTP+SSE": {"upstream": "sse"},
    "`serve`, stdio": {"gateway": True, "era": OLDER},
    "`serve`, stateless HTTP": {"gateway": True, "era": STATELESS, "upstream": "json"},
}
# The store and the predictors load after the handshake.
SETTLE_S = 3.0


def replies(size):
    """By shape, a reply of about this many bytes."""
    row = '{"id":"item-%07d","n":%7d,"tags":["a"]}'
    rows = ",".join(row % (n, n) for n in range(size // len(row % (0, 0) + ",")))
    results = {
        "small objects": '{"content":[],"structuredContent":{"items":[' + rows + "]}}",
        "text": text_result(("A line of prose, with one \N{GRINNING FACE} in it. " * (size // 30)), size),
        "JSON in a text": text_result(f"[{rows}]", size),
    }
    return {
        shape: b'{"result":%b,"jsonrpc":"2.0","id":@ID}' % result.encode()
        for shape, result in results.items()
    }


def text_result(text, size):
    """A result with as much of the text as makes about `size` bytes."""
    share = size / len(json.dumps(text, ensure_ascii=False).encode())
    block = {"type": "text", "text": text[: int(len(text) * share)]}
    return json.dumps({"content": [block]}, ensure_ascii=False)


def peak_bytes(pid):
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def measure(reply, way, is_hit, calls):
    """The peak before the first large result, and after the last."""
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
        server = Canned(Path(folder))
        with server.proxied(**way) as client:
            client.call("list")
            time.sleep(SETTLE_S)
            idle = peak_bytes(client.pid)
            for number in range(calls):
                server.put(f"item-{number}", reply)
                if is_hit:
                    server.guess(client, f"item-{number}")
                assert get(client, f"item-{number}") == reply, "the reply has changed"
            assert server.calls() == ["guess" if is_hit else "real"] * calls, server.calls()
            client.call("list")
            time.sleep(1)
            return idle, peak_bytes(client.pid)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=40)
    parser.add_argument("--calls", type=int, default=1, help="large results, one after another")
    parser.add_argument("--only", default="", metavar="WORD", help="only the rows with this word")
    options = parser.parse_args()
    shapes = replies(options.megabytes * 10**6)
    print("Peak memory over the result's size, in all (and above idle)\n")
    print("| Way | Call | Idle |", " | ".join(shapes), "|")
    print("|---" * (3 + len(shapes)) + "|")
    for name, way in WAYS.items():
        for call in ("miss", "hit") if options.only in name else ():
            cells = []
            for reply in shapes.values():
                idle, peak = measure(reply, way, call == "hit", options.calls)
                cells.append(f"{peak / len(reply):.1f} ({(peak - idle) / len(reply):.1f})")
            print(f"| {name} | {call} | {idle / 10**6:.0f} MB |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
