"""What a model is asked, given the quick predictors' guesses."""

import json
import re

import pytest

from mcp_specproxy.calls import Call, Guess
from mcp_specproxy.context import ClientAction
from mcp_specproxy.engine.track_record import TrackRecord
from tests.speculator.scripted import ScriptedServer, answer
from tests.speculator.session import SEARCH, scripted_session, session_of, settings

pytestmark = pytest.mark.anyio

SECOND = '{"choice": 2}'


def items(*names, probability=0.15, depth=0):
    calls = [Call("shop", "get_item", {"item_id": name}) for name in names]
    return [Guess(call, probability, "patterns", depth=depth) for call in calls]


def found(session, *names, **guess):
    """A search has returned these items, and patterns find each as likely."""
    session.call(*SEARCH, returns=names)
    session.model.consider(items(*names, **guess))


def offered(request):
    """The arguments of the numbered candidates in a request."""
    last = request.body["messages"][-1]["content"]
    text = last if isinstance(last, str) else last[-1]["text"]
    return [json.loads(line)["arguments"] for line in re.findall(r"^\d\. (.*)", text, re.MULTILINE)]


async def test_a_model_is_not_asked_while_patterns_are_sure():
    async with scripted_session(answer(SEARCH)) as (session, server):
        found(session, "a-1", probability=0.9)
        assert not await session.guesses()
        assert not server.requests
        session.model.consider([])
        assert await session.calls() == [SEARCH]


async def test_being_sure_of_a_later_window_does_not_keep_a_model_from_this_one():
    async with scripted_session(answer(SEARCH)) as (session, _):
        found(session, "a-1", probability=0.9, depth=1)
        assert await session.calls() == [SEARCH]


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
async def test_a_model_chooses_among_close_candidates_by_number(provider):
    async with scripted_session(SECOND, provider=provider) as (session, server):
        found(session, "a-1", "b-2", "c-3")
        [guess] = await session.guesses()
    assert offered(server.requests[0]) == [{"item_id": name} for name in ("a-1", "b-2", "c-3")]
    assert '"required": ["choice"]' in server.requests[0].text
    assert guess.call.arguments == {"item_id": "b-2"}
    assert 0.15 < guess.probability < 0.5


@pytest.mark.parametrize(
    "standing",
    [
        [],
        items("a-1", probability=0.4),
        items("a-1", "b-2", probability=0.03),
        items("a-1", probability=0.4) + items("b-2", probability=0.03),
    ],
    ids=["none", "one", "unlikely", "far apart"],
)
async def test_without_a_close_choice_a_model_writes_calls_and_a_number_means_nothing(standing):
    async with scripted_session(SECOND) as (session, server):
        found(session, "a-1", "b-2")
        session.model.consider(standing)
        assert not await session.guesses()
    assert server.requests[0].body["messages"][-1]["content"].endswith("Next calls?")


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("2", ["b-2"]),
        ('```json\n{"choice": "2"}\n```', ["b-2"]),
        ('<think>{"choice": 1}</think>{"choice": 2', ["b-2"]),
        ('{"choice": 0}', []),
        ('{"choice": 3}', []),
        ('{"choice": -1}', []),
        ("2 of them fit", []),
        ("9" * 5000, []),
        (answer(("get_item", {"item_id": "b-2"})), ["b-2"]),
        (answer(("get_item", {"item_id": "i-1", "choice": 2})), ["i-1"]),
        ('{"choice": 0, "calls": [{"tool": "get_item", "arguments": {"item_id": "i-1"}}]}', ["i-1"]),
    ],
    ids=lambda value: str(value)[:30],
)
async def test_a_choice_may_be_answered_with_a_number_or_with_plain_calls(text, wanted):
    async with scripted_session(text) as (session, _):
        found(session, "a-1", "b-2")
        assert [arguments["item_id"] for _, arguments in await session.calls()] == wanted


