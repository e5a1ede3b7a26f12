"""Precision and recall of each way to match a reworded search query.

    python -m benchmarks.fuzzy_matching [--errors]

Needs the `embeddings` extra. The pairs are model-labelled.
"""

import argparse
from pathlib import Path

import yaml

from specproxy_canonicalizers import Canonicalizer
from specproxy_canonicalizers.fuzzy.meaning import DEFAULT_MODEL, meaning_of

DATA = Path(__file__).parent / "data" / "reworded_queries.yaml"
CANONICAL = ["whitespace", "case"]
METHODS = {
    "exact": [],
    "canonical (whitespace, case)": CANONICAL,
    **{
        f"{by} {threshold}": [*CANONICAL, {"fuzzy": {"by": by, "threshold": threshold}}]
        for by, thresholds in (("spelling", (0.8, 0.85, 0.9, 1)), ("meaning", (0.85, 0.9, 0.95)))
        for threshold in thresholds
    },
}


def matched(rules, pairs):
    keys = Canonicalizer({}, {"query": rules})

    def matches(pair):
        one, other = (keys.key({"query": text}) for text in pair)
        return one == other or keys.similarity(one, other) is not None

    return list(filter(matches, pairs))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--errors", action="store_true", help="list each wrong match")
    options = parser.parse_args()
    groups = yaml.safe_load(DATA.read_bytes())
    same, other = ([(g["query"], text) for g in groups for text in g[label]] for label in ("same", "other"))
    meaning_of(DEFAULT_MODEL).load().result()
    print(f"{len(groups)} queries, {len(same)} rewordings, {len(other)} hard negatives\n")
    print("| Method | Right | Wrong | Precision | Recall |\n|---|---|---|---|---|")
    for name, rules in METHODS.items():
        right = len(matched(rules, same))
        wrong = matched(rules, other)
        precision = f"{right / (right + len(wrong)):.0%}" if right or wrong else "none matched"
        print(f"| {name} | {right} | {len(wrong)} | {precision} | {right / len(same):.0%} |")
        if options.errors:
            print(*(f"    {one!r} = {two!r}\n" for one, two in wrong), sep="", end="")


if __name__ == "__main__":
    main()
