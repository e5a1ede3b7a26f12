"""What helps on a server that has not been seen, and what must not be guessed there."""

import json

import pytest

from mcp_specproxy.predict.patterns.dispatch import Dispatcher
from mcp_specproxy.predict.patterns.knowledge import Knowledge
from mcp_specproxy.predict.patterns.weights import FITTED
from tests.prediction.agent import Agent, after_practice, taught, tool

OBJECT, NUMBER = {"type": "object"}, {"type": "integer"}


def chance(agent, name, **arguments):
    guesses = agent.predictor.predict()
    return sum(g.probability for g in guesses if (g.call.tool, g.call.arguments) == (name, arguments))


def test_a_description_that_fits_the_prompt_earns_a_guess():
    tools = [
        tool("alpha") | {"description": "Shows the weather forecast for tomorrow."},
        tool("beta") | {"description": "Shows the unpaid invoices of the current customer."},
    ]
    (agent := Agent(tools)).prompt("Which invoices has this customer left unpaid?")
    assert [guess.call.tool for guess in agent.guesses()] == ["beta"]


def test_a_parameters_description_names_the_tool_and_field_that_it_comes_from():
    said = {"type": "string", "description": "The `handle` that find_things returns."}
    for schema, is_guessed in ((said, True), ({"type": "string"}, False)):
        agent = Agent([tool("find_things", "q"), tool("inspect", "target", target=schema)])
        agent.call("find_things", [{"handle": "h71", "owner": "o22"}], q="any")
        assert [g.call.arguments for g in agent.guesses()] == [{"target": "h71"}] * is_guessed


def test_a_tool_whose_output_schema_supplies_another_opens_the_session():
    rows = {"type": "array", "items": {"properties": {"ticket_id": {}}}}
    tools = [tool("inbox") | {"outputSchema": {"properties": {"rows": rows}}}, tool("version")]
    agent = Agent([*tools, tool("show", "ticket_id")])
    assert [guess.call.tool for guess in agent.guesses()] == ["inbox"]


@pytest.mark.parametrize(
    ("definition", "spelt"),
    [
        (tool("call_tool", "name", arguments=OBJECT), lambda name, given: {"name": name, "arguments": given}),
        (tool("run", "action", x={"type": "string"}), lambda name, given: {"action": name, **given}),
    ],
)
def test_the_actions_of_a_dispatching_tool_are_learned_as_tools(definition, spelt):
    def habit(agent):
        agent.call(definition["name"], {"found": (first := agent.id())}, **spelt("find", {"x": agent.word()}))
        agent.call(definition["name"], {"owner": (second := agent.id())}, **spelt("open", {"x": first}))
        agent.call(definition["name"], **spelt("who", {"x": second}))

    agent = after_practice([definition], habit)
    assert agent.foreseen == [False, True, True] and agent.launched <= 3


def test_an_action_that_writes_is_not_guessed_and_a_plain_name_is_no_action():
    assert Dispatcher.of(tool("get_report", "name", params=OBJECT)) is None
    agent = Agent([tool("call_tool", "name", arguments=OBJECT)])
    agent.reads = frozenset()
    for _ in range(10):
        agent.call("call_tool", name="reset", arguments={})
    assert agent.predictor.predict() == []


@pytest.mark.parametrize("copies", [False, True])
def test_a_result_becomes_a_search_query_only_where_the_agent_has_copied_from_it(copies):
    queries = []

    def habit(agent):
        query = agent.word()
        for _ in range(4):
            rows = [{"query": f"{agent.word()} {agent.word()}", "name": agent.word()} for _ in range(3)]
            agent.call("search", rows, query=query)
            guessed = {guess.call.arguments["query"] for guess in agent.predictor.predict()}
            queries.extend(guessed & {text for row in rows for text in row.values()})
            query = rows[0]["query"] if copies else agent.word()

    agent = after_practice([tool("search", "query")], habit)
    assert (agent.foreseen, bool(queries)) == ([False, *[copies] * 3], copies)


def test_an_option_that_the_agent_gives_one_tool_in_this_session_is_guessed_for_another():
    agent = Agent([tool("list_orders", per_page=NUMBER), tool("list_items", "order_id", per_page=NUMBER)])
    agent.call("list_orders", [{"order_id": "a1"}], per_page=77)
    assert (
        chance(agent, "list_items", order_id="a1", per_page=77)
        > chance(agent, "list_items", order_id="a1")
        > 0
    )


