import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from mcp_specproxy.predict.patterns import knowledge as knowledge_module
from mcp_specproxy.predict.patterns import storage as patterns
from mcp_specproxy.predict.patterns.predictor import PatternPredictor
from mcp_specproxy.predict.patterns.storage import PatternStore, open_patterns
from tests.prediction.agent import A_HANDFUL, SERVER, Agent, taught, tool
from tests.support.databases import *  # noqa: F403

TOOLS = [tool("alpha", "q"), tool("beta", "x"), tool("login", "password"), tool("send", "body", reads=False)]


def habit(agent):
    agent.call("alpha", {"k": (one := agent.id())}, q="usual-query")
    agent.call("beta", x=one)


def session(database, act=habit, scope="", seed=0, share=False, keeps_values=True):
    predictor = open_patterns(database, scope, SERVER, share=share, keeps_values=keeps_values)
    agent = Agent(TOOLS, seed=seed, predictor=predictor)
    act(agent)
    agent.predictor.finish()
    agent.predictor.save()
    return agent.foreseen


def stored(database, scope=""):
    return json.dumps(list(PatternStore(database, scope, SERVER).tables().items()))


def test_patterns_last_across_sessions_within_their_scope(database):
    for seed in range(A_HANDFUL):
        session(database, scope="ours", seed=seed)
    assert session(database, scope="ours", seed=99) == [True, True]
    assert session(database, scope="theirs", seed=99) == [False, False]


def test_scopes_that_share_get_each_others_patterns_but_no_values(database):
    for seed in range(A_HANDFUL):
        session(database, scope="ours", seed=seed, share=True)
    assert session(database, scope="theirs", seed=99, share=True) == [False, True]
    assert "usual-query" in stored(database, "ours")
    assert "usual-query" not in stored(database, "theirs") + stored(database, patterns.COMMON_SCOPE)
    assert "#" not in stored(database, patterns.COMMON_SCOPE)


def test_a_literal_is_stored_only_once_a_second_session_uses_it(database):
    session(database, lambda agent: [habit(agent), habit(agent)])
    assert "usual-query" not in stored(database)
    session(database)
    assert "usual-query" in stored(database)


def test_by_default_only_a_value_that_tells_nothing_of_anyone_is_stored_as_text(database):
    personal = ["ann@example.com", "078-05-1120", "Ann Lee", "5551234", "diabetes", "山田", "1984"]

    def act(agent):
        agent.call("alpha", {"k": (one := agent.id())}, q="main")
        agent.call("beta", x=f"select * from {one} limit 5")
        for value in personal:
            agent.call("alpha", {"k": (one := agent.id())}, q=value)
            agent.call("beta", x=f"{one} of {value}")

    for seed in range(A_HANDFUL):
        foreseen = session(database, act, seed=seed, keeps_values=False)
    literals = PatternStore(database, "", SERVER).load().literals
    texts = {literal.text for table in literals.values() for literal in table.values()}
    assert texts == {None, "main", "select * from … limit 5"}
    assert foreseen[0]


def test_results_prompts_writes_and_secrets_are_never_stored(database):
    def act(agent):
        agent.prompt(f"canary wants canary-{(one := agent.id())} opened, in Canary Wharf")
        records = {"canaryone": {"k": one}, "canarytwo": {"k": "canary"}, "canarysix": {"k": "canary"}}
        agent.call("alpha", {"state": "canary", "rows": records}, q="https://me:canary@example.com/")
        agent.call("beta", f"canary: {one}\ncanary,bird\n{one},1", x=one)
        agent.call("beta", x=one)
        agent.call("beta", x="ghp_canary0123456789")
        agent.call("login", password="canary")
        agent.call("send", body="canary")

    for seed in range(3):
        session(database, act, seed=seed)
    assert "result *.k" in stored(database)
    assert "canary" not in stored(database).lower()


def test_proxies_that_save_at_once_lose_no_counts_and_do_not_overshoot(database):
    store = PatternStore(database, "", SERVER)
    agents = [
        Agent(TOOLS, seed=n, predictor=PatternPredictor(SERVER, store.load(), store.save)) for n in range(8)
    ]
    for agent in agents:
        habit(agent)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda agent: agent.predictor.save(), agents))
    merged, alone = store.load(), taught(TOOLS, habit, sessions=1)
    assert merged.counted("after alpha") == {"beta": 8}
    weight, single = (k.weights.tables["tool beta"]["after alpha"] for k in (merged, alone))
    assert weight[0] == pytest.approx(single[0], abs=0.05)
    assert weight[1] == pytest.approx(8 * single[1], rel=0.2)


def test_scores_follow_what_is_learned_here_and_what_comes_from_the_store():
    knowledge, tables = knowledge_module.Knowledge(), [("value", 1.0), ("value x", 1.0)]

    def score():
        return knowledge.weights.scorer(tables).score(["new feature"])

    assert score() == 0
    knowledge.weights.learn_outcome([("value", 1.0), ("value y", 1.0)], {"new feature": 1}, True)
    assert (general := score()) > 0
    knowledge.adopt({("weights", "value x"): {"new feature": [2, 1]}})
    assert score() == pytest.approx(general + 2)


def test_a_name_that_no_database_takes_does_not_stop_the_saving(database):
    session(
        database,
        lambda agent: [agent.call("a\0\ud800"), agent.call("beta", x="1", **{"\0": 1}), habit(agent)],
    )
    assert PatternStore(database, "", SERVER).load().counted("after alpha") == {"beta": 1}


def test_knowledge_has_a_bounded_size_in_memory_and_in_the_store(database, monkeypatch):
    monkeypatch.setattr(patterns, "MAX_ROWS", 600)
    monkeypatch.setattr(knowledge_module, "MAX_ROWS", 600)
    store = PatternStore(database, "", SERVER)
    agent = Agent(TOOLS, predictor=PatternPredictor(SERVER, knowledge := store.load(), store.save))
    for _ in range(40):
        agent.call(agent.word(), {agent.word(): (one := agent.id())}, server="other")
        agent.call("beta", x=one)
    assert sum(map(len, knowledge.weights.tables.values())) <= 600
    agent.predictor.save()
    assert 300 < sum(map(len, store.tables().values())) <= 600
