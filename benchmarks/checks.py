"""What `install --checks` would have saved in recorded Claude Code sessions. Each project is a folder.

python -m benchmarks.checks FOLDER...
python -m benchmarks.checks --fit FOLDER...     # writes the predictor's priors, from these folders alone
"""

import argparse
import json
import random
import time
from collections import Counter
from pathlib import Path
from unittest import mock

from mcp_specproxy.checks.prediction import knowledge
from mcp_specproxy.config.root import Config
from mcp_specproxy.estimate.checks import ProjectReplay, by_project, estimate_checks
from mcp_specproxy.replay.transcripts import read_transcripts

EPOCHS = 6
# A feature must occur this often, and in two folders, so that no project's own commands get into the priors.
MIN_EXAMPLES = 20


def examples_in(folder):
    """What the two models are shown in a replay, as (features, outcome)."""
    found = {"when": [], "which": []}
    for sessions in by_project(read_transcripts([folder])):
        known = knowledge.CheckKnowledge()
        for name, examples in found.items():
            getattr(known, name).learn = lambda *example, examples=examples: examples.append(example)
        ProjectReplay(sessions, Config(), known)
    return found


def fit(folders):
    found = [examples_in(folder) for folder in folders]
    priors = {}
    for name in ("when", "which"):
        examples = [example for its in found for example in its[name]]
        counts = Counter(feature for features, _ in examples for feature in features)
        spread = Counter(f for its in found for f in {f for features, _ in its[name] for f in features})
        kept = {f for f in counts if counts[f] >= MIN_EXAMPLES and spread[f] > 1 and " after ." not in f}
        model = knowledge.LogisticModel({})
        shuffler = random.Random(0)
        with mock.patch.object(knowledge, "LEARNING_RATE", 0.15):
            for _ in range(EPOCHS):
                shuffler.shuffle(examples)
                for features, happened in examples:
                    model.learn({f: value for f, value in features.items() if f in kept}, happened)
        priors[name] = {
            f: round(weight, 1) for f, weight in sorted(model.weights.items()) if abs(weight) > 0.05
        }
    knowledge.PRIORS.write_text(json.dumps(priors, indent=1) + "\n")


def measure(folders):
    print("| Project | Sessions | Waited | Perfect | Saved | Wasted | Quick: saved | Quick: wasted | Took |")
    print("|---" * 9 + "|")
    rows = {}
    for folder in folders:
        began = time.monotonic()
        transcripts = read_transcripts([folder])
        report = estimate_checks(transcripts, Config())
        slow = [report["checks"][name] for name in ("waited_s", "perfect_s", "saved_s", "wasted_s")]
        quick = [report["quick_checks"][name] for name in ("saved_s", "wasted_s")]
        rows[folder.name] = [len(transcripts), *slow, *quick, time.monotonic() - began]
    rows["all"] = [sum(column) for column in zip(*rows.values(), strict=True)]
    for name, row in rows.items():
        print("|", " | ".join([name, *(f"{figure:,.0f}" for figure in row)]), "|")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--fit", action="store_true")
    options = parser.parse_args()
    (fit if options.fit else measure)(options.folders)
