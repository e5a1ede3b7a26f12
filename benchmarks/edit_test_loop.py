"""Seconds saved on an edit, think, test loop with a real pytest suite, beside the same loop run directly.

python -m benchmarks.edit_test_loop [--suite 3] [--think 2] [--pauses 1] [--toolahead PROGRAM] [--json]
python -m benchmarks.edit_test_loop --overhead

It needs `tests/install/sandbox`. The suite's one test sleeps, so that its length is the same in every run.
Between pauses the agent runs `git diff`, and reports that as a shell command.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from benchmarks.fork_speed import fill
from tests.sandbox.loop import (
    PYTEST,
    Agent,
    environment,
    make_project,
    proxied,
    pytest_loop,
    run,
    shell_server,
    source_of,
)
from tests.support import wire
from tests.support.programs import program
from tests.support.wire import Client, eventually, text_of

# The first call teaches the command, and the second is its probation.
WARM_UP_ROUNDS = 2
VARIANTS = [
    f"{route}/{backend}" for route in ("exec", "mcp") for backend in ("bubblewrap", "landlock", "worktree")
]


class Direct(Agent):
    def report(self, tool, **given):
        pass

    def test(self):
        return super().test() if self.client else (run(PYTEST, self.project).returncode == 0, "")


class ToolAhead(Direct):
    """Through its own MCP tools, which is how it learns of edits."""

    def edit(self, number):
        self.client.call("write_file", file_path=str(self.project / "shop.py"), content=source_of(number))

    def test(self):
        output = text_of(self.client.call("run", command=" ".join(PYTEST)))
        return "1 passed" in output, output


@contextmanager
def direct(project, route):
    if route != "mcp":
        yield Direct(None, project, None, route)
        return
    server = shell_server(project, None)
    with Client([server["command"]], env=server["env"], cwd=project) as client:
        yield Direct(client, project, None, route)


@contextmanager
def toolahead(folder, project, tool):
    """Its model relay is never used, but points at a loopback port of ours all the same."""
    env = {**environment(), "HOME": str(folder), "PYTHONUNBUFFERED": "1", "PREFETCH_QUIET": "1"}
    subprocess.run([tool, "allow", " ".join(PYTEST)], cwd=project, env=env, check=True, capture_output=True)
    with socket.create_server(("127.0.0.1", 0)) as unused, open(folder / "log", "w") as log:
        serve = [tool, "serve", "--port", "0", "--upstream", f"http://127.0.0.1:{unused.getsockname()[1]}"]
        with subprocess.Popen(serve, cwd=project, env=env, stdout=log) as daemon:
            try:
                url = eventually((folder / "log").read_text).splitlines()[0].split()[-1]
                with Client([tool, "mcp", "--url", url], env=env, cwd=project) as client:
                    yield ToolAhead(client, project, None, "mcp")
            finally:
                daemon.terminate()


def one_round(agent, number, options):
    """The window, and the seconds that the agent waited for its edit and its test."""
    # Otherwise `edit` would wait for the tick, inside the measured time.
    agent.outlast_tick()
    started = time.perf_counter()
    agent.edit(number)
    edited = time.perf_counter()
    for pause in range(options.pauses):
        if pause:
            run(["git", "diff"], agent.project)
            agent.report("Bash", command="git diff")
        time.sleep(options.think / options.pauses)
    asked = time.perf_counter()
    green, output = agent.test()
    ended = time.perf_counter()
    assert green == (number % 2 == 0), output
    return asked - edited, ended - asked + edited - started


def measure(variant, options):
    route, _, backend = variant.partition("/")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        project, twin = (make_project(folder / name, f"time.sleep({options.suite})") for name in ("a", "b"))
        for copy in (project, twin):
            fill(copy / "node_modules", options.files)
        ahead = (
            pytest_loop(folder, project, route, backend)
            if backend
            else toolahead(folder, project, options.toolahead)
        )
        with ahead as agent, direct(twin, route) as baseline:
            for number in range(WARM_UP_ROUNDS):
                one_round(agent, number, options)
            numbers = range(WARM_UP_ROUNDS, WARM_UP_ROUNDS + options.rounds)
            rounds = [(*one_round(agent, n, options), one_round(baseline, n, options)[1]) for n in numbers]
        promoted = (project / "last_run.txt").exists() and (project / "last_run.txt").read_text() == str(
            numbers[-1]
        )
    window, waited, directly = map(median, zip(*rounds, strict=True))
    allowed = min(window, directly)
    figures = {"direct_s": directly, "ahead_s": waited, "saved_s": directly - waited, "allowed_s": allowed}
    figures["share"] = (directly - waited) / allowed
    return {
        "variant": variant,
        **{name: round(value, 2) for name, value in figures.items()},
        "same_tree": promoted,
    }


def overhead(rounds=30):
    """Milliseconds that `specproxy exec` adds to `true`, beside a Python that does nothing."""

    def took(argv):
        started = time.perf_counter()
        run(argv, project, check=True)
        return (time.perf_counter() - started) * 1000

    with tempfile.TemporaryDirectory() as scratch:
        project = make_project(Path(scratch, "project"))
        with proxied(scratch, project, "exec", {"exec": {"commands": ["true listed"]}}) as agent:
            specproxy = [Path(sys.executable).with_name("specproxy"), "exec", "--state-dir"]
            commands = {
                "python_ms": [sys.executable, "-c", ""],
                "no_proxy_ms": [*specproxy, Path(scratch, "other"), "--", "true"],
                "unlisted_ms": [*specproxy, agent.state, "--", "true"],
                "miss_ms": [*specproxy, agent.state, "--", "true", "listed"],
            }
            samples = [[took(argv) - took(["true"]) for argv in commands.values()] for _ in range(rounds)]
    return dict(zip(commands, (round(median(column)) for column in zip(*samples, strict=True)), strict=True))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--suite", type=float, default=3, help="seconds that the test sleeps")
    parser.add_argument("--think", type=float, default=2, help="seconds from the edit to the test call")
    parser.add_argument("--pauses", type=int, default=1)
    parser.add_argument("--files", type=int, default=0, help="files in a dependency folder")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", nargs="*", choices=VARIANTS, default=VARIANTS)
    parser.add_argument("--toolahead", metavar="PROGRAM", help="compare with this ToolAhead")
    parser.add_argument("--overhead", action="store_true")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    wire.PATIENCE_S += options.suite
    if any("bubblewrap" in variant for variant in options.only):
        os.environ["PATH"] += os.pathsep + os.path.dirname(program("bwrap"))
    variants = [*options.only, *["toolahead"] * bool(options.toolahead)]
    for row in [overhead()] if options.overhead else (measure(variant, options) for variant in variants):
        print(json.dumps(row) if options.json else "  ".join(f"{k}={v}" for k, v in row.items()), flush=True)


if __name__ == "__main__":
    main()
