"""Each habit is shown a handful of times, and must then be foreseen on values that never came before."""

import json

import pytest

from mcp_specproxy.context import ClientAction
from tests.prediction.agent import after_practice, tool

NUMBER = {"type": "integer"}
# No name here says what belongs where, so only learning can find out.
OPAQUE = [tool("alpha"), tool("beta", "x"), tool("change", "x", reads=False)]

FORMATS = {
    "structured content": lambda ids: {"content": [], "structuredContent": {"rows": [{"k": i} for i in ids]}},
    "JSON": lambda ids: {"rows": [{"k": i, "size": 3} for i in ids]},
    "JSON after a sentence": lambda ids: f"Found these:\n{json.dumps([{'k': i} for i in ids])}",
    "JSON inside a string": lambda ids: {"body": json.dumps({"rows": [{"k": i} for i in ids]})},
    "JSON that is cut off": lambda ids: json.dumps([{"k": i} for i in ids] + ["x" * 400_000]),
    "JSON lines": lambda ids: "\n".join(json.dumps({"k": i}) for i in ids),
    "the keys of an object": lambda ids: {i: {"size": 3} for i in ids},
    "a Python literal": lambda ids: (
        "[" + ", ".join(f"{{'k': '{i}', 'n': Decimal('1.5'), 'e': None}}" for i in ids) + "]"
    ),
    "Python tuples": lambda ids: str([(i, True) for i in ids]),
    "a Markdown list": lambda ids: "# Found\n" + "\n".join(f"- **Thing** (`{i}`), as new" for i in ids),
    "a Markdown table": lambda ids: "| Size | Code |\n|---|---|\n" + "\n".join(f"| 3 | {i} |" for i in ids),
    "CSV": lambda ids: "size,code\r\n" + "\r\n".join(f"3,{i}" for i in ids),
    "labelled lines": lambda ids: "\n\n".join(f"Title: a thing\nCode: {i}" for i in ids),
    "plain lines": lambda ids: "\n".join(ids),
    "an embedded resource": lambda ids: {"content": [{"type": "resource", "resource": {"text": ids[0]}}]},
}


@pytest.mark.parametrize("written", FORMATS.values(), ids=list(FORMATS))
def test_a_value_is_taken_from_a_result_in(written):
    def habit(agent):
        agent.call("alpha", written(ids := agent.ids(4)))
        agent.call("beta", x=ids[0])

    assert after_practice(OPAQUE, habit).foreseen == [True, True]


def test_siblings_are_walked_in_turn_with_little_waste():
    def habit(agent):
        agent.call("alpha", ids := agent.ids(25))
        for one in ids:
            agent.call("beta", x=one)

    agent = after_practice(OPAQUE, habit, sessions=2)
    assert all(agent.foreseen)
    assert agent.launched <= len(agent.foreseen) + 3


def test_a_sibling_field_tells_which_record_is_wanted():
    def habit(agent):
        rows = [{"k": one, "state": "closed"} for one in agent.ids(10)]
        (wanted := agent.random.choice(rows))["state"] = "open"
        agent.call("alpha", rows)
        agent.call("beta", x=wanted["k"])

    agent = after_practice(OPAQUE, habit, sessions=12)
    assert agent.foreseen[-1]
    assert agent.launched <= 4


def test_the_record_that_the_user_named_is_chosen_from_a_long_list():
    def habit(agent):
        rows = [{"id": one, "title": f"{agent.word()} {agent.word()}"} for one in agent.ids(60)]
        wanted = rows[agent.random.randrange(20, 59)]
        agent.prompt(f"Please open {wanted['title']} for me.")
        agent.call("alpha", rows)
        agent.call("beta", x=wanted["id"])

    agent = after_practice(OPAQUE, habit)
    assert agent.foreseen[-1]
    assert agent.launched <= 5


def test_values_are_taken_from_a_prompt():
    def habit(agent):
        first, last, zip_code = (
            agent.word().title(),
            agent.word().title(),
            str(agent.random.randrange(10**4, 10**5)),
        )
        agent.prompt(f"Hello! I bought 2 lamps. My name is {first} {last}, and my zip code is {zip_code}.")
        agent.call("find", given=first, family=last, zip=zip_code)

    assert after_practice([tool("find", "given", "family", "zip")], habit).foreseen == [True]


