"""Hits per read on recorded sessions, and the curve of hits against waste.

    python -m benchmarks.hit_rates TRACES [--plot FILE.svg] [--reliability FILE.svg] [--folds 3]

TRACES has a folder for each workload, with tools.json, train.jsonl.gz and dev.jsonl.gz. The predictor learns
from train and is replayed on dev. With --folds, it is cross-validated on train alone, split by task: tune
with that, so that dev stays a test. The config only declares each tool's mode. Servers go unnamed, and so
get no profile, except where a row says otherwise.
"""

import argparse
import copy
import itertools
import re
from collections import Counter
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from statistics import fmean

from benchmarks.fit_weights import SERVER, declared, fit, knowledge_with, outcomes
from mcp_specproxy.config.root import Config
from mcp_specproxy.predict.patterns.knowledge import Knowledge
from mcp_specproxy.replay.format import read_sessions, read_tools
from mcp_specproxy.replay.replay import Replay, learn
from mcp_specproxy.replay.tally import Tally
from mcp_specproxy.replay.timeline import Subject

# What one wasted second costs, in seconds saved.
PRICES = (2.0, 0.6, 0.25, 0.08, 0.03)
BINS = (0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 1.01)
LEAST_IN_BIN = 15


class Workload:
    def __init__(self, folder, folds):
        self.name = folder.name
        tools = read_tools(folder / "tools.json")
        self.declared = declared(folder)
        self.named = declared(folder, folder.name)
        self.others = [
            tools.parent for tools in sorted(folder.parent.glob("*/tools.json")) if tools.parent != folder
        ]
        self.unconfigured = Subject.of(SERVER, Config(), {SERVER: tools})
        train = list(read_sessions(folder / "train.jsonl.gz"))
        tasks = sorted({session.task for session in train})
        self.splits = [
            (
                [s for s in train if s.task not in tasks[n::folds]],
                [s for s in train if s.task in tasks[n::folds]],
            )
            for n in range(folds)
        ] or [(train, list(read_sessions(folder / "dev.jsonl.gz")))]
        self.learned = cache(self._learn)
        self.replayed = cache(self._replay)

    def _learn(self, split, prompts, named=False):
        subject = self.named if named else self.declared
        knowledge = learn(subject, self.splits[split][0], Knowledge(), prompts=prompts)
        return {table: knowledge.merged_into(table, {}) for table in knowledge.changed()}

    def sessions(self, split, runs=None):
        """A split's sessions to replay: all, or the first `runs` of each task."""
        seen = Counter()
        for session in self.splits[split][1]:
            seen[session.task] += 1
            if runs is None or seen[session.task] <= runs:
                yield session

    def knowledge(self, split, store, *, prompts=True, named=False):
        if store == "unseen":
            return knowledge_with(fit(self.others) if self.others else {})
        return Knowledge(copy.deepcopy(self.learned(split, prompts, named)) if store == "trained" else {})

    def _replay(self, *, store="trained", named=False, declared=True, runs=None, attach=False, **options):
        """The `store` is trained, empty at first, empty with weights that are `unseen`, or empty for each."""
        subject = (self.named if named else self.declared) if declared else self.unconfigured
        subject = subject.attaching() if attach else subject
        tally = Tally()
        guesses = []
        for split in range(len(self.splits)):
            replay = None
            for session in self.sessions(split, runs):
                if replay is None or store == "alone":
                    knowledge = self.knowledge(
                        split, store, prompts=options.get("prompts", True), named=named
                    )
                    replay = Replay(subject, knowledge, **options)
                    replay.tally = tally
                with outcomes() as found:
                    replay.play(session)
                guesses += [(entry.guess.probability, entry.came_true) for entry in found]
        return tally.report() | {"guesses": guesses}


def sure_guesses(workload):
    sure = [came_true for probability, came_true in workload.replayed()["guesses"] if probability >= 0.5]
    return f"{sum(sure) / max(1, len(sure)):.0%} of {len(sure)}"


def rate(**setting):
    return lambda workload: "{hit_rate:.1%} ({unused_per_read:.2f})".format_map(workload.replayed(**setting))


def figure(form, **setting):
    return lambda workload: form.format_map(workload.replayed(**setting))


