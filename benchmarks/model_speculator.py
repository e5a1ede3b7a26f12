"""What a model adds to patterns: the same sessions, replayed without it and with it.

    python benchmarks/model_speculator.py TRACES --config FILE [--answers FILE] [--latency SECONDS]

TRACES and --folds are as for hit_rates.py. The model is the config's `speculator`, and must be a single one.
With --answers, each reply is kept with the time that it took, and no request is sent twice. That file is
derived from the traces, so keep it as private as they are.
"""

import argparse
import copy
import hashlib
import json
import time
from pathlib import Path
from statistics import median
from unittest.mock import patch

from benchmarks.hit_rates import SERVER, Workload
from mcp_specproxy.config.load import load_config
from mcp_specproxy.engine.track_record import Bandit
from mcp_specproxy.predict.model.connection import ModelClient, RequestFailed
from mcp_specproxy.predict.patterns.knowledge import Knowledge
from mcp_specproxy.replay.replay import Replay
from mcp_specproxy.replay.timed_model import ModelBudget, timed_model
from mcp_specproxy.replay.timeline import pause_before, turns

STORES = ("trained", "empty")


class Answers:
    """Stands between the predictor and the model's server, and notes each request's form and time."""

    def __init__(self, path):
        self._path = path
        self._post = ModelClient.post
        self.requests = []
        lines = path.read_text().splitlines() if path and path.exists() else []
        self._kept = {key: (reply, seconds) for key, reply, seconds in map(json.loads, lines)}

    async def post(self, connection, path, headers, body, timeout_s):
        text = json.dumps(body)
        key = hashlib.sha256(text.encode()).hexdigest()
        if not self._path or key not in self._kept:
            began = time.monotonic()
            try:
                reply = await self._post(connection, path, headers, body, timeout_s)
            except RequestFailed as failure:
                raise SystemExit(f"a request failed, which would count as a miss: {failure}") from None
            self._kept[key] = reply, time.monotonic() - began
            if self._path:
                with self._path.open("a") as file:
                    print(json.dumps([key, *self._kept[key]]), file=file)
        reply, seconds = self._kept[key]
        self.requests.append(("choice" if "NUMBER}" in text else "calls", seconds))
        return reply


class Timed:
    """A replay's model whose answers take as long as when they were first given, or else `latency_s`."""

    def __init__(self, model, answers, latency_s):
        self.name = model.name
        self.observe = model.observe
        self.consider = model.consider
        self._model = model
        self._answers = answers
        self._latency_s = latency_s

    def ask(self):
        before = len(self._answers.requests)
        answer = self._model.ask()
        took = [seconds for _, seconds in self._answers.requests[before:]]
        return (answer[0], max(took) if self._latency_s is None else self._latency_s) if took else None


def replayed(workload, trained, play=Replay.play):
    """The report of a workload's sessions, each of which `play` gives to a replay."""
    tally = None
    for split, (_, sessions) in enumerate(workload.splits):
        stored = copy.deepcopy(workload.learned(split, True)) if trained else {}
        replay = Replay(workload.declared, Knowledge(stored))
        tally = replay.tally = tally or replay.tally
        for session in sessions:
            play(replay, session)
    return tally.report()


def windows(workload):
    """The agent's pauses: one before each turn of calls, and one at the end."""
    sessions = [session for _, played in workload.splits for session in played]
    return sum(1 + sum(pause_before(turn) > 0 for turn in turns(session)) for session in sessions)


def row(workload, trained, models, answers, latency_s):
    outcomes = {}
    answers.requests = []
    budget = ModelBudget()

    def play(replay, session):
        with timed_model(SERVER, models, outcomes=outcomes, budget=budget) as model:
            replay.play(session, slow=Timed(model, answers, latency_s))

    alone = replayed(workload, trained)
    both = replayed(workload, trained, play)
    use = both["model"]
    asked = both["model"]["requests"] or 1
    times = [[s for form, s in answers.requests if form == wanted] for wanted in ("calls", "choice")]
    return [
        workload.name,
        "trained" if trained else "empty",
        str(both["eligible"]),
        *("{hits} ({unused_per_read:.2f})".format_map(report) for report in (alone, both)),
        f"{use['requests'] / windows(workload):.0%}",
        " / ".join(str(len(seconds)) for seconds in times),
        str(use["late"]),
        " / ".join(f"{median(s):.2f}" if s else "-" for s in times) if latency_s is None else "assumed",
        f"{use['input_tokens'] / asked:.0f} + {use['output_tokens'] / asked:.0f}",
        f"{use['cost']:.2f}",
    ]


def workloads(options):
    found = sorted(options.traces.glob(f"{options.workload}/tools.json"))
    return [Workload(tools.parent, options.folds) for tools in found]


def print_table(headings, rows):
    print("|", " | ".join(headings), "|\n" + "|---" * len(headings) + "|")
    for cells in rows:
        print("|", " | ".join(cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("traces", type=Path)
    parser.add_argument("--folds", type=int, default=0)
    parser.add_argument("--workload", default="*", metavar="GLOB")
    parser.add_argument("--config", type=Path, required=True)
    parser.add_argument("--answers", type=Path)
    parser.add_argument("--latency", type=float, help="assume this time for each answer")
    parser.add_argument("--store", choices=STORES, help="only with trained patterns, or an empty store")
    parser.add_argument("--always", action="store_true", help="ask even once the model has stopped paying")
    options = parser.parse_args()
    models = load_config(options.config).speculator
    answers = Answers(options.answers)
    if len(models) != 1:
        parser.error("the config must have one speculator")
    headings = "Workload,Store,Reads,Patterns,+ model,Windows asked,Calls / choices,Late,Median s,Tokens,Cost"
    print("Hits (unused speculations per read). Tokens are in + out for one request; cost is for all.\n")
    stores = [options.store] if options.store else STORES
    cases = [(workload, store == "trained") for workload in workloads(options) for store in stores]
    pays = Bandit.pays
    with (
        patch.object(ModelClient, "post", lambda *request: answers.post(*request)),
        patch.object(
            Bandit, "pays", lambda b, name, s: (options.always and name == "model") or pays(b, name, s)
        ),
    ):
        print_table(headings.split(","), (row(*case, models, answers, options.latency) for case in cases))


if __name__ == "__main__":
    main()
