"""When a model is asked, and in what form."""

import json

import pytest

from mcp_specproxy.calls import Call, Guess
from mcp_specproxy.context import ClientAction, ToolsListed
from mcp_specproxy.engine.track_record import TrackRecord
from tests.speculator.scripted import ScriptedServer, answer
from tests.speculator.session import ITEM, SEARCH, scripted_session, session_of, settings, tool

pytestmark = pytest.mark.anyio


def found(session, *names, probability=0.15, depth=0):
    """A search has returned these items, and patterns find each as likely."""
    session.call(*SEARCH, returns=names)
    calls = [Call("shop", "get_item", {"item_id": name}) for name in names]
    session.model.consider([Guess(call, probability, "patterns", depth=depth) for call in calls])


async def test_a_model_is_not_asked_while_patterns_are_sure():
    async with scripted_session(answer(SEARCH)) as (session, server):
        found(session, "a-1", probability=0.9)
        assert not await session.guesses()
        assert not server.requests
        assert session.model.long_shot_share() == 1
        session.model.consider([])
        assert await session.calls() == [SEARCH]


async def test_being_sure_of_a_later_window_does_not_keep_a_model_from_this_one():
    async with scripted_session(answer(SEARCH)) as (session, _):
        found(session, "a-1", probability=0.9, depth=1)
        assert await session.calls() == [SEARCH]


async def test_a_model_is_not_asked_during_a_write_or_right_after_it():
    async with scripted_session(answer(ITEM)) as (session, server):
        session.call("delete_item", {"item_id": "i-2"})
        await session.guesses()
        assert not server.requests
        assert session.model.long_shot_share() == 1
        session.call(*SEARCH)
        assert await session.calls() == [ITEM]
        session.start("delete_item", {"item_id": "i-3"})
        await session.guesses()
    assert len(server.requests) == 1


async def test_long_shots_do_not_wait_for_a_model_that_may_not_see_where_they_come_from():
    async with scripted_session(answer()) as (session, _):
        await session.guesses()
        assert session.model.long_shot_share() < 1
        session.call(*SEARCH, server="elsewhere")
        assert session.model.long_shot_share() == 1


@pytest.mark.parametrize(
    ("provider", "field"), [("openai", "response_format"), ("anthropic", "output_config")]
)
async def test_every_request_has_one_schema_which_allows_an_answer_with_no_call(provider, field):
    async with scripted_session(answer(), provider=provider) as (session, server):
        assert not await session.guesses()
        found(session, "a-1", "b-2")
        await session.guesses()
        session.model.observe(ClientAction(0, "Stop", "", None, "Which one?", writes=False))
        await session.guesses()
        session.start(*ITEM)
        await session.guesses()
    assert len(server.requests) == 4
    [schema] = {json.dumps(request.body[field]) for request in server.requests}
    assert "minItems" not in schema


async def test_a_value_that_is_no_id_need_not_be_in_the_session():
    listing = tool("list_issues", "path", state={"enum": ["open", "closed"]})
    reply = answer(("list_issues", {"path": "README.md", "state": "open"}))
    async with scripted_session(reply) as (session, _):
        session.model.observe(ToolsListed([listing], frozenset(["list_issues"])))
        [guess] = await session.guesses()
    assert guess.probability > 0.5


async def test_what_a_models_word_is_worth_is_learned_across_stored_sessions():
    async def after_sessions_that_open(real):
        stored = "{}"
        with ScriptedServer(answer(("get_item", {"item_id": "b-2"}))) as server:
            for _ in range(12):
                record = TrackRecord()
                record.recall(json.loads(stored))
                async with session_of(settings(server.url), outcomes=record.model_outcomes) as session:
                    found(session, "a-1", "b-2")
                    [guess] = await session.guesses()
                    share = session.model.long_shot_share()
                    session.call("get_item", {"item_id": real})
                stored = json.dumps(record.experience())
        return guess.probability, share

    named, passed_over = await after_sessions_that_open("b-2")
    assert named > 0.8
    assert passed_over < 0.2
    assert await after_sessions_that_open("a-1") == (pytest.approx(0.15, abs=0.02), 1)


async def test_the_budgets_reservation_covers_the_longest_request():
    with ScriptedServer(answer()) as server:
        async with session_of(settings(server.url, view_size=1000, input_price=1e6)) as session:
            for number in range(8):
                session.call("search", {"query": f"{number}-{'x' * 600}"}, returns="y" * 5000)
                await session.guesses()
            ceiling = await session.model.ceiling(1)
    assert max(len(request.text.encode()) for request in server.requests) < ceiling
