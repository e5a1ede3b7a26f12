"""How long a fork takes to be ready, and to be checked and promoted, beside `find` on the same tree.

python -m benchmarks.fork_speed [--scale 1 10] [--backend bubblewrap] [--unobserved] [--json]
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

from mcp_specproxy.config.sandbox import SandboxConfig
from mcp_specproxy.sandboxed.setup import assemble
from specproxy_sandbox.backends.interface import Command
from specproxy_sandbox.capture import capture
from specproxy_sandbox.run import Run

TRACKED = 5_000
DEPENDENCIES = 30_000
FILES_PER_FOLDER = 10
# Ten of the folders hold 5,000 files.
READ_AND_WRITE = (
    "cat src/p[0-9]/*/* > /dev/null; mkdir -p out; for n in $(seq 20); do date +%N > out/$n; done"
)


def fill(folder, count):
    for number in range(count):
        group = number // FILES_PER_FOLDER
        file = folder / f"p{group // 50}" / f"d{group}" / f"f{number}.js"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"export const value = {number};\n" * 40)


def build(workspace, scale):
    fill(workspace / "src", TRACKED * scale)
    fill(workspace / "node_modules", DEPENDENCIES * scale)
    (workspace / ".gitignore").write_text("node_modules\nout\n")
    commit = "git -c user.name=b -c user.email=b@example.com -c gc.auto=0 commit -qm tree"
    # Packed, as a clone is.
    subprocess.run(
        f"git init -q && git add . && {commit} && git gc -q", shell=True, cwd=workspace, check=True
    )


def timed(work, *arguments, **options):
    started = time.perf_counter()
    result = work(*arguments, **options)
    return result, (time.perf_counter() - started) * 1000


def one_round(backend, pool, workspace, number):
    (workspace / "src/p0/d0/f0.js").write_text(f"export const value = {number};\n")
    walk = ["find", workspace, "-printf", "%p %m %s %T@ %C@ %i\n"]
    _, find = timed(subprocess.run, walk, stdout=subprocess.DEVNULL, check=True)
    fork = pool.acquire()
    try:
        command = Command(["sh", "-c", READ_AND_WRITE], str(workspace), dict(os.environ))
        run, ready = timed(Run, backend, fork, command, [])
        _, ran = timed(capture, run)
        _, collect = timed(run.collect, "")
        _, promote = timed(run.promote)
    finally:
        fork.release()
    return {
        "ready_ms": ready,
        "run_ms": ran,
        "collect_ms": collect,
        "check_and_promote_ms": promote,
        "find_ms": find,
    }


def measure(scratch, scale, config, rounds):
    workspace = scratch / "project"
    build(workspace, scale)
    backend, pool = assemble(config, str(workspace), scratch / "state")
    cold, *warm = (one_round(backend, pool, workspace, number) for number in range(rounds + 1))
    figures = {name: round(median(sample[name] for sample in warm)) for name in cold}
    return {
        "files": (TRACKED + DEPENDENCIES) * scale,
        "backend": backend.name,
        "observed": backend.observes,
        "cold_ms": round(cold["ready_ms"]),
        **figures,
        "ready_over_find": round(figures["ready_ms"] / figures["find_ms"], 1),
        "promote_over_find": round(figures["check_and_promote_ms"] / figures["find_ms"], 1),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=int, nargs="+", default=[1, 10])
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--unobserved", action="store_true")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    for scale in options.scale:
        with tempfile.TemporaryDirectory() as scratch:
            row = measure(
                Path(scratch).resolve(),
                scale,
                SandboxConfig(backend=options.backend, observe=not options.unobserved),
                options.rounds,
            )
        print(
            json.dumps(row) if options.json else "  ".join(f"{name}={value}" for name, value in row.items())
        )


if __name__ == "__main__":
    main()
