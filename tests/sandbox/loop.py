"""An agent's edit, think, test loop on a real pytest suite: through `exec`, or a third-party shell server."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from mcp_specproxy.calls import OBSERVE_TOOL
from mcp_specproxy.faults import LOG_VARIABLE
from specproxy_sandbox.snapshot import Stamp, outlast_tick
from tests.sandbox.projects import ENV
from tests.support.programs import ROOT, SPECPROXY, missing
from tests.support.wire import OLDER, Client, eventually, text_of

# Its scripts name their interpreter by the real path, which a container must have.
TOOLS = (ROOT / ".tools/sandbox-python/bin").resolve()
STARTED, FINISHED = "started in a fork", "finished in a fork"
PYTEST = ["pytest", "-q"]
SUITE = """import time
from pathlib import Path

from shop import total


def test_total():
    Path("last_run.txt").write_text(f"{{total()}}")
    {work}
    assert total() % 2 == 0
"""


def make_project(folder, work="pass"):
    """The suite is green while the number in `shop.py` is even. `work` is a statement in its one test."""
    if not (TOOLS / "pytest").exists():
        missing("tests/install/sandbox")
    folder.mkdir(parents=True)
    (folder / "test_shop.py").write_text(SUITE.format(work=work))
    (folder / ".gitignore").write_text("__pycache__\nlast_run.txt\n")
    write_number(folder, 0)
    subprocess.run(
        "git init -q && git add . && git commit -qm first", shell=True, cwd=folder, env=ENV, check=True
    )
    return folder


def source_of(number):
    # Python takes old bytecode for a source file of the same size that was changed in the same second.
    return f"def total():\n    return {number}\n" + "\n" * (number % 50)


def write_number(project, number):
    (project / "shop.py").write_text(source_of(number))


def environment():
    return {**ENV, "PATH": f"{TOOLS}:{ENV['PATH']}", LOG_VARIABLE: os.environ.get(LOG_VARIABLE, "")}


def shell_server(project, backend):
    """The settings for mcp-shell-server, with pytest run ahead."""
    return {
        "command": str(TOOLS / "mcp-shell-server"),
        "env": {
            **environment(),
            "ALLOW_COMMANDS": "pytest",
            "MCP_SHELL_SAFE_PATH": environment()["PATH"],
            "MCP_SHELL_DEFAULT_TIMEOUT_SECONDS": "300",
        },
        "cwd": str(project),
        "workspace": str(project),
        "sandbox": {"backend": backend},
        "tools": {"shell_execute": {"mode": "sandbox", "when": {"command": [PYTEST]}, "serve_errors": True}},
    }


class Agent:
    def __init__(self, client, project, state, route):
        self.client, self.project, self.state, self._route = client, project, state, route
        self._ran_at = 0

    def report(self, tool, **given):
        self.client.call(OBSERVE_TOOL, event="PostToolUse", tool=tool, input=json.dumps(given))

    def _run_by_mcp(self, tool, command):
        result = self.client.call(tool, command=command)
        self._ran_at = time.time_ns()
        return result

    def _run_by_exec(self, *argv, **streams):
        done = run(self.exec_command(*argv), self.project, **streams)
        self._ran_at = time.time_ns()
        return done

    def outlast_tick(self):
        """Wait until an edit's file time cannot be that of a write by the last run."""
        outlast_tick([Stamp(0, changed=self._ran_at)])

    def edit(self, number):
        self.outlast_tick()
        write_number(self.project, number)
        self.report("Edit", file_path=str(self.project / "shop.py"))

    def logged(self, words):
        return self.client.stderr.count(words)

    @contextmanager
    def until(self, words):
        """On leaving, wait until the proxy has logged these words once more."""
        before = self.logged(words)
        yield
        eventually(lambda: self.logged(words) > before, repr(words))

    def outcomes(self):
        """For each real call, `hit` or why it missed."""
        return [why or "hit" for why in re.findall(r": (?:hit,|miss \((\w+))", self.client.stderr)]

    def shell(self, script):
        """The exit status and the output of a script."""
        if self._route == "mcp":
            result = self._run_by_mcp("run", script)
            return result["structuredContent"]["exit_code"], text_of(result)
        done = self._run_by_exec("sh", "-c", script, stderr=subprocess.STDOUT)
        return done.returncode, done.stdout.decode()

    def exec_command(self, *argv):
        return [*SPECPROXY, "exec", "--state-dir", self.state, "--", *argv]

    def test(self):
        """Whether the suite is green, and its output."""
        if self._route == "mcp":
            result = self._run_by_mcp("shell_execute", PYTEST)
            return not result.get("isError"), text_of(result)
        done = self._run_by_exec(*PYTEST)
        self.report("Bash", command=" ".join(PYTEST))
        return done.returncode == 0, done.stdout.decode()


def run(argv, cwd, env=None, **streams):
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
    return subprocess.run(argv, cwd=cwd, env={**environment(), **(env or {})}, **streams)


@contextmanager
def proxied(folder, project, route, config, era=OLDER):
    state, file = Path(folder, "state"), Path(folder, "config.yaml")
    file.write_text(json.dumps(config))
    words = ["exec", "--serve"] if route == "exec" else ["wrap", "--name", "shell"]
    with Client(
        [*SPECPROXY, *words, "--verbose", "--config", file, "--state-dir", state], cwd=project, era=era
    ) as client:
        if "exec" in config:
            eventually(lambda: "exec: listening" in client.stderr)
        yield Agent(client, project, state, route)


def pytest_loop(folder, project, route, backend):
    by_exec = {"exec": {"commands": ["pytest *"]}, "defaults": {"sandbox": {"backend": backend}}}
    by_mcp = {"servers": {"shell": shell_server(project, backend)}}
    return proxied(folder, project, route, by_exec if route == "exec" else by_mcp)


def script_loop(folder, project, route, backend, *, probation=0, era=OLDER, **sandbox):
    """Any shell script may run ahead; over MCP, on a server of our own that starts at once."""
    rule = {"mode": "sandbox", "serve_errors": True, "probation": probation}
    defaults = {"workspace": str(project), "eagerness": "eager", "sandbox": {"backend": backend, **sandbox}}
    server = {
        "command": os.path.realpath(sys.executable),
        "args": ["-S", str(Path(__file__).with_name("shell_server.py")), str(project)],
        "env": ENV,
        "tools": {"run": rule},
    }
    by_exec = {"exec": {"commands": ["sh -c *"]}, "servers": {"exec": {"tools": {"exec": rule}}}}
    config = by_exec if route == "exec" else {"servers": {"shell": server}}
    return proxied(folder, project, route, {"defaults": defaults, **config}, era)
