"""Real agents' recorded sessions: a folder with tools.json, train.jsonl.gz and dev.jsonl.gz."""

import itertools
import json
import random
import shutil
import subprocess
from collections import defaultdict

from benchmarks.tasks import recorded_server
from benchmarks.tasks.trial import FIRST, NEW, RATIOS, REPEATED, Call, Server, Trial, Turn, Workload
from mcp_specproxy.replay.format import CallEvent, UserEvent, read_sessions, read_tools
from mcp_specproxy.replay.timeline import Batch, turns
from tests.support.programs import SPECPROXY


class Recorded(Workload):
    step_s = 4.0
    scale = 1 / 8
    usual_ratio = RATIOS[0]
    at_once = 7

    def __init__(self, folder, scratch):
        self.name = folder.name
        self._folder = folder
        self._learned = scratch / f"{folder.name}-learned"
        self._tools = read_tools(folder / "tools.json")
        self._reads = [tool["name"] for tool in self._tools if tool["annotations"]["readOnlyHint"]]
        self._settings = {"tools": dict.fromkeys(self._reads, "full")}

    def trials(self, repeats):
        """Each trial is another task, drawn with a fixed seed. A repeated task is another run of it."""
        runs = defaultdict(list)
        for session in read_sessions(self._folder / "dev.jsonl.gz"):
            if any(isinstance(event, CallEvent) for event in session.events):
                runs[session.task or session.id].append(session)
        tasks = random.Random(0).sample(list(runs.values()), len(runs))[: 2 * repeats + 1]
        firsts = [self._trial(FIRST, self.usual_ratio, task[0]) for task in tasks[:repeats]]
        news = [self._trial(NEW, ratio, task[0]) for ratio in RATIOS for task in tasks]
        again = zip(tasks[:repeats], news, strict=False)
        return [*firsts, *news, *(self._trial(REPEATED, new.ratio, task[-1], new) for task, new in again)]

    def servers(self, trial, folder):
        answers = {}
        writes = 0
        for event in (event for event in trial.data.events if isinstance(event, CallEvent)):
            answer = event.result or recorded_server.UNRECORDED
            answers.setdefault(recorded_server.key(writes, event.tool, event.arguments), answer)
            writes += event.tool not in self._reads
        command = recorded_server.prepare(folder, self._tools, answers, trial.tool_s)
        return {self.name: Server(command, self._reads, self._settings)}

    def upstream_calls(self, folder):
        return recorded_server.calls_received(folder)

    def teach(self, trial, state):
        if trial.phase == FIRST:
            return
        if not self._learned.exists():
            config = self._learned.with_suffix(".yaml")
            config.write_text(json.dumps({"servers": {self.name: self._settings}}))
            flags = ["--name", self.name, "--config", config, "--state-dir", self._learned]
            files = ["--tools", self._folder / "tools.json", self._folder / "train.jsonl.gz"]
            subprocess.run([*SPECPROXY, "learn", *flags, *files], check=True, stdout=subprocess.DEVNULL)
        shutil.copytree(self._learned, state)

    def _trial(self, phase, ratio, session, after=None):
        return Trial(self, phase, ratio, list(self._turns(session)), session, after)

    def _turns(self, session):
        """Of calls that were issued together, reads go side by side and writes one by one, as clients do."""
        for turn in turns(session):
            if isinstance(turn, UserEvent):
                yield Turn(prompt=turn.text, thinks=False)
            elif isinstance(turn, Batch):
                calls = [Call(self.name, e.tool, e.arguments, e.tool in self._reads) for e in turn.calls]
                runs = itertools.groupby(calls, key=lambda call: call.may_run_ahead or object())
                yield from (Turn(tuple(run), thinks=not n) for n, (_, run) in enumerate(runs))
