"""What the pattern predictor costs as results, sessions and tool lists grow.

    python -m benchmarks.prediction_speed

Times are processor time for one step: learning from a call, reading its result, and guessing.
"""

import json
import random
import time
from statistics import median

import psutil

from mcp_specproxy.calls import Call
from mcp_specproxy.context import CallEnded, CallStarted, ToolsListed, UserPrompt
from mcp_specproxy.predict.patterns.knowledge import Knowledge
from mcp_specproxy.predict.patterns.predictor import PatternPredictor

ROW_BYTES = 100
LATE_STEPS = 100


def tools(count):
    schema = {"properties": {"item_id": {"type": "string"}}, "required": ["item_id"]}
    return [{"name": f"get_{number}", "inputSchema": schema} for number in range(count)]


def session(calls=200, result_bytes=1000, tool_count=10, written=json.dumps, structured=False):
    """The median seconds of the last steps, and the bytes by which the process grew."""
    chance = random.Random(0)
    listed = tools(tool_count)
    filler = [{"item_id": f"old{n}", "title": "x" * 60} for n in range(result_bytes // ROW_BYTES)]
    rest = written(filler)[1:]
    before = psutil.Process().memory_info().rss
    predictor = PatternPredictor("s", Knowledge())
    predictor.observe(ToolsListed(listed, frozenset(tool["name"] for tool in listed)))
    predictor.observe(UserPrompt(0, "Look through the open items."))
    item = "first"
    times = []
    for number in range(calls):
        call = Call("s", chance.choice(listed[:5])["name"], {"item_id": item})
        item = f"new{number}"
        result = {"content": [{"type": "text", "text": f"[{written({'item_id': item})}, {rest}"}]}
        if structured:
            result = {"structuredContent": {"rows": json.loads(result["content"][0]["text"])}}
        began = time.thread_time()
        predictor.observe(CallStarted(number, number, call, writes=False))
        predictor.observe(CallEnded(number, number, call, result))
        predictor.predict()
        times.append(time.thread_time() - began)
    return median(times[-LATE_STEPS:]), psutil.Process().memory_info().rss - before


CASES = {
    "200 calls, 1 kB results, 10 tools": {},
    "2,000 calls": {"calls": 2000},
    "10,000 calls": {"calls": 10_000},
    "500 tools": {"tool_count": 500},
    "1 MB results": {"calls": 30, "result_bytes": 10**6},
    "10 MB results": {"calls": 30, "result_bytes": 10**7},
    "10 MB of structured content": {"calls": 30, "result_bytes": 10**7, "structured": True},
    "10 MB results as Python literals": {"calls": 30, "result_bytes": 10**7, "written": repr},
}


def main():
    print("| Session | Step (ms) | Against the first row | Process grew by (MB) |\n|---|---|---|---|")
    usual = None
    for title, case in CASES.items():
        seconds, grown = session(**case)
        usual = usual or seconds
        print(f"| {title} | {1000 * seconds:.1f} | {seconds / usual:.1f} | {grown / 1e6:.0f} |", flush=True)


if __name__ == "__main__":
    main()
