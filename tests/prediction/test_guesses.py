import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcp_specproxy.calls import Branch, Call
from mcp_specproxy.context import CallEnded, SpeculationEnded
from mcp_specproxy.predict.patterns import history
from mcp_specproxy.predict.patterns.knowledge import Knowledge
from tests.prediction.agent import SERVER, Agent, after_practice, result, taught, tool

SHOP = [tool("list_orders"), tool("get_order", "order_id"), tool("get_weather", "city")]
CHAIN = [tool("alpha", "q"), tool("beta", "x"), tool("gamma", "y")]


def calls(guesses):
    return [(guess.call.tool, guess.call.arguments) for guess in guesses]


@pytest.mark.parametrize(
    "listing",
    [
        [{"order_id": "a1", "total": 5}, {"order_id": "b2", "total": 6}],
        {"orders": [{"id": "a1"}, {"id": "b2"}]},
    ],
)
def test_names_alone_earn_a_guess_in_the_first_session(listing):
    agent = Agent(SHOP)
    agent.call("list_orders", listing)
    assert calls(agent.guesses())[0] == ("get_order", {"order_id": "a1"})
    assert {guess.call.tool for guess in agent.guesses()} == {"get_order"}


@pytest.mark.parametrize(
    "written",
    ["1. One\n   URL: {}\n   Summary: first\n\n2. Two\n   URL: {}", "See [one]({}) and [two]({}).", "{}\n{}"],
)
def test_a_url_beside_a_fetch_tool_earns_a_guess_in_the_first_session(written):
    urls = ["https://example.com/one?a=1", "https://example.org/two"]
    agent = Agent([tool("fetch", "url", max_length={"type": "integer", "default": 5000})])
    agent.call("search", written.format(*urls), server="other", query="anything")
    assert calls(agent.guesses())[0] == ("fetch", {"url": urls[0]})


def test_an_id_that_the_user_gives_earns_a_guess_in_the_first_session():
    agent = Agent(SHOP)
    agent.prompt("Where is my order A-1234?")
    assert ("get_order", {"order_id": "A-1234"}) in calls(agent.guesses())


def test_the_right_tool_is_found_among_five_hundred():
    names = Agent([])
    things = [names.word() for _ in range(250)]
    tools = [t for thing in things for t in (tool(f"list_{thing}"), tool(f"get_{thing}", f"{thing}_id"))]
    knowledge, foreseen, launched = Knowledge(), [], 0
    for seed, thing in enumerate(things[:30]):
        agent = Agent(tools, knowledge, seed)
        ids = agent.ids(3)
        agent.call(f"list_{thing}", [{f"{thing}_id": one} for one in ids])
        agent.call(f"get_{thing}", **{f"{thing}_id": ids[0]})
        agent.predictor.finish()
        foreseen.append(agent.foreseen[1])
        launched += agent.launched
    assert all(foreseen)
    assert launched <= len(ids) * len(foreseen)


def test_almost_nothing_is_launched_where_nothing_is_predictable():
    knowledge, launched = Knowledge(), 0
    for seed in range(10):
        agent = Agent(SHOP[1:], knowledge, seed)
        for _ in range(20):
            name, parameter = agent.random.choice([("get_order", "order_id"), ("get_weather", "city")])
            agent.call(name, [{"order_id": one} for one in agent.ids(5)], **{parameter: agent.id()})
        agent.predictor.finish()
        launched += agent.launched
    assert launched <= 10


@pytest.mark.parametrize("chance", [0.2, 0.5, 0.9])
def test_a_probability_is_about_the_share_that_comes_true(chance):
    said, came = [], []

    def habit(agent):
        agent.call("alpha", [one := agent.id()], q=agent.word())
        said.append(sum(g.probability for g in agent.predictor.predict() if g.call.arguments == {"x": one}))
        came.append(agent.random.random() < chance)
        if came[-1]:
            agent.call("beta", x=one)

    taught(CHAIN, habit, sessions=120)
    assert sum(said[20:]) / 100 == pytest.approx(sum(came[20:]) / 100, abs=0.08)


def test_a_read_that_was_just_made_is_not_guessed_again():
    def habit(agent):
        agent.call("alpha", [one := agent.id()], q=agent.word())
        agent.call("beta", x=one)

    assert after_practice(CHAIN, habit).guesses() == []


