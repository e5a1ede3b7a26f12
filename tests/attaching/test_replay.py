import json
from random import Random

from tests.observe.commands import as_json
from tests.support.scripted import TOOLS
from tests.support.scripted_server import text


def replayed(folder, *flags, opens, together=False):
    """Sessions that list two items, and open the first `opens` of them, in one turn or in several."""
    chance = Random(0)
    with (folder / "trace.jsonl").open("w") as trace:
        for number in range(40):
            ids = [f"ORD-{chance.randrange(10**6)}" for _ in range(2)]
            calls = [
                ("list", {}, json.dumps({"ids": ids})),
                *(("get", {"id": one}, "x" * 2000) for one in ids[:opens]),
            ]
            events = [
                {
                    "type": "call",
                    "tool": tool,
                    "arguments": given,
                    "result": text(said),
                    "turn": min(at, 1) if together else at,
                }
                for at, (tool, given, said) in enumerate(calls)
            ]
            print(json.dumps({"id": str(number), "events": events}), file=trace)
    (folder / "tools.json").write_text(json.dumps({"tools": TOOLS}))
    return as_json(folder, "replay", folder / "trace.jsonl", "--tools", folder / "tools.json", *flags)


def test_replay_counts_the_turns_that_ask_for_nothing_but_what_was_attached(tmp_path):
    plain, apart = replayed(tmp_path, opens=2), replayed(tmp_path, "--attach", opens=2)
    together = replayed(tmp_path, "--attach", opens=2, together=True)["attach"]
    assert plain["attach"]["attached"] == 0 and plain["saved_share"] < 0.13 < 0.4 < apart["saved_share"]
    assert apart["attach"]["turns_skipped"] == apart["attach"]["used"] >= 40
    assert 15 <= together["turns_skipped"] <= together["used"] / 2


def test_results_that_are_never_opened_soon_stop_being_attached(tmp_path):
    attach = replayed(tmp_path, "--attach", opens=1)["attach"]
    wrong = attach["attached"] - attach["used"]
    assert attach["used"] >= 20 and wrong <= 3 and attach["added_chars"] >= 1500 * wrong