def test_a_date_in_words_becomes_the_date_that_the_tool_takes():
    def habit(agent):
        agent.call("alpha", {"created": "2031-01-15"})
        agent.prompt(f"What about May {(day := agent.random.randrange(10, 21))}th?")
        agent.call("beta", x=f"2031-05-{day}")

    assert after_practice(OPAQUE, habit).foreseen[-1]


def test_several_arguments_come_from_one_record():
    def habit(agent):
        rows = [{"a": agent.id(), "b": agent.id()} for _ in range(4)]
        agent.call("alpha", rows)
        for row in agent.random.sample(rows, 4):
            agent.call("pair", x=row["a"], y=row["b"])

    agent = after_practice([tool("alpha"), tool("pair", "x", "y")], habit)
    assert all(agent.foreseen)
    assert agent.launched <= 7


def test_an_argument_stays_the_same_through_a_session_and_a_constant_across_sessions():
    def habit(agent):
        agent.call("open", ids := agent.ids(3), project=(project := agent.word()))
        agent.call("read", project=project, x=ids[0], limit=50)

    tools = [tool("open", "project"), tool("read", "project", "x", limit=NUMBER)]
    assert after_practice(tools, habit).foreseen == [False, True]


def test_a_directory_and_a_name_make_a_path():
    def habit(agent):
        folder, names = f"/srv/{agent.word()}", [f"{agent.word()} copy.txt" for _ in range(3)]
        agent.call(
            "ls", f"[DIR] {agent.word()}\n" + "\n".join(f"[FILE] {name}" for name in names), path=folder
        )
        agent.call("cat", path=f"{folder}/{names[0]}")

    assert after_practice([tool("ls", "path"), tool("cat", "path")], habit).foreseen[-1]


@pytest.mark.parametrize(
    ("schema", "around"),
    [
        ({"type": "string"}, lambda ids: f"SELECT * FROM {ids[0]} LIMIT 5"),
        (
            {"type": "object", "description": "A parent, and how deep"},
            lambda ids: {"parent": {"id": ids[0]}, "deep": True},
        ),
        ({"type": "array"}, lambda ids: ids[:1]),
    ],
    ids=["text", "object", "list of one"],
)
def test_a_value_is_put_into_a_template(schema, around):
    def habit(agent):
        ids = agent.ids(3)
        agent.call("alpha", [{"k": one} for one in ids])
        agent.call("beta", x=around(ids))

    assert after_practice([tool("alpha"), tool("beta", "x", x=schema)], habit).foreseen[-1]


def test_the_next_page_is_foreseen_by_its_cursor():
    def habit(agent):
        query = agent.word()
        position = {}
        for page in range(1, 5):
            answer = {"rows": list(range(20)), "more": page < 4, "after": agent.id()}
            agent.call("search", answer, q=query, **position)
            position = {"cursor": answer["after"]}

    tools = [tool("search", "q", cursor={"type": "string"})]
    assert after_practice(tools, habit).foreseen == [False, True, True, True]


def test_what_was_written_is_read_back():
    def habit(agent):
        agent.call("change", x=(one := agent.id()))
        agent.call("beta", x=one)

    assert after_practice(OPAQUE, habit).foreseen == [True]


def test_a_result_on_another_server_feeds_this_one():
    def habit(agent):
        agent.call("find", ids := agent.ids(3), server="other")
        agent.call("beta", x=ids[0])

    assert after_practice(OPAQUE, habit).foreseen == [True]


def test_the_clients_own_action_feeds_a_call():
    def habit(agent):
        path = f"src/{agent.word()}.py"
        agent.see(ClientAction(0, "PostToolUse", "Edit", {"file_path": path}, "ok", True))
        agent.call("beta", x=path)

    assert after_practice(OPAQUE, habit).foreseen == [True]


def test_a_tool_without_a_schema_gets_arguments_of_the_type_that_the_client_sends():
    def habit(agent):
        agent.call("alpha", [{"k": (number := agent.random.randrange(10**6))}])
        agent.call("beta", x=number)

    assert after_practice([tool("alpha"), tool("beta") | {"inputSchema": {}}], habit).foreseen[-1]
