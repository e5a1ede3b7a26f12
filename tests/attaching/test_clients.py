"""What real clients and frameworks send to a scripted model."""

import asyncio
import json
import re
import sys
from contextlib import AsyncExitStack

import pytest

from benchmarks.agents import deployment
from examples.scripted_model import prompt, scripted_model
from mcp_specproxy import SpecProxy
from tests.attaching.agent import ATTACH, ATTACHMENT
from tests.clients.claude_code import SHOP, turn, write_json
from tests.clients.conftest import user  # noqa: F401
from tests.clients.test_codex import MODEL, configure
from tests.conversations.test_frameworks import answer
from tests.library.running import CONFIG
from tests.library.test_frameworks import FRAMEWORKS, User
from tests.support.programs import codex, missing

RULE = {
    "after": "get_order",
    "call": "get_invoice",
    "take": {"invoice_id": "result.invoice_id"},
    "probability": 1,
}
SHOWN = 'current result of get_invoice {"invoice_id": "INV-0002"}'


def wrapped_shop(user):  # noqa: F811
    settings = ATTACH | {"rules": [RULE], "tools": {"get_order": "full", "get_invoice": "full"}}
    user.config.write_text(json.dumps({"servers": {"shop": settings}}))
    own = ["--config", str(user.config), "--state-dir", str(user.state)]
    shop = [sys.executable, str(SHOP), str(user.root / "shop.log")]
    return {"command": "specproxy", "args": ["wrap", "--name", "shop", *own, "--", *shop]}


def two_orders(tool):
    """The first gives the predictors time to load."""
    return [turn(tool, {"order_id": "ORD-0001"}), turn(tool, {"order_id": "ORD-0002"}, think_s=3)]


@pytest.mark.integration
@pytest.mark.parametrize("has_hook", [False, True])
def test_claude_code_shows_the_model_an_attachment_unless_a_hook_watches_its_tool(user, has_hook):  # noqa: F811
    write_json(user.project / ".mcp.json", {"mcpServers": {"shop": wrapped_shop(user)}})
    hook = {"matcher": "mcp__shop__get_invoice", "hooks": [{"type": "command", "command": "true"}]}
    settings = {"enableAllProjectMcpServers": True, "hooks": {"PostToolUse": [hook] * has_hook}}
    write_json(user.claude / "settings.json", settings | {"permissions": {"allow": ["mcp__shop"]}})
    session = user.session("Hi", two_orders("mcp__shop__get_order"), "--permission-mode", "default")
    assert (json.dumps(SHOWN)[1:-1] in json.dumps(session.requests[-1]["messages"])) != has_hook
    assert "These tools run behind specproxy" in json.dumps(session.requests[-1])


@pytest.mark.integration
def test_codex_shows_the_model_an_attachment(user):  # noqa: F811
    configure(user, shop=wrapped_shop(user) | {"required": True, "startup_timeout_sec": 60})
    command = [codex(), *MODEL, "exec", "--skip-git-repo-check", "--json", "hi"]
    session = user.scripted(command, two_orders("mcp__shop.get_order"))
    assert SHOWN.replace('"', "") in json.dumps(session.requests[-1]["input"][-1]).replace("\\", "").replace(
        '"', ""
    )


@pytest.mark.integration
@pytest.mark.parametrize(
    ("framework", "shows_text"), [("agents-sdk", True), ("langchain", True), ("pydantic-ai", False)]
)
def test_beside_structured_content_only_some_frameworks_show_the_text(tmp_path, framework, shows_text):
    if framework == "langchain" and not deployment.ADAPTERS_PYTHON.exists():
        missing("langchain-mcp-adapters")
    requests, rule = (
        [],
        {"after": "find_customer", "call": "list_orders", "take": {"customer_id": "result.customer_id"}},
    )
    with scripted_model(0.05, 0, requests) as model, deployment.shop(0.02) as upstream:
        settings = {
            "url": f"{upstream}/shop/mcp",
            "rules": [rule],
            "tools": {"list_orders": {"mode": "full", "attach": True}},
        }
        settings["attachments"] = {"beside_structured": True, "control": 0}
        with (
            deployment.gateway(tmp_path, {"servers": {"shop": settings}}) as (origin, _),
            deployment.customers(framework, model, [f"{origin}/servers/shop/mcp"], "--spread", 0) as run,
        ):
            assert [run([number])[0][0] for number in range(4)] == list(map(answer, range(4)))
    assert ("current result of list_orders" in json.dumps(requests)) == shows_text


@pytest.mark.anyio
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.integration
async def test_with_the_library_a_frameworks_model_takes_fewer_turns_to_the_same_answer(tmp_path, framework):
    requests, turns = [], []
    with scripted_model(0.05, 0, requests) as model:
        async with (
            SpecProxy(config={"defaults": ATTACH}, state_dir=tmp_path) as proxy,
            AsyncExitStack() as stack,
        ):
            ask = await framework(stack, proxy, model, [])
            for number in range(5):
                requests.clear()
                assert await ask(prompt(number), User("ann")) == answer(number)
                turns.append(len(requests))
                system, *rest = requests[-1]["messages"]
                assert all(isinstance(m["content"], str) for m in rest if m["role"] == "tool")
                for mark in re.findall(r"specproxy \w+: end", json.dumps(rest)):
                    assert system["role"] == "system" and mark in system["content"]
    assert min(turns) < 5, "without attachments it takes five"


@pytest.mark.anyio
async def test_a_loop_of_ones_own_gets_attachments_with_the_prompt_and_none_that_hide_fields(tmp_path):
    async with SpecProxy(config=CONFIG | {"servers": {"python": ATTACH}}, state_dir=tmp_path) as proxy:

        @proxy.tool(read_only=True)
        async def get_order(order_id: str):
            return {"status": "sent"} if "1" in order_id else object()

        async def attached(order_id):
            async with proxy.conversation() as conversation:
                conversation.prompt(f"Where is my order {order_id}?")
                if not (texts := await conversation.attachments()):
                    await asyncio.sleep(0.03)
                    await get_order(order_id)
                assert all(text.splitlines()[-1] in conversation.instructions for text in texts)
                return texts

        given = [await attached(f"ORD-1{number:03}") for number in range(20)]
        (found,) = map(ATTACHMENT.fullmatch, given[-1])
        assert found.group("arguments", "source", "text") == (
            '{"order_id": "ORD-1019"}',
            "the prompt",
            '{"status": "sent"}',
        )
        assert await attached("ORD-2222") == []