def test_a_habit_that_has_stopped_is_forgotten():
    def taking(key):
        def habit(agent):
            agent.call("alpha", row := {"old": agent.id(), "new": agent.id()}, q=agent.word())
            agent.call("beta", x=row[key])

        return habit

    knowledge = taught(CHAIN, taking("new"), 25, taught(CHAIN, taking("old"), 100))
    agent = Agent(CHAIN, knowledge)
    agent.call("alpha", {"old": "abc1234", "new": "def5678"}, q="word")
    assert calls(agent.guesses()) == [("beta", {"x": "def5678"})]


def test_a_speculated_result_leads_to_a_deeper_guess():
    def habit(agent):
        agent.call("alpha", [one := agent.id()], q=agent.word())
        agent.call("beta", {"k": (two := agent.id())}, x=one)
        agent.call("gamma", y=two)

    agent = Agent(CHAIN, taught(CHAIN, habit, 10))
    agent.call("alpha", ["abc1234"], q="word")
    [first] = agent.guesses()
    agent.see(SpeculationEnded(0, first, result({"k": "def5678"})))
    assert calls(agent.guesses()) == [("beta", {"x": "abc1234"}), ("gamma", {"y": "def5678"})]
    deeper = agent.guesses()[1]
    assert deeper.depth == 1
    assert deeper.probability < first.probability
    agent.prompt("Never mind.")
    assert all(guess.call.arguments != {"y": "def5678"} for guess in agent.predictor.predict())


def test_a_call_in_flight_has_a_follow_up_for_each_way_it_may_end():
    def habit(agent):
        failed = agent.random.random() < 0.5
        agent.call("alpha", failed=failed, q=(one := agent.id()))
        agent.call("gamma", y=one) if failed else agent.call("beta", x=one)

    agent = Agent(CHAIN, taught(CHAIN, habit, 40))
    started = agent.start("alpha", q="abc1234")
    assert {guess.branch: guess.call for guess in agent.guesses()} == {
        Branch(started.call_id, True): Call(SERVER, "beta", {"x": "abc1234"}),
        Branch(started.call_id, False): Call(SERVER, "gamma", {"y": "abc1234"}),
    }
    agent.see(CallEnded(3, started.call_id, started.call, result("no", failed=True)))
    assert calls(agent.guesses()) == [("gamma", {"y": "abc1234"})]


def test_nothing_is_guessed_while_a_write_is_in_flight():
    agent = Agent([*SHOP, tool("cancel", reads=False)])
    agent.call("list_orders", [{"order_id": "a1"}])
    agent.start("cancel")
    assert agent.predictor.predict() == []


@pytest.mark.parametrize(
    ("schema", "fitting"),
    [
        ({"type": "integer"}, [7, 12]),
        ({"type": "integer", "minimum": 10}, [12]),
        ({"type": "string", "pattern": "^a"}, ["a1"]),
        ({"enum": ["a1", 12]}, ["a1", 12]),
    ],
)
def test_only_arguments_that_fit_the_schema_are_guessed(schema, fitting):
    agent = Agent([SHOP[0], tool("get_order", "order_id", order_id=schema)])
    agent.call("list_orders", [{"order_id": value} for value in ("a1", 7, 12)])
    guessed = [g.call.arguments["order_id"] for g in agent.predictor.predict() if g.call.arguments]
    assert sorted(guessed, key=str) == sorted(fitting, key=str)


def test_a_long_session_with_large_results_holds_a_bounded_history():
    session = history.History()
    for number in range(1100):
        begun = session.begin("tool", {"a": f"a{number}", "b": f"b{number}"}, f"key {number}", False)
        session.end(
            begun, result("x" * 10**7 if number < 8 else {f"field{chr(97 + number % 26)}": number}), False
        )
    columns = [column for kept in session.columns.values() for column in kept]
    assert len(session.uses) == history.MAX_REMEMBERED
    assert min(column.clock for column in columns) > 1000


SCRAPS = st.text("ab1 \n{}[]()'\",:|/.\\-#\0²\ud800", max_size=25) | st.sampled_from(
    ["9999-12-31", "May 39", "9" * 5000]
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | SCRAPS,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["id", "name", "type", "text", "path", "url", "enum", ""]), inner, max_size=3
        )
    ),
    max_leaves=8,
)


@settings(max_examples=60)
@given(JSON, st.lists(st.tuples(SCRAPS, JSON, JSON), max_size=3))
def test_no_schema_prompt_argument_or_result_breaks_it(schema, steps):
    agent = Agent([tool("alpha", "path", path=schema), tool("beta") | {"inputSchema": schema}])
    for text, argument, answer in steps:
        agent.prompt(text)
        agent.call("alpha", {"content": answer, "structuredContent": answer}, path=argument)
        agent.call("beta", text, id=argument, url=text)
    assert all(0 < guess.probability <= 1 for guess in agent.predictor.predict())
