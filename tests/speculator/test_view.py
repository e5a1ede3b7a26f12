import json

import pytest
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st

from mcp_specproxy.context import ClientAction, ToolsListed
from mcp_specproxy.predict.model.digest import byte_size, digest
from mcp_specproxy.redaction import Redactor
from tests.speculator.scripted import answer
from tests.speculator.session import ITEM, SEARCH, scripted_session, tool

pytestmark = pytest.mark.anyio

SECRET = "Zx81" + "q7Lm" * 6
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(st.characters(), max_size=200),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
)


@pytest.mark.parametrize(
    "text",
    [
        f"use ghp_{SECRET} now",
        f"sk-ant-api03-{SECRET}",
        f"Authorization: Bearer {SECRET}",
        f"Authorization: Basic {SECRET}",
        f"postgres://admin:{SECRET}@db/shop",
        f"redis://:a@{SECRET}@cache",
        f"DB_PASSWORD={SECRET}\r\nPORT=1",
        f"AWS_SECRET_ACCESS_KEY = {SECRET}",
        f"{{'apiKey': 'two words {SECRET}'}}",
        f"https://files.example/a?x=1&X-Amz-Signature={SECRET}&y=2",
        f"-----BEGIN RSA PRIVATE KEY-----\n{SECRET}\n",
        f"eyJhbGciOiJIUzI1NiJ9.{SECRET}.c2ln",
        json.dumps({"user": {"access_token": [SECRET]}}),
        json.dumps({"file": json.dumps({"client_secret": SECRET})}),
    ],
)
def test_secrets_are_redacted(text):
    assert SECRET not in digest(text, 2000, Redactor())


@pytest.mark.parametrize(
    "text",
    [
        '{"next_page_token":"abc123","max_tokens":5}',
        "https://shop.example:8080/a?q=lamp",
        "sha 9d625daa969e94",
    ],
)
def test_what_a_next_call_needs_is_not_redacted(text):
    assert digest(text, 2000, Redactor()) == text


def test_a_secret_that_straddles_the_cut_is_redacted():
    assert "Zx81" not in digest("a " * 40 + f"ghp_{SECRET}", 100, Redactor())


@examples(max_examples=60)
@given(JSON, st.integers(80, 400))
def test_a_digest_keeps_to_its_size(value, limit):
    assert byte_size(digest(value, limit, Redactor())) <= limit


def test_a_long_listing_loses_its_boilerplate_before_its_last_id():
    boilerplate = {"object": "page", "archived": False, "icon": None, "owner": {"login": "someone"}}
    pages = [{"id": f"p-{n}", **boilerplate, "edited": f"2025-01-01T00:00:{n:02}Z"} for n in range(40)]
    assert "p-39" in digest(json.dumps(pages), 800, Redactor())


async def test_secrets_of_the_environment_and_of_the_users_patterns_stay_on_the_machine(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "correct-horse-battery")
    async with scripted_session(answer(), redact=r"\d{3}-\d\d-\d{4}") as (session, server):
        session.prompt("I am 078-05-1120")
        session.call("search", {"query": "correct-horse-battery"}, returns={"who": "078-05-1120"})
        await session.guesses()
    assert "horse" not in server.requests[0].text
    assert "1120" not in server.requests[0].text


@pytest.mark.parametrize(
    ("options", "shown"),
    [
        ({}, {"PROMPT", "RESULT"}),
        ({"share": []}, set()),
        ({"share": ["other_servers", "client_actions"]}, {"OTHER_CALL", "COMMAND"}),
        ({"share": ["Results", "other-servers"]}, {"RESULT", "OTHER_CALL", "OTHER_ANSWER"}),
    ],
)
async def test_only_what_is_shared_is_sent(options, shown):
    async with scripted_session(answer(), **options) as (session, server):
        session.prompt("PROMPT")
        session.call(*SEARCH, returns="RESULT")
        session.call("read", {"path": "OTHER_CALL"}, returns="OTHER_ANSWER", server="files")
        session.model.observe(ClientAction(0, "PostToolUse", "Bash", "COMMAND", "PRINTED", writes=False))
        await session.guesses()
    words = ["PROMPT", "RESULT", "OTHER_CALL", "OTHER_ANSWER", "COMMAND", "PRINTED"]
    assert {word for word in words if word in server.requests[0].text} == shown


