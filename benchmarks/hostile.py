"""Task time where speculation cannot win: specproxy against a direct connection, in one run.

    uv run python -m benchmarks.hostile

Each round lists five ids and then reads one. A rule by hand insists on guessing the listed ids, beside the
pattern predictor, and each run starts with an empty store.
"""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.scripted import GET_EACH, Scripted
from tests.support.wire import Client

SETTLE_S = 4.0
SETTINGS = {
    "min_duration": "10ms",
    "rules": {**GET_EACH, "probability": 0.5},
    "tools": {"get": "full", "list": "full"},
}
LONGEST_SPIN_S = 600


@dataclass
class Workload:
    think_s: float
    server: dict = field(default_factory=dict)
    busy_cores: int = 0


WORKLOADS = {
    "unpredictable calls": Workload(0.2, {"seconds": 0.2}),
    "one call at a time, no think time": Workload(0, {"seconds": 0.4, "serial": True}),
    # The client alone makes 2.5 calls a second.
    "rate-limited to 4 calls a second": Workload(0.2, {"seconds": 0.2, "rate_limit": [4, 1]}),
    "saturated CPU": Workload(0.2, {"seconds": 0.1, "cpu_seconds": 0.05}, busy_cores=os.cpu_count() or 1),
}


@contextmanager
def saturated(cores):
    spin = f"import time\nend = time.time() + {LONGEST_SPIN_S}\nwhile time.time() < end: pass"
    spinners = [subprocess.Popen([sys.executable, "-S", "-c", spin]) for _ in range(cores)]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def run(workload, rounds, proxied):
    """Returns task time, refused real calls and extra upstream calls."""
    draw = random.Random(1)
    with tempfile.TemporaryDirectory() as folder:
        server = Scripted(Path(folder), **workload.server)
        with server.proxied(SETTINGS) if proxied else Client(server.command) as client:
            time.sleep(SETTLE_S)
            with saturated(workload.busy_cores):
                started = time.perf_counter()
                refused = 0
                for _ in range(rounds):
                    *listed, wanted = (f"{draw.getrandbits(40):x}" for _ in range(6))
                    for tool, arguments in (("list", {"ids": listed}), ("get", {"id": wanted})):
                        time.sleep(workload.think_s)
                        refused += client.call(tool, **arguments)["isError"]
                seconds = time.perf_counter() - started
        return seconds, refused, len(server.received("tools/call")) - 2 * rounds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=60)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--only", default="", help="a word in the workload's name")
    options = parser.parse_args()
    print("| Workload | Direct | Proxied / direct | Real calls refused | Extra calls |")
    print("|---|---|---|---|---|")
    for name, workload in WORKLOADS.items():
        if options.only in name:
            pairs = [
                [run(workload, options.rounds, way) for way in (False, True)] for _ in range(options.repeats)
            ]
            direct = statistics.median(pair[0][0] for pair in pairs)
            ratio = statistics.median(pair[1][0] / pair[0][0] for pair in pairs)
            refused, extra = (max(pair[1][part] for pair in pairs) for part in (1, 2))
            print(f"| {name} | {direct:.1f} s | {ratio:.3f} | {refused} | {extra} |", flush=True)


if __name__ == "__main__":
    main()
