"""Calls a second through `specproxy serve` and through FastMCP's HTTP proxy, and the gateway's memory.

    uv run --group bench python -m benchmarks.gateway_load [--upstream stdio] [--stateless]
    uv run python -m benchmarks.gateway_load --memory 100000

Each session makes one call after another, and checks each answer.
"""

import argparse
import asyncio
import itertools
import json
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import psutil

from benchmarks.load.session import Session

PARTS = Path(__file__).parent / "load"
WARM_UP_S = 4
LOST_AFTER_S = 60


@contextmanager
def listening(command):
    """Run `command(port)` until it listens, and yield the port and the process."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with psutil.Popen([sys.executable, *map(str, command(port))], stdin=subprocess.DEVNULL) as process:
        try:
            while not is_listening(port):
                if process.poll() is not None:
                    sys.exit(f"{command(port)} did not start")
                time.sleep(0.1)
            yield port, process
        finally:
            process.terminate()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def gateway(target):
    server = (
        {"url": target} if target.startswith("http") else {"command": sys.executable, "args": ["-S", target]}
    )
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "config.yaml")
        config.write_text(json.dumps({"servers": {"echo": server}, "gateway": {"limits": {"rate": 10**6}}}))
        flags = ["--config", config, "--state-dir", folder]
        with listening(lambda port: ["-m", "mcp_specproxy", "serve", *flags, "--port", port]) as started:
            yield *started, "/servers/echo/mcp"


@contextmanager
def fastmcp(target, way):
    with listening(lambda port: [PARTS / "fastmcp_proxy.py", port, way, target]) as started:
        yield *started, "/mcp"


@asynccontextmanager
async def opened(port, path, options):
    sessions = [Session(port, path, f"session {n}", options.stateless) for n in range(options.sessions)]
    await asyncio.gather(*(session.open() for session in sessions))
    yield sessions
    for session in sessions:
        session.close()


async def drive(sessions, goes_on, numbers):
    """The latencies of the right answers, and the count of wrong or lost ones."""
    latencies = []
    bad = []

    async def work(session):
        while goes_on(len(latencies) + len(bad)):
            started = time.perf_counter()
            try:
                async with asyncio.timeout(LOST_AFTER_S):
                    is_right = await session.echo(next(numbers))
            except OSError:
                bad.append(None)
                return
            (latencies if is_right else bad).append(time.perf_counter() - started)

    await asyncio.gather(*map(work, sessions))
    return latencies, len(bad)


async def speed(port, process, path, options):
    async with opened(port, path, options) as sessions:
        numbers = itertools.count()
        warm_at = time.perf_counter() + WARM_UP_S
        _, bad_early = await drive(sessions, lambda _: time.perf_counter() < warm_at, numbers)
        started = time.perf_counter()
        cpu = sum(process.cpu_times()[:2])
        latencies, bad = await drive(
            sessions, lambda _: time.perf_counter() < started + options.seconds, numbers
        )
        return {
            "calls_per_s": round(len(latencies) / (time.perf_counter() - started)),
            "median_ms": round(1000 * statistics.median(latencies or [0])),
            "cpu_ms_per_call": round(1000 * (sum(process.cpu_times()[:2]) - cpu) / max(1, len(latencies)), 2),
            "rss_mb": process.memory_info().rss // 10**6,
            "wrong_or_lost": bad_early + bad,
        }


async def memory(port, process, path, options):
    async with opened(port, path, options) as sessions:
        numbers = itertools.count()
        sizes = []
        wrong = 0
        for _ in range(10):
            wrong += (await drive(sessions, lambda done: done < options.memory / 10, numbers))[1]
            sizes.append(process.memory_info().rss // 10**6)
        return {"calls": next(numbers), "rss_mb_after_each_tenth": sizes, "wrong_or_lost": wrong}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sessions", type=int, default=200)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--upstream", choices=["http", "stdio"], default="http")
    parser.add_argument("--stateless", action="store_true", help="speak 2026-07-28 instead of 2025-11-25")
    parser.add_argument("--memory", type=int, metavar="CALLS", help="follow the gateway's memory instead")
    parser.add_argument("--against", nargs="*", choices=["default", "shared"], default=["default", "shared"])
    options = parser.parse_args()
    with listening(lambda port: [PARTS / "upstream.py", port]) as (port, _):
        target = f"http://127.0.0.1:{port}/mcp" if options.upstream == "http" else str(PARTS / "upstream.py")
        with gateway(target) as started:
            ours = asyncio.run((memory if options.memory else speed)(*started, options))
        print("specproxy", json.dumps(ours), flush=True)
        for way in () if options.memory else options.against:
            with fastmcp(target, way) as started:
                theirs = asyncio.run(speed(*started, options))
            ratio = ours["calls_per_s"] / max(1, theirs["calls_per_s"])
            print(
                f"FastMCP ({way})",
                json.dumps(theirs),
                f"specproxy makes {ratio:.1f} times its calls",
                flush=True,
            )


if __name__ == "__main__":
    main()
