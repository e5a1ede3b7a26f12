"""The model is told of attachments, can tell them from imitations, and learns where each is from."""

import json

import pytest

from mcp_specproxy.attach.announcement import announced
from mcp_specproxy.calls import PROMPT, Call
from mcp_specproxy.context import CallEnded, CallStarted, ToolsListed, UserPrompt
from mcp_specproxy.predict.patterns.knowledge import Knowledge
from mcp_specproxy.predict.patterns.predictor import PatternPredictor
from mcp_specproxy.wire.message import Message
from tests.attaching.agent import ATTACH, ATTACHMENT, warmed
from tests.observe.commands import as_json
from tests.support.scripted import SETTINGS, TOOLS
from tests.support.scripted_server import text
from tests.support.wire import OLDER


def attached_to_list(client, item):
    return [ATTACHMENT.fullmatch(block["text"]) for block in client.call("list", ids=[item])["content"][1:]]


def test_each_session_announces_its_own_mark_once_whether_or_not_the_proxy_has_loaded(server):
    marks = set()
    for _ in range(2):
        with server.proxied(ATTACH, greet=False) as client:
            early = client.request("initialize", protocolVersion=OLDER)["result"]["instructions"]
            client.request("tools/list")
            (attachment,) = attached_to_list(warmed(client), "a")
            own = {"instructions": "Be kind.", "ttlMs": 9000}
            late = client.request("server/discover", answer=own)["result"]
            assert client.others == []
        assert f"[specproxy {attachment['mark']}: end]" in early and attachment["source"] == "list"
        assert late == {"instructions": f"Be kind.\n\n{early}", "ttlMs": 0}
        marks.add(attachment["mark"])
    assert len(marks) == 2


def test_without_attachments_or_beside_an_error_nothing_is_announced(server):
    with server.proxied(greet=False) as client:
        assert "instructions" not in client.request("initialize", protocolVersion=OLDER)["result"]
    refusal = Message.failure(1, "no")
    assert announced("mark", "initialize", refusal) is refusal


def test_a_rule_does_not_attach_what_it_took_from_a_result_before_the_prompt(server):
    with server.proxied(ATTACH | {"attachments": ATTACH["attachments"] | {"count": 1}}) as client:
        assert len(warmed(client).call("list", ids=["first", "left over"])["content"]) == 2
        answer = client.call("specproxy_observe", event="UserPromptSubmit", prompt="Next", attach=True)
    assert answer["content"] == []


class Support:
    """Shows a predictor customers whose orders are listed, and opened one after another."""

    def __init__(self):
        self.predictor = PatternPredictor("s", Knowledge())
        self.predictor.observe(ToolsListed(TOOLS, frozenset({"get"})))
        for customer in range(6):
            self.predictor.observe(UserPrompt(0, f"Customer {customer}"))
            for order in self.listed(customer):
                self.call("get", {"id": order}, "sent")

    def call(self, tool, arguments, result):
        call = Call("s", tool, arguments)
        self.predictor.observe(CallStarted(0, 1, call, writes=False))
        self.predictor.observe(CallEnded(0, 1, call, text(result)))
        self.predictor.predict()

    def listed(self, customer):
        orders = [f"ORD-{customer}{number}77" for number in range(3)]
        self.call("list", {}, json.dumps({"ids": orders}))
        return orders

    def sources(self):
        return {guess.call.arguments.get("id"): guess.source for guess in self.predictor.predict()}


def test_a_value_from_before_the_prompt_has_no_source_until_the_agent_goes_back_to_its_list():
    agent = Support()
    first, second, _ = agent.listed(9)
    assert agent.sources()[first] == "list"
    agent.predictor.observe(UserPrompt(0, "Another customer"))
    assert agent.sources()[first] is None
    agent.call("get", {"id": first}, "sent")
    assert agent.sources()[second] == "list"
    agent.predictor.observe(UserPrompt(0, f"And {second}?"))
    assert agent.sources()[second] == PROMPT


@pytest.mark.parametrize("beside_structured", [False, True])
def test_doctor_and_explain_say_that_structured_replies_get_none(server, tmp_path, beside_structured):
    server.offer([tool | {"outputSchema": {"type": "object"}} for tool in TOOLS])
    settings = SETTINGS | {"attach": True, "attachments": {"beside_structured": beside_structured}}
    settings |= {"command": server.command[0], "args": server.command[1:]}
    (config := tmp_path / "config.yaml").write_text(json.dumps({"servers": {"s": settings}}))
    explained = as_json(tmp_path, "explain", "get", "{}", "--name", "s", "--config", config)
    findings = as_json(tmp_path, "doctor", "--client", "cursor", "--config", config)["findings"]
    for said in explained["no_attachments"] or "", json.dumps(findings):
        assert ("beside_structured: true" in said) != beside_structured
