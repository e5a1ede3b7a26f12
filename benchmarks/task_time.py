"""Wall-clock task time: direct, specproxy, a perfect guesser, FastMCP's proxy and toolcall-cache, in one run.

    uv run --group bench python -m benchmarks.task_time --traces FOLDER [--plot FILE.svg]

FOLDER has one folder for each recorded workload. The real servers come from tests/servers/install and
tests/install/sandbox. The exit status is 1 if specproxy gave a wrong answer.
"""

import argparse
import json
import os
import platform
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from benchmarks.tasks import results
from benchmarks.tasks.contenders import OURS, install_peers
from benchmarks.tasks.editing import EditTest
from benchmarks.tasks.recorded import Recorded
from benchmarks.tasks.search_fetch import SearchFetch
from benchmarks.tasks.waves import measure


def run(options, scratch):
    folders = sorted(path.parent for path in options.traces.glob("*/dev.jsonl.gz")) if options.traces else []
    if options.traces and not folders:
        sys.exit(f"{options.traces} has no folder with a dev.jsonl.gz")
    for number, workload in enumerate([SearchFetch(), EditTest(), *(Recorded(f, scratch) for f in folders)]):
        with closing(workload):
            if not options.only or any(word in workload.name for word in options.only):
                folder = scratch / str(number)
                folder.mkdir()
                yield from measure(workload, options.repeats, folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--traces", type=Path, metavar="FOLDER")
    parser.add_argument(
        "--only", nargs="+", metavar="WORD", help="the workloads with one of these in their name"
    )
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--plot", type=Path, metavar="FILE", help="also draw the speed-ups on new tasks")
    parser.add_argument("--rows", type=Path, metavar="FILE", help="save every measurement as JSON")
    parser.add_argument(
        "--keep", type=Path, metavar="FOLDER", help="leave every session's state in this new folder"
    )
    options = parser.parse_args()
    install_peers()
    started = time.monotonic()
    load = os.getloadavg()[0]
    with tempfile.TemporaryDirectory(prefix="task-time-") as scratch:
        if options.keep:
            options.keep.mkdir()
        rows = list(run(options, (options.keep or Path(scratch)).resolve()))
    if options.rows:
        options.rows.write_text(json.dumps(rows))
    minutes = (time.monotonic() - started) / 60
    machine = f"{platform.machine()} {platform.system()}, Python {platform.python_version()}"
    text = (
        f"Measured in {minutes:.0f} minutes with `--repeats {options.repeats}` on {os.cpu_count()} cores "
        f"({machine}), at a load average of {load:.1f} before the run.\n{results.table(rows)}\n"
    )
    print(text)
    if options.plot:
        results.picture(rows, options.plot)
    return any(row["wrong"] for row in rows if row["contender"] == OURS)


if __name__ == "__main__":
    sys.exit(main())
