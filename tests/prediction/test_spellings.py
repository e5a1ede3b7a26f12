"""The pattern predictor learns from a call as the policy identifies it. All on the virtual clock."""

import json
import random
import string
import uuid

import pytest

from mcp_specproxy.config.root import Config
from mcp_specproxy.predict.patterns.knowledge import Knowledge
from mcp_specproxy.predict.patterns.predictor import PatternPredictor
from mcp_specproxy.replay.format import Session
from mcp_specproxy.replay.replay import Replay, learn
from mcp_specproxy.replay.timeline import Subject
from tests.prediction.agent import SERVER, Agent, tool
from tests.prediction.shop import call

ROUNDS = 12
TOOLS = [
    tool("get_trip", "trip_id"),
    tool("get_weather", "city", size={"type": "integer"}, trace={"type": "string"}),
    tool("get_hotels", "city"),
]


def word(seed):
    return "".join(random.Random(seed).choices(string.ascii_lowercase, k=7))


def name(n):
    return f"{word(n)} {word(n + 1000)}".title()


def alias(n):
    return word(n + 2000).upper()


def identifier(n):
    return uuid.uuid5(uuid.NAMESPACE_URL, str(n))


ALIASES = {"city": {name(n): [alias(n)] for n in range(2 * ROUNDS)}}
BY_ALIAS = {"keys": {"city": {"entity": "city"}}}

# The tool's rule; the city as a result shows it; and the agent's arguments.
SPELLINGS = {
    "alias": (BY_ALIAS, name, lambda n: {"city": alias(n)}),
    "folded alias": ({"keys": {"city": ["case", "entity"]}}, name, lambda n: {"city": alias(n).lower()}),
    "case": ({"keys": {"city": "case"}}, name, lambda n: {"city": name(n).upper()}),
    "uuid": ({"keys": {"city": "uuid"}}, lambda n: str(identifier(n)), lambda n: {"city": identifier(n).hex}),
    "path": ({"keys": {"city": "path"}}, lambda n: f"{word(n)}.md", lambda n: {"city": f"/w/{word(n)}.md"}),
    "ignore": ({"keys": {"trace": "ignore"}}, name, lambda n: {"city": name(n), "trace": alias(n)}),
    "absent": (
        {"keys": {"trace": {"absent": [alias(n) for n in range(2 * ROUNDS)]}}},
        name,
        lambda n: {"city": name(n), "trace": alias(n)},
    ),
    "fuzzy": ({"keys": {"city": "fuzzy"}}, name, lambda n: {"city": f"the {name(n)}"}),
}


def subject_with(rule, tools=TOOLS, ruled="get_weather"):
    modes = {listed["name"]: "full" for listed in tools} | {ruled: {"mode": "full", **rule}}
    config = Config(servers={SERVER: {"tools": modes, "aliases": ALIASES, "workspace": "/w"}})
    return Subject.of(SERVER, config, {SERVER: tools})


def trip(n, shown, arguments, then="get_weather"):
    return [call("get_trip", shown, trip_id=f"TR-{n * 7919}"), call(then, [1, 2], **arguments)]


def hits(subject, sessions, knowledge=None):
    replay = Replay(subject, knowledge or Knowledge())
    for events in sessions:
        replay.play(Session(events=events))
    return replay.tally.report()["hits"]


def in_one(sessions):
    return [[event for events in sessions for event in events]]


# With `stop`, nothing in the names suggests the source, so at first no guess matches.
@pytest.mark.parametrize("field", ["city", "stop"])
@pytest.mark.parametrize("kind", SPELLINGS)
def test_a_habit_in_another_spelling_hits_as_often_as_a_copied_one(kind, field):
    rule, shown, given = SPELLINGS[kind]
    copied = [trip(n, {field: shown(n)}, {"city": shown(n)}) for n in range(ROUNDS)]
    respelt = [trip(n, {field: shown(n)}, given(n)) for n in range(ROUNDS)]
    assert hits(subject_with(rule), in_one(respelt)) >= hits(subject_with(rule), in_one(copied)) >= ROUNDS - 3


@pytest.mark.parametrize("kind", SPELLINGS)
def test_learn_teaches_a_habit_in_another_spelling(kind):
    rule, shown, given = SPELLINGS[kind]
    sessions = [trip(n, {"stop": shown(n)}, given(n)) for n in range(ROUNDS + 1)]
    knowledge = learn(subject_with(rule), [Session(events=events) for events in sessions[1:]], Knowledge())
    assert "nowhere" not in knowledge.counted("sources get_weather(city)")
    assert hits(subject_with(rule), sessions[:1], knowledge) == 1


def test_another_spelling_teaches_nothing_without_a_rule():
    sessions = [Session(events=trip(n, {"city": name(n)}, {"city": alias(n)})) for n in range(3)]
    knowledge = learn(subject_with({"keys": {"city": "case"}}), sessions, Knowledge())
    assert knowledge.counted("sources get_weather(city)") == {"nowhere": 3}


def test_a_name_in_a_result_stands_for_its_id_only_in_its_own_session():
    subject = subject_with({"keys": {"city": "entity"}})
    by_id = [trip(n, {"id": f"c-{n}", "name": "Oslo"}, {"city": f"c-{n}"}) for n in range(ROUNDS)]
    knowledge = learn(subject, [Session(events=events) for events in by_id], Knowledge())
    by_name = [trip(n, {"id": f"d-{n}", "name": "Oslo"}, {"city": "Oslo"}) for n in range(ROUNDS)]
    replay = Replay(subject, knowledge)
    for events in by_name:
        replay.play(Session(events=events))
    report = replay.tally.report()
    assert report["hits"] == report["top1"] == ROUNDS


