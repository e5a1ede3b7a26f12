"""Hits per read under a cap on held results: eviction by predicted reuse, by LRU, and with hindsight.

    uv run python -m benchmarks.eviction TRACES

TRACES is as for hit_rates.py. Eagerness is `eager`, so that there is something to evict. A speculation is
served at most once, so the least recently used is the oldest. Hindsight evicts the result that is asked for
last, or never, which is optimal for a given series of launches.
"""

import argparse
import math
from pathlib import Path
from unittest.mock import patch

from benchmarks.hit_rates import SERVER, Workload
from mcp_specproxy.config.root import Config
from mcp_specproxy.engine.guesses import least_worth_keeping
from mcp_specproxy.replay.format import CallEvent
from mcp_specproxy.replay.replay import Replay
from mcp_specproxy.replay.timeline import Subject, call_of

CAPS = (1, 2, 4)


def predicted(future):
    return least_worth_keeping


def lru(future):
    return lambda held, *_: min(held, key=lambda speculation: speculation.id)


def hindsight(future):
    def victim(held, standing, step, limits):
        asked = {}
        for distance, decision in enumerate(future[step:]):
            if decision.writes:
                break
            asked.setdefault(decision.key, distance)
        return max(held, key=lambda speculation: asked.get(speculation.decision.key, math.inf))

    return victim


def hit_rate(workload, cap, chooser):
    declared = workload.declared.policy
    settings = {"tools": declared.settings.tools, "eagerness": "eager", "limits": {"held": cap}}
    subject = Subject.of(SERVER, Config(servers={SERVER: settings}), {SERVER: declared.tools})
    replay = Replay(subject, workload.knowledge(0, "trained"))
    for session in workload.splits[0][1]:
        calls = [call_of(event, SERVER) for event in session.events if isinstance(event, CallEvent)]
        with patch("mcp_specproxy.engine.pool.least_worth_keeping", chooser([*map(declared.decide, calls)])):
            replay.play(session)
    return replay.tally.report()["hit_rate"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", type=Path)
    folders = sorted(path.parent for path in parser.parse_args().traces.glob("*/tools.json"))
    print("| Predicted / LRU / hindsight | " + " | ".join(f"{cap} held" for cap in CAPS) + " |")
    print("|---" * (len(CAPS) + 1) + "|")
    for folder in folders:
        workload = Workload(folder, 0)
        cells = [
            " / ".join(f"{hit_rate(workload, cap, chooser):.0%}" for chooser in (predicted, lru, hindsight))
            for cap in CAPS
        ]
        print(f"| {folder.name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