def test_a_wide_batch_is_guessed_whole():
    def habit(agent):
        agent.call("list_tables", [{"table": name} for name in names])
        for started in [agent.start("describe", table=name) for name in names]:
            agent.end(started)

    tools, knowledge = [tool("list_tables"), tool("describe", "table")], Knowledge()
    for seed in range(4):
        names = (agent := Agent(tools, knowledge, seed)).ids(10)
        habit(agent)
        agent.predictor.finish()
    assert agent.foreseen[1:] == [True] * 10


def test_a_call_of_a_task_that_comes_again_is_known_whole_and_by_digest_only():
    def habit(agent):
        agent.prompt("Make the weekly report.")
        agent.call("list_orders", [{"order_id": f"w{number}x"} for number in range(9)])
        agent.call("get_order", order_id="w7x")

    tools = [tool("list_orders"), tool("get_order", "order_id")]
    knowledge = taught(tools, habit, sessions=1)
    assert "w7x" not in json.dumps([knowledge.merged_into(table, {}) for table in knowledge.changed()])
    habit(agent := Agent(tools, knowledge))
    assert agent.foreseen == [True, True]


def test_a_firm_habit_is_soon_guessed_with_confidence():
    def habit(agent):
        agent.call("alpha", [one := agent.id()], q=agent.word())
        said.append(chance(agent, "beta", x=one))
        agent.call("beta", x=one)

    said = []
    taught([tool("alpha", "q"), tool("beta", "x")], habit, sessions=15)
    assert said[-1] > 0.8


def test_the_shipped_weights_are_those_of_traits_that_guesses_have():
    agent = Agent([tool("list_orders"), tool("get_order", "order_id")])
    agent.call("list_orders", [{"order_id": "a1"}])
    [best, *_] = agent.predictor._guesses_after(agent.predictor._history)
    assert len(best.traits) > 20 and best.traits.keys() <= FITTED.keys()


PAGED_FETCH = tool("fetch", "url", start_index={"type": "integer", "default": 0})


def test_a_position_is_guessed_only_where_the_last_result_suggests_it():
    agent = Agent([PAGED_FETCH])
    for _ in range(6):
        url = f"https://example.com/{agent.word()}"
        text = "In 1999 there were 428 of them.\nSee https://example.com/other\n"
        agent.call("fetch", text + "Call again with a start_index of 5000.", url=url)
        suggested = [guess.call.arguments for guess in agent.predictor.predict()]
        agent.call("fetch", text, url=url, start_index=5000)
        assert not [guess for guess in agent.predictor.predict() if "start_index" in guess.call.arguments]
    assert [given for given in suggested if "start_index" in given] == [{"url": url, "start_index": 5000}]


def test_the_top_of_a_search_is_the_likeliest_of_many_results():
    urls = [f"https://example.com/{number}-page" for number in range(10)]
    agent = Agent([PAGED_FETCH])
    agent.call("web_search", [{"title": "A page", "url": url} for url in urls], server="other", query="pages")
    top = agent.guesses()[0]
    assert top.call.arguments == {"url": urls[0]}
    assert top.probability > 0.3


def test_a_records_flag_says_whether_the_tool_has_anything_to_get():
    agent = Agent([tool("get_children", "node_id")])
    agent.call("get_children", [{"id": f"n-{n}", "has_children": n == 3} for n in range(6)], node_id="n-root")
    assert [guess.call.arguments for guess in agent.predictor.predict()] == [{"node_id": "n-3"}]


def test_the_word_id_in_a_prompt_is_no_id():
    agent = Agent([tool("get_user", "user_id")])
    agent.prompt("My user ID is ann_lee_42.")
    assert [guess.call.arguments for guess in agent.predictor.predict()] == [{"user_id": "ann_lee_42"}]


def test_a_guess_that_comes_true_only_after_a_prompt_is_not_worth_launching_before_it():
    def habit(agent):
        agent.call("list_orders", [{"order_id": (order := agent.id())}])
        agent.before_the_prompt = agent.guesses()
        agent.prompt("Yes, that one")
        agent.call("get_order", order_id=order)

    agent = after_practice([tool("list_orders"), tool("get_order", "order_id")], habit, sessions=40)
    assert agent.foreseen[1]
    assert not agent.before_the_prompt
