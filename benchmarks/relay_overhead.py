"""What relaying costs: specproxy against a direct connection and FastMCP's proxy, in one run.

uv run --group bench python -m benchmarks.relay_overhead
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import psutil

from tests.support.wire import Client

UPSTREAM = [sys.executable, "-S", str(Path(__file__).parent / "load" / "upstream.py")]
# One lasting upstream session, which is FastMCP's fastest way.
FASTMCP = """
import asyncio, sys
from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy

async def main():
    async with Client(StdioTransport(sys.argv[1], sys.argv[2:])) as upstream:
        await create_proxy(upstream).run_stdio_async(show_banner=False, log_level="error")

asyncio.run(main())
"""
# Real clients leave pauses, in which threads fall asleep and the processor's caches go cold.
PAUSES_S = (0.0, 0.01)
SETTLE_S = 3.0
WARM_UP_CALLS = 20


def contenders(folder):
    def wrap(name, rule=None):
        words = [Path(sys.executable).with_name("specproxy"), "wrap", "--name", name, "--state-dir", folder]
        if rule:
            config = folder / f"{name}.yaml"
            config.write_text(json.dumps({"servers": {name: {"tools": {"echo": rule}}}}))
            words += ["--config", config]
        return [*words, "--", *UPSTREAM]

    return {
        "direct": UPSTREAM,
        "specproxy, a read, no config": wrap("reads"),
        "specproxy, a write, with a config": wrap("writes", "never"),
        "FastMCP": [sys.executable, "-c", FASTMCP, *UPSTREAM],
    }


def measure(command, calls, pause_s):
    started = time.perf_counter()
    with Client(command) as client:
        ready = time.perf_counter() - started
        time.sleep(SETTLE_S)
        times = []
        for number in range(WARM_UP_CALLS + calls):
            time.sleep(pause_s)
            started = time.perf_counter()
            answer = client.text("echo", text=f"call {number}")
            times.append(time.perf_counter() - started)
            assert answer == f"call {number}"
        memory = psutil.Process(client.process.pid).memory_info().rss
    times = times[WARM_UP_CALLS:]
    return {
        "ready_s": ready,
        "median_ms": 1000 * statistics.median(times),
        "mean_ms": 1000 * statistics.fmean(times),
        "memory_mb": memory / 1e6,
    }


def compare(calls, repeats, pause_s):
    runs = defaultdict(list)
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as folder:
            for name, command in contenders(Path(folder)).items():
                runs[name].append(measure(command, calls, pause_s))
    figures = {
        name: {key: statistics.median(run[key] for run in theirs) for key in theirs[0]}
        for name, theirs in runs.items()
    }
    direct = figures.pop("direct")
    for name, theirs in figures.items():
        added = {key: theirs[key] - direct[key] for key in direct}
        share = added["median_ms"] / (figures["FastMCP"]["median_ms"] - direct["median_ms"])
        print(
            f"| {name} | {1000 * pause_s:g} ms | {added['median_ms']:.2f} ms | {added['mean_ms']:.2f} ms "
            f"| {share:.2f} | {added['ready_s']:.2f} s | {theirs['memory_mb']:.0f} MB |"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--pause-s", type=float, nargs="+", default=PAUSES_S, help="between calls")
    options = parser.parse_args()
    print("| | Pause | Added, median | Mean | Median against FastMCP's | Added to the handshake | Memory |")
    print("|---|---|---|---|---|---|---|")
    for pause_s in options.pause_s:
        compare(options.calls, options.repeats, pause_s)


if __name__ == "__main__":
    main()
