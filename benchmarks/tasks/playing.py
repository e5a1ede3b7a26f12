"""One contender plays one trial, with real processes and on the wall clock."""

import itertools
import json
import queue
import shutil
import time
from contextlib import ExitStack

from benchmarks.tasks import contenders
from benchmarks.tasks.contenders import OURS, PERFECT
from mcp_specproxy.calls import OBSERVE_TOOL, result_text
from tests.support.wire import Client

# The perfect guesser sends this many turns ahead, which hides all that can be hidden at the ratios swept.
FORESIGHT = 5
# Linux shares the processors out by session, and some proxies put their server in one of its own.
OWN_SESSION = ["setsid"] if shutil.which("setsid") else []
_BROKE = (AssertionError, OSError, queue.Empty)


def copy_learned(state, destination):
    """Copy a state folder without its forks, which are of another project and link to files outside."""
    shutil.copytree(state, destination, symlinks=True, ignore=shutil.ignore_patterns("*.sock", "sandboxes"))


class Player:
    def __init__(self, trial, contender, folder, earlier):
        """`earlier` is the player whose stored state this one starts from."""
        self.trial = trial
        self.contender = contender
        self.folder = folder
        self.seconds = None
        self.answers = []
        self.upstream_calls = None
        self._clients = {}
        self._open = ExitStack()
        self._sent = {}
        folder.mkdir()
        if earlier and (earlier.folder / "state").exists():
            copy_learned(earlier.folder / "state", folder / "state")
        elif contender == OURS:
            trial.workload.teach(trial, folder / "state")
        self._servers = trial.workload.servers(trial, folder)

    def connect(self):
        for name, server in self._servers.items():
            command = contenders.command(self.contender, name, server, self.folder, self.trial.workload.scale)
            self._clients[name] = self._open.enter_context(Client([*OWN_SESSION, *command], cwd=server.cwd))

    def play(self):
        """`seconds` stays None where a peer breaks off."""
        started = time.perf_counter()
        try:
            for number, turn in enumerate(self.trial.turns):
                self._take(number, turn)
        except _BROKE:
            if self.contender in (contenders.DIRECT, OURS, PERFECT):
                raise
        else:
            self.seconds = time.perf_counter() - started

    def close(self):
        self._open.close()
        if self.seconds:
            self.upstream_calls = self.trial.workload.upstream_calls(self.folder)

    def _take(self, number, turn):
        if self.contender == PERFECT:
            coming = list(enumerate(self.trial.turns))[number : number + FORESIGHT]
            for ahead, _ in itertools.takewhile(lambda pair: not pair[1].is_barrier, coming):
                self._send(ahead)
        if turn.thinks:
            time.sleep(self.trial.think_s)
        if turn.prompt is not None:
            self._hook(event="UserPromptSubmit", prompt=turn.prompt)
        if turn.edit:
            edited = json.dumps({"file_path": str(turn.edit(self.folder))})
            self._hook(event="PostToolUse", tool="Edit", input=edited)
        for call, request in zip(turn.calls, self._send(number), strict=True):
            result = self._clients[call.server].reply_to(request).get("result")
            text = result and self.trial.workload.comparable(result_text(result))
            self.answers.append(result and (bool(result.get("isError")), text))

    def _send(self, number):
        if number not in self._sent:
            calls = self.trial.turns[number].calls
            self._sent[number] = [self._clients[c.server].begin_call(c.tool, **c.arguments) for c in calls]
        return self._sent[number]

    def _hook(self, **report):
        """As the hooks that `specproxy install` adds do; their time is counted."""
        if self.contender == OURS:
            next(iter(self._clients.values())).call(OBSERVE_TOOL, **report)
