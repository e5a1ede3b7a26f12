"""What canonical keys, entity linking and the SQL condition each add, in replays of recorded sessions.

    python -m benchmarks.key_ablation TRACES

TRACES has a folder for each workload, with tools.json, train.jsonl.gz and dev.jsonl.gz. Each row adds one
thing to the row above. The declared rules are those of the profile that has the workload's name.
"""

import argparse
import json
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from mcp_specproxy.config.servers import ServerSettings
from mcp_specproxy.policy.policy import Policy
from mcp_specproxy.policy.profiles import BUILT_IN, read_profile
from mcp_specproxy.predict.patterns.knowledge import Knowledge
from mcp_specproxy.replay.format import read_sessions, read_tools
from mcp_specproxy.replay.replay import Replay, learn
from mcp_specproxy.replay.timeline import Subject
from specproxy_canonicalizers import EntityIndex

SQL_READS = {"mode": "full", "when": {"sql": {"sql": "read"}}}


class TextKeys(Policy):
    """The key is the arguments' JSON as it was written."""

    def decide(self, call):
        return replace(super().decide(call), key=f"{call.tool} {json.dumps(call.arguments)}")

    def candidates(self, guesses):
        return [replace(c, decision=self.decide(c.guess.call)) for c in super().candidates(guesses)]


def variants(name, tools):
    profiles = [read_profile(path, {}) for path in BUILT_IN if path.stem == name]
    declared = {tool: {"keys": rules[0].keys} for p in profiles for tool, rules in p.tools.items()}
    with_rules = Policy(name, ServerSettings(tools=declared), tools)
    yield "JSON text", TextKeys(name, ServerSettings(), tools), False
    yield "+ schema", Policy(name, ServerSettings(), tools), False
    yield "+ declared rules", with_rules, False
    yield "+ entity linking", with_rules, True
    if "execute_sql" in declared:
        declared["execute_sql"] |= SQL_READS
        yield "+ SQL reads", Policy(name, ServerSettings(tools=declared), tools), True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", type=Path)
    print("| Workload | Keys | Eligible calls | Hits | Unused |\n|---|---|---|---|---|")
    for listed in sorted(parser.parse_args().traces.glob("*/tools.json")):
        name = listed.parent.name
        train, dev = (list(read_sessions(listed.with_name(f"{part}.jsonl.gz"))) for part in ("train", "dev"))
        for label, policy, linking in variants(name, read_tools(listed)):
            subject = Subject(policy)
            with nullcontext() if linking else patch.object(EntityIndex, "mentions", lambda *_: []):
                replay = Replay(subject, learn(subject, train, Knowledge()))
                for session in dev:
                    replay.play(session)
            report = replay.tally.report()
            print(
                f"| {name} | {label} | {report['eligible']} | {report['hits']} | {report['unused']} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