def test_a_list_is_walked_by_alias():
    def walk(spell, first):
        cities = range(first, first + 6)
        listed = call("get_trip", {"cities": [name(n) for n in cities]}, trip_id=f"TR-{first}")
        return [listed, *(call("get_weather", city=spell(n)) for n in cities)]

    by_alias, copied = ([walk(spell, first) for first in (0, 6, 12, 18)] for spell in (alias, name))
    assert hits(subject_with(BY_ALIAS), by_alias) >= hits(subject_with(BY_ALIAS), copied) >= 18


def test_a_tool_without_the_rule_is_still_guessed_in_the_agents_spelling():
    sessions = [
        [*trip(n, {"city": name(n)}, {"city": alias(n)}), call("get_hotels", city=alias(n))]
        for n in range(ROUNDS)
    ]
    assert hits(subject_with(BY_ALIAS), sessions) >= 2 * ROUNDS - 3


def test_a_rule_holds_inside_a_dispatching_tools_arguments():
    tools = [TOOLS[0], tool("call_tool", "name", arguments={"type": "object"})]
    subject = subject_with({"keys": {"arguments.city": "entity"}}, tools, "call_tool")
    sessions = [
        trip(n, {"stop": name(n)}, {"name": "weather", "arguments": {"city": alias(n)}}, "call_tool")
        for n in range(ROUNDS)
    ]
    assert hits(subject, sessions) >= ROUNDS - 3


PAGED = {"page_size": {"argument": "size", "default": 100}}


@pytest.mark.parametrize("seed", range(4))
def test_page_sizes_that_vary_lead_to_a_likely_guess_that_covers_them_all(seed):
    policy = subject_with(PAGED).policy
    agent = Agent(TOOLS, predictor=PatternPredictor(SERVER, Knowledge(), policy=lambda: policy))
    for n, size in enumerate(random.Random(seed).choices([5, 10, 20], k=2 * ROUNDS)):
        agent.call("get_trip", {"city": name(n)}, trip_id=f"TR-{n}")
        agent.call("get_weather", city=name(n), size=size)
    agent.call("get_trip", {"city": name(99)}, trip_id="TR-99")
    guess = agent.guesses()[0]
    assert guess.call.arguments.get("size", 100) >= 20
    assert guess.probability > 0.7


def test_a_page_size_that_stays_is_learned_as_it_is():
    sessions = [Session(events=trip(n, {"city": name(n)}, {"city": name(n), "size": 5})) for n in range(8)]
    knowledge = learn(subject_with(PAGED), sessions, Knowledge())
    best = guesses_after_a_trip(subject_with(PAGED), knowledge, {"city": name(99)})[0]
    assert best.call.arguments == {"city": name(99), "size": 5}


def guesses_after_a_trip(subject, knowledge, shown, prompt=None):
    agent = Agent(TOOLS, predictor=PatternPredictor(SERVER, knowledge, policy=lambda: subject.policy))
    if prompt:
        agent.prompt(prompt)
    agent.call("get_trip", shown, trip_id="TR-1")
    return [guess for guess in agent.predictor.predict() if guess.call.tool == "get_weather"]


def test_two_spellings_of_a_call_are_one_guess_that_is_likelier_than_either():
    shown = [{"city": name(1)}, {"city": alias(1)}]
    apart = guesses_after_a_trip(subject_with({}), Knowledge(), shown)
    (together,) = guesses_after_a_trip(subject_with(BY_ALIAS), Knowledge(), shown)
    assert len(apart) == 2
    assert together.probability > max(guess.probability for guess in apart)


@pytest.mark.parametrize(
    ("written", "record", "wanted"),
    [
        (alias(3), lambda n: {"city": name(n)}, name(3)),
        (name(3), lambda n: {"city": alias(n)}, alias(3)),
        (alias(3), lambda n: {"city": f"c-{n}", "id": f"c-{n}", "name": name(n)}, "c-3"),
    ],
)
def test_an_alias_in_a_prompt_favours_its_entity_in_a_result(written, record, wanted):
    shown = [record(n) for n in range(6)]
    prompt = f"is it raining in {written.lower()}?"
    assert guesses_after_a_trip(subject_with({}), Knowledge(), shown, prompt)[0].call.arguments == {
        "city": wanted
    }


def stored(knowledge):
    return {table: knowledge.merged_into(table, {}) for table in knowledge.changed()}


def test_no_spelling_of_a_personal_value_is_stored():
    events = [
        {"type": "user", "text": f"Weather in {alias(1)}"},
        *trip(1, {"city": name(1)}, {"city": alias(1)}),
    ]
    knowledge = learn(subject_with(BY_ALIAS), [Session(events=events)] * 3, Knowledge())
    text = json.dumps(list(stored(knowledge).items())).lower()
    assert not [part for part in (*name(1).split(), alias(1)) if part.lower() in text]


def test_a_key_rule_does_not_change_the_digest_by_which_a_stored_call_is_known():
    sessions = [Session(events=trip(1, {"city": name(1)}, {"city": name(1)}))]
    plain, folded = (learn(subject_with(r), sessions, Knowledge()) for r in ({}, {"keys": {"city": "case"}}))
    assert stored(plain) == stored(folded)
