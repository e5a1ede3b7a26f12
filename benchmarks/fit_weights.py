"""Fit the weights of a guess's traits, which hold on any server, and write them into the package.

    python -m benchmarks.fit_weights TRACES

TRACES is as for hit_rates.py. Only the train splits are read. The traits name no tool, field or value.
"""

import argparse
import json
import math
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np

from mcp_specproxy.config.root import Config
from mcp_specproxy.predict.patterns.knowledge import Knowledge
from mcp_specproxy.predict.patterns.pending import PendingGuesses
from mcp_specproxy.predict.patterns.weights import FITTED_FILE
from mcp_specproxy.replay.format import read_sessions, read_tools
from mcp_specproxy.replay.replay import learn
from mcp_specproxy.replay.timeline import Subject

SERVER = "server"
# A few dozen tasks carry little evidence. With a weaker penalty, the server that is left out does worse.
PENALTY = 0.04
# New work is what matters most, and a recording has each task several times.
REPEAT_WEIGHT = 0.5
NEWTON_STEPS = 8


def declared(folder, server=SERVER):
    """The workload's server, with a config that declares each tool's mode and nothing else.

    Under the name of a profile, it has that profile too.
    """
    tools = read_tools(folder / "tools.json")
    modes = {tool["name"]: "full" if tool["annotations"]["readOnlyHint"] else "never" for tool in tools}
    return Subject.of(server, Config(servers={server: {"tools": modes}}), {server: tools})


def knowledge_with(fitted):
    knowledge = Knowledge()
    knowledge.weights.fitted = fitted
    return knowledge


@contextmanager
def outcomes():
    """Collects each guess of the pattern predictor, once it is known whether it came true."""
    found = []
    settle = PendingGuesses._learn
    with patch.object(
        PendingGuesses, "_learn", lambda self, entry: (found.append(entry), settle(self, entry))
    ):
        yield found


@cache
def examples(folder):
    """The guesses of a predictor that has no fitted weights, with their outcomes. It starts afresh thrice."""
    sessions = list(read_sessions(folder / "train.jsonl.gz"))
    tasks = sorted({session.task for session in sessions})
    with outcomes() as found:
        for left_out in (tasks[n::3] for n in range(3)):
            learn(declared(folder), [s for s in sessions if s.task not in left_out], knowledge_with({}))
    return [(entry.guess.traits, entry.guess.probability, entry.came_true) for entry in found]


def fit(folders):
    """A logistic regression of what the learned probabilities leave unexplained."""
    rows = [(*row, len(examples(folder)) ** -0.5) for folder in folders for row in examples(folder)]
    names = sorted({name for traits, *_ in rows for name in traits} - {"base"})
    traits = np.array([[row[0].get(name, 0) for name in names] for row in rows], float)
    learned = np.array([math.log(row[1] / (1 - row[1])) for row in rows])
    came_true = np.array([row[2] for row in rows])
    shares = np.array([row[3] * (REPEAT_WEIGHT if row[0]["task is known"] else 1) for row in rows])
    shares /= shares.sum()
    mean = traits.mean(0)
    spread = traits.std(0) + 0.05
    design = np.column_stack([(traits - mean) / spread, np.ones(len(rows))])
    penalties = np.append(np.full(len(names), PENALTY), 0)
    weights = np.zeros(len(names) + 1)
    for _ in range(NEWTON_STEPS):
        p = 1 / (1 + np.exp(-learned - design @ weights))
        curvature = (design.T * (shares * p * (1 - p))) @ design + np.diag(penalties)
        weights -= np.linalg.solve(curvature, design.T @ (shares * (p - came_true)) + penalties * weights)
    plain = weights[:-1] / spread
    fitted = {"base": weights[-1] - plain @ mean, **dict(zip(names, plain, strict=True))}
    return {name: round(float(weight), 3) for name, weight in fitted.items()}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("traces", type=Path)
    traces = parser.parse_args().traces
    folders = [tools.parent for tools in sorted(traces.glob("*/tools.json"))]
    if not folders:
        parser.error(f"no folder in {traces} has a tools.json")
    FITTED_FILE.write_text(json.dumps(fit(folders), indent=1) + "\n")


if __name__ == "__main__":
    main()
