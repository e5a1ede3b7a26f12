"""What a model adds to patterns: the same sessions, replayed without it and with it.

    python -m benchmarks.model_speculator TRACES --config FILE [--answers FILE] [--latency SECONDS]

TRACES and --folds are as for hit_rates.py. The model is the config's `speculator`, and must be a single one.
With --answers, each reply is kept with the time that it took, and no request is sent twice. That file is
derived from the traces, so keep it as private as they are.
"""

import argparse
import hashlib
import json
import math
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path
from statistics import median
from unittest.mock import patch

from benchmarks.hit_rates import Workload
from mcp_specproxy.config.load import load_config
from mcp_specproxy.engine.track_record import Bandit
from mcp_specproxy.predict.model.connection import ModelClient, RequestFailed
from mcp_specproxy.replay.replay import Replay
from mcp_specproxy.replay.tally import Tally
from mcp_specproxy.replay.timed_model import ModelBudget, timed_model

STORES = ("alone", "empty", "trained")


class Answers:
    """Stands between the predictor and the model's server, and notes each request's time."""

    def __init__(self, path):
        self._path = path
        self._post = ModelClient.post
        self.seconds = []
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
        self.seconds.append(seconds)
        return reply


class Timed:
    """A replay's model whose answers take as long as when they were first given, or else `latency_s`."""

    def __init__(self, model, answers, latency_s):
        self.name = model.name
        self.observe = model.observe
        self.consider = model.consider
        self.long_shot_share = model.long_shot_share
        self._model = model
        self._answers = answers
        self._latency_s = latency_s

    def ask(self):
        before = len(self._answers.seconds)
        answer = self._model.ask()
        took = self._answers.seconds[before:]
        return (answer[0], max(took) if self._latency_s is None else self._latency_s) if took else None


def replayed(workloads, store, options, model=None):
    """The report of these workloads' sessions. `model` gives a session's model, if there is to be one."""
    tally = Tally()
    for workload in workloads:
        subject = workload.named if options.profiles else workload.declared
        for split in range(len(workload.splits)):
            replay = None
            for session in workload.sessions(split, options.runs):
                if replay is None or store == "alone":
                    replay = Replay(subject, workload.knowledge(split, store, named=options.profiles))
                    replay.tally = tally
                    outcomes = {}
                with model(subject.policy, outcomes) if model else nullcontext() as slow:
                    replay.play(session, slow=slow)
    return tally.report()


def row(workloads, store, options, models, answers):
    answers.seconds = []
    budget = ModelBudget(math.inf)

    @contextmanager
    def model(policy, outcomes):
        with timed_model(policy, models, outcomes=outcomes, budget=budget) as timed:
            yield Timed(timed, answers, options.latency)

    alone = replayed(workloads, store, options)
    both = replayed(workloads, store, options, model)
    use = both["model"]
    asked = use["requests"] or 1
    extra_hits = both["hits"] - alone["hits"]
    return [
        workloads[0].name if len(workloads) == 1 else "all",
        store,
        str(both["eligible"]),
        *("{hit_rate:.1%} ({unused_per_read:.2f})".format_map(report) for report in (alone, both)),
        f"{use['requests']} / {use['late']}",
        f"{median(answers.seconds or [0]):.2f}" if options.latency is None else "assumed",
        f"{use['input_tokens'] / asked:.0f} + {use['output_tokens'] / asked:.0f}",
        f"{use['cost'] / extra_hits:.4f}" if extra_hits > 0 else "-",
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
    parser.add_argument("--store", choices=STORES, help="empty for each session, empty at first, or trained")
    parser.add_argument("--runs", type=int, help="only so many runs of each task")
    parser.add_argument("--profiles", action="store_true", help="give each server its profile")
    parser.add_argument("--always", action="store_true", help="ask even once the model has stopped paying")
    options = parser.parse_args()
    models = load_config(options.config).speculator
    answers = Answers(options.answers)
    if len(models) != 1:
        parser.error("the config must have one speculator")
    headings = "Workload,Store,Reads,No model,Model,Requests / late,Median s,Tokens,Cost of an extra hit"
    print("Hits per read (unused speculations per read). Tokens are in + out for one request.\n")
    stores = [options.store] if options.store else STORES
    found = workloads(options)
    groups = [[workload] for workload in found] + ([found] if len(found) > 1 else [])
    cases = [(group, store) for store in stores for group in groups]
    pays = Bandit.pays
    with (
        patch.object(ModelClient, "post", lambda *request: answers.post(*request)),
        patch.object(
            Bandit, "pays", lambda b, name, s: (options.always and name == "model") or pays(b, name, s)
        ),
    ):
        print_table(headings.split(","), (row(*case, options, models, answers) for case in cases))


if __name__ == "__main__":
    main()
