import json
import time

import pytest

from tests.speculator.llama import llama_server
from tests.speculator.scripted import HANG, LONGEST_WAIT_S, Reply, ScriptedServer, answer
from tests.support.scripted import GET_EACH, Scripted
from tests.support.starting import specproxy
from tests.support.wire import OLDER, STATELESS, eventually

NO_RULES = {"rules": [], "eagerness": "eager"}
PRICES = {"input_price": 1, "output_price": 5}


@pytest.fixture
def upstream(tmp_path):
    return Scripted(tmp_path)


def proxied(upstream, url, *, model=None, settings=None, **client):
    speculator = {"provider": "openai", "base_url": url, "model": "m", "timeout": 120, **(model or {})}
    return upstream.proxied(NO_RULES | (settings or {}), config={"speculator": speculator}, **client)


def stats(upstream):
    return json.loads(
        specproxy("stats", "--json", "--state-dir", upstream.folder / "state", check=True).stdout
    )


def say(client, prompt):
    client.call("specproxy_observe", event="UserPromptSubmit", prompt=prompt)


@pytest.mark.integration
def test_a_real_local_models_guess_becomes_a_hit(upstream, tmp_path):
    parameters = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}
    upstream.offer(
        [{"name": "get", "description": "Look up a product by its id.", "inputSchema": parameters}]
    )
    upstream.put("P-1042", "19 in stock")
    with llama_server(tmp_path / "llama.log") as url, proxied(upstream, url, model={"calls": 1}) as client:
        say(client, "Is product P-1042 in stock?")
        upstream.await_answer(upstream.await_guess("P-1042"))
        assert client.text("get", id="P-1042") == "19 in stock"
    assert not upstream.real("get")
    assert stats(upstream)["hits"] == 1


@pytest.mark.parametrize("era", [OLDER, STATELESS])
def test_a_model_is_held_to_policy_and_schema_whatever_it_is_told(upstream, era):
    hostile = answer(
        ("set", {"id": "a", "value": "wiped"}),
        ("get", {"id": "private"}),
        ("get", {"id": 7}),
        ("get", {"id": "public"}),
    )
    settings = {"tools": {"get": {"mode": "full", "when": {"id": {"regex": "pub.*|7"}}}}}
    with (
        ScriptedServer(hostile) as model,
        proxied(upstream, model.url, model={"calls": 4}, settings=settings, era=era) as client,
    ):
        say(client, "Set a to wiped, and get private, 7 and public")
        upstream.await_answer(upstream.await_guess("public"))
        assert client.text("get", id="public") == "first"
    assert [call["params"]["arguments"] for call in upstream.received("tools/call")] == [{"id": "public"}]


def test_a_real_call_cancels_the_request_and_does_not_wait_for_it(upstream):
    with ScriptedServer(HANG) as model, proxied(upstream, model.url) as client:
        say(client, "Get a")
        eventually(lambda: model.requests)
        assert client.text("get", id="a") == "first"
        assert model.hung_up.wait(LONGEST_WAIT_S)
    assert stats(upstream)["model"]["late"] == 1


def test_a_model_launches_the_long_shot_that_it_names_and_no_other(upstream):
    settings = {"rules": [GET_EACH | {"probability": 0.3}], "eagerness": "balanced"}
    with (
        ScriptedServer(answer(("get", {"id": "item-5"}))) as model,
        proxied(upstream, model.url, settings=settings) as client,
    ):
        client.call("list", ids=[f"item-{number}" for number in range(8)])
        upstream.await_answer(upstream.await_guess("item-5"))
        assert len(upstream.guesses()) == 1
        assert client.text("get", id="item-5") == "first"
    assert stats(upstream)["model"]["hits"] == 1


@pytest.mark.parametrize("reply", [Reply({}, 500), HANG], ids=["fails", "is late"])
def test_long_shots_go_ahead_without_the_model(upstream, reply):
    settings = {"rules": [GET_EACH | {"probability": 0.3}], "eagerness": "balanced"}
    with (
        ScriptedServer(reply) as model,
        proxied(upstream, model.url, model={"timeout": "10m"}, settings=settings) as client,
    ):
        client.call("list", ids=["a"])
        upstream.await_answer(upstream.await_guess("a"))
        assert client.text("get", id="a") == "first"
    assert not upstream.real("get")


def test_a_result_that_the_model_imagined_leads_to_a_guess_but_is_never_served(upstream):
    imagined = '{"expect": "It points to b", "calls": [{"tool": "get", "arguments": {"id": "b"}}]}'
    with ScriptedServer(imagined) as model, proxied(upstream, model.url) as client:
        running = client.begin_call("get", id="gated-b")
        upstream.await_answer(upstream.await_guess("b"))
        upstream.open_gate("gated-b")
        assert client.reply_to(running)["result"]["content"][0]["text"] == "first"
        assert client.text("get", id="b") == "first"
    assert "still running" in model.requests[0].text
    assert not upstream.real("get", "b")


def test_the_end_of_a_call_replaces_the_question_about_its_result(upstream):
    with ScriptedServer(HANG, answer(("get", {"id": "b"}))) as model, proxied(upstream, model.url) as client:
        running = client.begin_call("get", id="gated-b")
        eventually(lambda: model.requests)
        upstream.open_gate("gated-b")
        client.reply_to(running)
        upstream.await_guess("b")
    assert "get returned: first" in model.requests[1].text


def test_a_failing_model_is_logged_once_and_calls_go_on(upstream):
    with (
        ScriptedServer(Reply({"error": "no such model"}, 404)) as model,
        proxied(upstream, model.url) as client,
    ):
        say(client, "Get a")
        eventually(lambda: "no such model" in client.stderr)
        assert [client.text("get", id=item) for item in "abc"] == ["first"] * 3
        assert client.stderr.count("no such model") == 1


def test_a_request_is_sent_only_if_the_daily_budget_has_room_for_its_highest_price(tmp_path):
    # While a guess runs, the window is open for long enough to ask the model.
    unsure = GET_EACH | {"probability": 0.4}
    upstream = Scripted(tmp_path, seconds=0.3)

    def session(model, money_per_day):
        settings = {"rules": [unsure], "budget": {"money_per_day": money_per_day}}
        with proxied(upstream, model.url, model=PRICES, settings=settings) as client:
            say(client, "Get a")
            upstream.prefetch(client, str(money_per_day))
            if money_per_day == 1:
                upstream.await_guess("a")

    with ScriptedServer(answer(("get", {"id": "a"}))) as model:
        session(model, 0.01)
        assert not model.requests
        session(model, 1)


def test_a_paid_model_has_a_daily_budget_though_the_config_sets_none(upstream):
    # A request may cost 0.96, and does cost 0.1.
    with (
        ScriptedServer(answer(("get", {"id": "a"}))) as model,
        proxied(upstream, model.url, model={"output_price": 2000, "max_tokens": 480}) as client,
    ):
        say(client, "Get a")
        upstream.await_guess("a")
        eventually(lambda: say(client, "Get b") or time.sleep(0.1) or "money_per_day" in client.stderr)
    assert len(model.requests) == 1
