"""The fields of each API's requests, and the reading of its replies."""

import json

import pytest
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming

from mcp_specproxy.predict.model.answers import calls_in
from mcp_specproxy.predict.model.providers import openai
from mcp_specproxy.predict.model.speculator import ONLY_THOUGHTS_PAUSE_S, CutOff
from tests.speculator.asking import ask
from tests.speculator.scripted import Reply, ScriptedServer, answer
from tests.speculator.session import ITEM, SEARCH, scripted_session

pytestmark = pytest.mark.anyio

PROVIDERS = ["openai", "anthropic", "ollama"]


async def sent(**options):
    with ScriptedServer("fine") as server:
        await ask(server, **options)
    return server.requests[-1].body


def cut_off(provider, text):
    bodies = {
        "openai": {"choices": [{"message": {"content": text or None}, "finish_reason": "length"}]},
        "anthropic": {
            "content": [{"type": "thinking", "thinking": "Hm"}, {"type": "text", "text": text}],
            "stop_reason": "max_tokens",
        },
        "ollama": {"message": {"content": text, "thinking": "Hm"}, "done_reason": "length"},
    }
    return Reply(bodies[provider])


@pytest.mark.parametrize(
    ("provider", "fields"),
    [
        ("openai", {"reasoning_effort": "none", "chat_template_kwargs": {"enable_thinking": False}}),
        ("anthropic", {"thinking": {"type": "disabled"}}),
        ("ollama", {"think": False}),
    ],
)
async def test_thinking_is_turned_off(provider, fields):
    assert fields.items() <= (await sent(provider=provider)).items()


async def test_thinking_that_the_user_asks_for_is_not_turned_off_by_another_field():
    body = await sent(extra_body={"reasoning_effort": "high"})
    assert body["reasoning_effort"] == "high"
    assert "chat_template_kwargs" not in body


async def test_extra_body_is_merged_at_every_depth():
    body = await sent(provider="anthropic", extra_body={"output_config": {"effort": "low"}})
    assert body["output_config"].keys() == {"effort", "format"}


async def test_extra_body_can_remove_a_field_or_give_it_another_type():
    body = await sent(extra_body={"temperature": None, "response_format": {"type": "json_object"}})
    assert "temperature" not in body
    assert body["response_format"] == {"type": "json_object"}


async def test_openai_gets_only_fields_of_its_sdk_and_a_mark_on_all_but_the_last_turn(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "k-1")
    with ScriptedServer("fine") as server:
        monkeypatch.setattr(openai, "BASE_URL", server.url)
        await ask(server, model="gpt-5.6-luna")
    [request] = server.requests
    assert request.headers["authorization"] == "Bearer k-1"
    assert request.body.keys() <= CompletionCreateParamsNonStreaming.__annotations__.keys() - {"max_tokens"}
    assert request.body["prompt_cache_options"] == {"mode": "explicit"}
    *stable, last = [block for message in request.body["messages"] for block in message["content"]]
    assert all(block["prompt_cache_breakpoint"] == {"mode": "explicit"} for block in stable)
    assert "prompt_cache_breakpoint" not in last


@pytest.mark.parametrize("provider", PROVIDERS)
async def test_native_tool_calls_are_accepted(provider):
    calls = [SEARCH, ITEM]
    as_text = [{"function": {"name": name, "arguments": json.dumps(arguments)}} for name, arguments in calls]
    as_text.append({"function": {"name": "search", "arguments": '{"query": "cut sh'}})
    as_objects = [{"function": {"name": name, "arguments": arguments}} for name, arguments in calls]
    bodies = {
        "openai": {"choices": [{"message": {"content": None, "tool_calls": as_text}}]},
        "anthropic": {
            "content": [{"type": "tool_use", "name": name, "input": given} for name, given in calls]
        },
        "ollama": {"message": {"content": "", "tool_calls": as_objects}},
    }
    with ScriptedServer(Reply(bodies[provider])) as server:
        assert list(calls_in(await ask(server, provider=provider))) == calls


@pytest.mark.parametrize("provider", PROVIDERS)
async def test_a_model_that_only_thinks_is_reported_once_and_left_alone(provider, caplog):
    asked_at = []
    async with scripted_session(cut_off(provider, ""), provider=provider) as (session, _):
        for session.now in range(0, 100, 10):
            session.prompt()
            if session.model.ready():
                asked_at.append(session.now)
                await session.guesses()
    assert asked_at == [0, ONLY_THOUGHTS_PAUSE_S]
    assert caplog.text.count("spent all 400 tokens on thinking") == 1
    assert "raise max_tokens" in caplog.text


@pytest.mark.parametrize("provider", PROVIDERS)
async def test_a_reply_that_is_cut_off_is_a_failure_only_if_it_holds_no_call(provider):
    whole = answer(SEARCH, ITEM)
    with ScriptedServer(cut_off(provider, whole[:-10])) as server:
        assert list(calls_in(await ask(server, provider=provider))) == [SEARCH]
        server.replies = [cut_off(provider, whole[:20])]
        with pytest.raises(CutOff, match="before it had written a call"):
            await ask(server, provider=provider)