ROWS = {
    "Hits per read (unused per read)": rate(),
    "The same, with the server's profile": rate(named=True),
    "New work only: each task's first run": rate(runs=1),
    "Starting with an empty store": rate(store="empty"),
    "The same, with this server left out of the fitting": rate(store="unseen"),
    "Each session alone, with an empty store": rate(store="alone"),
    "Alone, with the server's profile": rate(store="alone", named=True),
    "Without prompts": rate(prompts=False),
    "With no config": rate(declared=False),
    "Hits over all calls": figure("{hits_per_call:.1%}"),
    "Top-1 / top-3 accuracy": figure("{top1_accuracy:.0%} / {top3_accuracy:.0%}"),
    "Guesses with p ≥ 0.5 that came true": sure_guesses,
    "Task time saved / by a perfect guesser": figure("{saved_share:.1%} / {perfect_share:.1%}"),
    "Reads / calls": figure("{eligible} / {calls}"),
    "Time to guess, median / p99 (ms)": figure("{guess_ms[median]:.1f} / {guess_ms[p99]:.0f}"),
    "Attaching: turns skipped": figure("{attach[turns_share]:.1%}", attach=True),
    "Attaching: task time saved": figure("{saved_share:.1%}", attach=True),
    "Attaching: more result text": figure("{attach[text_share]:.1%}", attach=True),
    "Attaching: needed / attached": figure("{attach[used]} / {attach[attached]}", attach=True),
}


@contextmanager
def drawing(path, title, **labels):
    import matplotlib.pyplot as plt

    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "specproxy"}
    canvas, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    yield axes
    axes.set(title=title, xlim=(0, None), ylim=(0, 1), **labels)
    axes.yaxis.set_major_formatter("{x:.0%}")
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right", ncols=4)
    canvas.savefig(path, metadata={"Date": None})


def plot(workloads, path):
    title = "Hits against waste (large dots: default settings)"
    with drawing(path, title, xlabel="Unused speculations per read", ylabel="Hits per read") as axes:
        for workload in workloads:
            reports = [workload.replayed(), *(workload.replayed(price=price) for price in PRICES)]
            waste, hits = ([report[name] for report in reports] for name in ("unused_per_read", "hit_rate"))
            [line] = axes.plot(waste[1:], hits[1:], marker=".", label=workload.name)
            axes.plot(waste[0], hits[0], "o", color=line.get_color(), markersize=9)


def plot_reliability(workloads, path):
    title = f"Calibration (bins of at least {LEAST_IN_BIN} guesses)"
    with drawing(path, title, xlabel="Probability given", ylabel="Share that came true") as axes:
        axes.plot((0, 1), (0, 1), ":", color="grey")
        for workload in workloads:
            guesses = workload.replayed()["guesses"]
            bins = [
                [guess for guess in guesses if low <= guess[0] < high]
                for low, high in itertools.pairwise(BINS)
            ]
            points = [
                list(map(fmean, zip(*group, strict=True))) for group in bins if len(group) >= LEAST_IN_BIN
            ]
            axes.plot(*zip(*points, strict=True), marker=".", label=workload.name)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("traces", type=Path)
    parser.add_argument("--plot", type=Path, metavar="FILE", help="also draw the curve")
    parser.add_argument("--folds", type=int, default=0)
    parser.add_argument("--only", default="", metavar="REGEX", help="the rows to measure")
    parser.add_argument("--reliability", type=Path, metavar="FILE", help="also draw the calibration")
    options = parser.parse_args()
    workloads = [
        Workload(tools.parent, options.folds) for tools in sorted(options.traces.glob("*/tools.json"))
    ]
    if not workloads:
        parser.error(f"no folder in {options.traces} has a tools.json")
    print("| |", " | ".join(workload.name for workload in workloads), "|")
    print("|---" * (len(workloads) + 1) + "|")
    for title, cell in ROWS.items():
        if re.search(options.only, title):
            print(f"| {title} |", " | ".join(map(cell, workloads)), "|", flush=True)
    if options.plot:
        plot(workloads, options.plot)
    if options.reliability:
        plot_reliability(workloads, options.reliability)


if __name__ == "__main__":
    main()
