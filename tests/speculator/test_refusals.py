"""What is sent to a server that refuses some field, and what is remembered of that."""

from functools import partial

import anyio
import pytest

from mcp_specproxy.context import ToolsListed
from mcp_specproxy.predict.model.connection import RequestFailed
from mcp_specproxy.predict.model.negotiation import SUSPICION_S
from tests.speculator.asking import ask, question_about, refusal
from tests.speculator.scripted import HANG, ScriptedServer
from tests.speculator.session import tool

pytestmark = pytest.mark.anyio


def refusing(*fields, message="Unsupported parameter: '{}'", status=400):
    def reply(request):
        found = [field for field in fields if f'"{field}"' in request.text]
        return refusal(message.format(found[0]), status) if found else "fine"

    return reply


async def test_refused_fields_are_left_out_for_every_conversation():
    fields = ("max_tokens", "temperature", "response_format", "reasoning_effort", "chat_template_kwargs")
    with ScriptedServer(refusing(*fields)) as server:
        assert await ask(server) == "fine"
        server.requests.clear()
        await ask(server, now=10 * SUSPICION_S)
    [request] = server.requests
    assert request.body.keys() == {"model", "messages", "max_completion_tokens"}


@pytest.mark.parametrize("message", ["Unsupported parameter: 'response_format'", "Bad request"])
async def test_a_refusal_is_remembered_when_the_next_attempt_is_cancelled(message):
    with ScriptedServer(refusal(message), HANG, "fine") as server:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(ask, server)
            await server.next_request()
            await server.next_request()
            tasks.cancel_scope.cancel()
        await ask(server)
    assert ["response_format" in request.body for request in server.requests] == [True, False, False]


@pytest.mark.parametrize(("refused", "effort"), [(["none"], "minimal"), (["none", "minimal"], "low")])
async def test_samples_that_are_refused_together_settle_on_the_least_effort(refused, effort):
    message = "Unsupported value: 'reasoning_effort' does not support '{}' with this model."
    with ScriptedServer(refusing(*refused, message=message)) as server:
        async with anyio.create_task_group() as tasks:
            for _ in range(4):
                tasks.start_soon(ask, server)
        await ask(server)
    assert server.requests[-1].body["reasoning_effort"] == effort


@pytest.mark.parametrize(
    ("refused", "thinking", "effort"),
    [(["disabled"], {"type": "between_tools"}, None), (["disabled", "between_tools"], None, "low")],
)
async def test_a_claude_that_must_think_thinks_least_and_keeps_its_schema(refused, thinking, effort):
    message = "thinking.type.{} is not supported for this model. Use output_config.effort"
    with ScriptedServer(refusing(*refused, message=message)) as server:
        await ask(server, provider="anthropic")
    body = server.requests[-1].body
    assert (body.get("thinking"), body["output_config"].get("effort")) == (thinking, effort)
    assert "format" in body["output_config"]


async def test_the_field_that_a_refusal_names_first_is_the_one_left_out():
    with ScriptedServer(refusal("temperature cannot be set with this thinking type"), "fine") as server:
        await ask(server, provider="anthropic", temperature=0.5)
    assert "temperature" not in server.requests[-1].body
    assert server.requests[-1].body["thinking"] == {"type": "disabled"}


async def test_a_model_that_refuses_cache_marks_gets_plain_messages():
    with ScriptedServer(refusing("prompt_cache_breakpoint")) as server:
        await ask(server, model="gpt-5.4-nano")
    body = server.requests[-1].body
    assert all(isinstance(message["content"], str) for message in body["messages"])
    assert "prompt_cache_key" in body and "prompt_cache_options" not in body


@pytest.mark.parametrize(
    "message",
    [
        "the request exceeds the available context size, try increasing it",
        "'max_tokens' is too large: 400. This model's maximum context length is 4096 tokens",
        "prompt is too long: 200100 tokens > 200000 maximum",
    ],
)
async def test_a_full_context_changes_no_later_request(message):
    with ScriptedServer(refusal(message), "fine") as server:
        with pytest.raises(RequestFailed, match="lower view_size"):
            await ask(server)
        await ask(server)
    first, second = server.requests
    assert first.body == second.body


async def test_a_refusal_of_every_form_changes_no_later_request():
    with ScriptedServer(refusal("Your credit balance is too low")) as server:
        with pytest.raises(RequestFailed, match="credit balance"):
            await ask(server)
        assert len(server.requests) == 4
        server.replies = ["fine"]
        await ask(server)
    assert server.requests[-1].body == server.requests[0].body


@pytest.mark.parametrize(
    ("culprit", "kept"), [("response_format", "reasoning_effort"), ("reasoning_effort", "response_format")]
)
async def test_a_refusal_that_names_nothing_is_believed_only_for_a_while(culprit, kept):
    with ScriptedServer(refusing(culprit, message="Bad request")) as server:
        await ask(server)
        assert {kept, "max_tokens"} <= server.requests[-1].body.keys()
        server.replies = ["fine"]
        await ask(server, now=SUSPICION_S - 1)
        await ask(server, now=SUSPICION_S)
    assert [culprit in request.body for request in server.requests[-2:]] == [False, True]


@pytest.mark.parametrize(
    ("provider", "field", "status"), [("anthropic", "output_config", 400), ("ollama", "format", 500)]
)
async def test_a_refused_schema_leaves_other_servers_tools_constrained(provider, field, status):
    odd = question_about(ToolsListed([tool("odd", "a")], frozenset(["odd"])))
    with ScriptedServer(refusing("odd", message="invalid JSON schema", status=status)) as server:
        ask_about = partial(ask, server, provider=provider)
        await ask_about(odd)
        await ask_about()
        await ask_about(odd)
    assert [field in request.body for request in server.requests[-3:]] == [False, True, False]
