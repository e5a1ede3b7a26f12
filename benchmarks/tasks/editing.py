"""Think, edit, think, test: a real pytest suite through the real mcp-shell-server."""

import random
import re
from functools import partial

from benchmarks.tasks.trial import Call, Server, Turn, Workload
from mcp_specproxy.reports.summary import summarize
from mcp_specproxy.store.database import open_store
from mcp_specproxy.store.ledger import Selection
from tests.sandbox.loop import PYTEST, make_project, shell_server, write_number

ROUNDS = 5
# The suite sleeps for the tool's time, less about what pytest needs to start.
PYTEST_START_S = 0.3


class EditTest(Workload):
    # A fork and a server's start do not shrink with the clock, so this one runs in real time.
    name = "edit → test"
    step_s = 7.0
    scale = 1.0
    usual_ratio = 1.0
    at_once = 4

    def __init__(self):
        self._unused_before = {}

    def trials(self, repeats):
        return self.chained(repeats, lambda seed: list(self._turns(random.Random(seed))))

    def servers(self, trial, folder):
        seconds = trial.tool_s - PYTEST_START_S
        work = f"print(end='.', file=open('runs', 'a'), flush=True); time.sleep({seconds:.3f})"
        settings = shell_server(make_project(folder / "project", work), "auto")
        command, env, cwd = (settings.pop(name) for name in ("command", "env", "cwd"))
        self._unused_before[folder] = _unused(folder)
        return {"shell": Server([command], [], settings, env, cwd)}

    def upstream_calls(self, folder):
        """A run in a fork that was discarded leaves no mark in the project, so the ledger counts those."""
        return (folder / "project" / "runs").stat().st_size + _unused(folder) - self._unused_before[folder]

    def comparable(self, text):
        return re.sub(r"in \d+\.\d+s", "", text)

    def _turns(self, draw):
        for number in draw.sample(range(1, 50), ROUNDS):
            yield Turn(edit=partial(_edit, number))
            yield Turn((Call("shell", "shell_execute", {"command": PYTEST}, True),))


def _edit(number, folder):
    write_number(folder / "project", number)
    return folder / "project" / "shop.py"


def _unused(folder):
    database = open_store(folder / "state")
    try:
        return summarize(database, Selection()).real.total.unused
    finally:
        database.dispose()