async def test_what_a_choice_is_worth_is_learned_across_stored_sessions():
    async def chosen_after(real):
        stored = "{}"
        with ScriptedServer(SECOND) as server:
            for _ in range(8):
                record = TrackRecord()
                record.recall(json.loads(stored))
                async with session_of(settings(server.url), outcomes=record.model_outcomes) as session:
                    found(session, "a-1", "b-2")
                    guesses = await session.guesses()
                    session.call("get_item", {"item_id": real})
                stored = json.dumps(record.experience())
        return [guess.probability for guess in guesses]

    [right] = await chosen_after("b-2")
    assert right > 0.7
    assert not await chosen_after("a-1"), "it adds nothing to what patterns say"


def _in_a_result(session):
    session.call(*SEARCH, returns="private-7")


def _in_a_prompt(session):
    session.prompt("Get private-7")


def _at_another_server(session):
    session.call("read", {"path": "private-7"}, server="files")


def _in_a_command(session):
    session.model.observe(ClientAction(0, "PostToolUse", "Bash", {"command": "cat private-7"}, "", False))


@pytest.mark.parametrize("is_shared", [True, False])
@pytest.mark.parametrize(
    ("source", "tell"),
    [
        ("results", _in_a_result),
        ("prompts", _in_a_prompt),
        ("other_servers", _at_another_server),
        ("client_actions", _in_a_command),
    ],
)
async def test_a_candidate_shows_a_value_only_if_its_source_is_shared(source, tell, is_shared):
    share = [name for name in ("results", "prompts", "other_servers", "client_actions") if name != source]
    async with scripted_session(SECOND, share=share + [source] * is_shared) as (session, server):
        session.call("search", {"query": "a-1"})
        tell(session)
        session.model.consider(items("a-1", "private-7"))
        assert await session.calls() == [("get_item", {"item_id": "private-7"})]
    [request] = server.requests
    assert offered(request)[1] == {"item_id": "private-7" if is_shared else "[…]"}
    assert ("private-7" in request.text) == is_shared


async def test_a_candidate_hides_secrets_and_whatever_the_session_did_not_show():
    token = "ghp_" + "x" * 30
    hidden = {"item_id": token, "limit": 42, "filter": {"stored_name": ["stored_value", "ACME-99", "a-1"]}}
    async with scripted_session(SECOND, redact=[r"ACME-\d+"]) as (session, server):
        session.call(*SEARCH, returns=f"a-1 {token} ACME-99 1420")
        session.model.consider([*items("a-1"), Guess(Call("shop", "get_item", hidden), 0.15, "patterns")])
        await session.guesses()
    masked = {"item_id": "[…]", "limit": "[…]", "[…]": {"[…]": ["[…]", "[…]", "a-1"]}}
    assert offered(server.requests[0])[1] == masked


async def test_each_model_of_an_ensemble_is_offered_only_what_it_may_see():
    with ScriptedServer(SECOND) as local, ScriptedServer(answer(SEARCH)) as hosted:
        async with session_of(settings(local.url), settings(hosted.url, share="prompts")) as session:
            found(session, "a-1", "b-2")
            assert len(await session.guesses()) == 2
    assert len(offered(local.requests[0])) == 2
    assert not offered(hosted.requests[0])
    assert "b-2" not in hosted.requests[0].text


async def test_the_budgets_reservation_covers_the_longest_choice():
    names = [f"{number}-{'x' * 60}" for number in range(8)]
    with ScriptedServer(SECOND) as server:
        async with session_of(settings(server.url, view_size=1000, input_price=1e6)) as session:
            for name in names:
                session.call("search", {"query": name})
            calls = [
                Call("shop", "search", {"query": [name] * n}) for name in names[-2:] for n in range(1, 5)
            ]
            session.model.consider([Guess(call, 0.1, "patterns") for call in calls])
            await session.guesses()
            ceiling = await session.model.ceiling(1)
    [request] = server.requests
    assert "8. " in request.text
    assert len(request.text.encode()) < ceiling