async def test_the_view_is_bounded_keeps_the_prompt_and_mostly_extends_the_last_request():
    async with scripted_session(answer(), view_size=6000) as (session, server):
        for n in range(40):
            session.call("get_item", {"item_id": f"i-{n}"}, returns=f"item {n} " + "é" * 100)
            await session.guesses()
    views = ["".join(m["content"] for m in r.body["messages"][1:]) for r in server.requests]
    assert max(map(byte_size, views)) < 6000
    assert all("red lamp" in view and f"item {n} " in view for n, view in enumerate(views))
    extended = [views[n + 1].startswith(views[n].removesuffix("\nNext calls?")) for n in range(39)]
    assert extended.count(False) <= 4


async def test_a_long_stretch_without_requests_keeps_the_prompt_and_the_latest_results():
    async with scripted_session(answer()) as (session, server):
        for n in range(300):
            session.call(*ITEM, returns=f"result {n}\ud800 " + "x" * 300_000)
        await session.guesses()
    assert "red lamp" in server.requests[0].text
    assert "result 299" in server.requests[0].text


async def test_many_tools_lose_their_parameters_descriptions_before_any_is_left_out():
    wordy = {f"p{n}": {"type": "string", "description": "many words " * 20} for n in range(6)}
    tools = [tool(f"tool_{n}", "id", **wordy) for n in range(80)]
    async with scripted_session(answer()) as (session, server):
        session.model.observe(ToolsListed(tools, frozenset(t["name"] for t in tools)))
        await session.guesses()
    instructions = server.requests[0].body["messages"][0]["content"]
    assert "tool_79" in instructions
    assert "many words" not in instructions


def links(number):
    return {f"link{n}_url": f"https://example.test/items/{number}/{n}" for n in range(12)}


@pytest.mark.parametrize("spelt", [json.dumps, repr, lambda data: json.dumps({"text": json.dumps(data)})])
def test_a_long_list_shows_what_tells_each_record_apart_and_no_urls_or_opaque_ids(spelt):
    records = [
        links(n)
        | {
            "node_id": f"MDQ6VXNlcjg5ODYzNzc{n}",
            "id": f"IT-{n}",
            "has_children": n == 17,
            "properties": {"Name": {"title": [{"text": {"content": f"Item {n}"}}]}},
        }
        for n in range(20)
    ]
    shown = digest(spelt(records), 1500, Redactor(), frozenset({"item", "id"}))
    assert all(f'"IT-{n}"' in shown and f'"Item {n}"' in shown for n in range(20))
    assert shown.count("has_children") == 1
    assert "https" not in shown
    assert "MDQ6" not in shown


def test_urls_are_shown_where_a_tool_takes_one():
    results = [{"url": f"https://example.test/{n}", "content": "many words " * 100} for n in range(8)]
    assert "example.test/7" in digest(json.dumps(results), 3000, Redactor(), frozenset({"url"}))


def test_long_lines_are_cut_before_later_ones_are_lost():
    text = "".join(f"URL: https://example.test/{n}\nContent: {'word ' * 300}\n\n" for n in range(8))
    assert "example.test/7" in digest(text, 3000, Redactor())


@pytest.mark.parametrize("spelt", [json.dumps, repr, lambda data: json.dumps({"text": json.dumps(data)})])
def test_secrets_are_redacted_in_a_result_that_is_abridged(spelt):
    records = [
        {"id": n, "title": f"ghp_{SECRET}", "login": {"password": SECRET}} | links(n) for n in range(5)
    ]
    assert SECRET not in digest(spelt(records), 1500, Redactor(), frozenset({"id", "password"}))
