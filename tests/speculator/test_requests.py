import socket
import ssl
import time
from email.utils import formatdate

import anyio
import pytest
from pydantic import ValidationError

from mcp_specproxy.context import ToolsListed
from tests.remote.network import certificate, set_network
from tests.speculator.scripted import HANG, Reply, ScriptedServer, answer
from tests.speculator.session import ITEM, SEARCH, scripted_session, session_of, settings, tool

pytestmark = pytest.mark.anyio

PRICES = {"input_price": 1, "cached_input_price": 0.1, "output_price": 5}


@pytest.fixture
def dead_url():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound.getsockname()[1]}/v1"


@pytest.mark.parametrize(
    ("provider", "millionths"), [("openai", 400 + 60 + 250), ("anthropic", 100 + 375 + 60 + 250)]
)
async def test_tokens_and_money_are_counted(provider, millionths):
    async with scripted_session(answer(SEARCH), provider=provider, **PRICES) as (session, _):
        prediction = await session.model.predict(1)
        assert session.model.take_usage().cost == 0
    assert (prediction.input_tokens, prediction.output_tokens) == (1000, 50)
    assert prediction.cost == pytest.approx(millionths / 1e6)


@pytest.mark.parametrize(
    ("options", "millionths"),
    [
        ({"model": "claude-haiku-4-5"}, 100 + 375 + 60 + 250),
        ({"model": "claude-haiku-4-5", "output_price": 2}, 100 + 375 + 60 + 100),
        ({"model": "claude-haiku-4-5", "cache_write_price": 2}, 100 + 600 + 60 + 250),
        ({"model": "claude-haiku-4-5", "api_key_env": None}, 0),
        ({"model": "claude-haiku-5-5"}, 10 + 37.5 + 6 + 25),
        ({"model": "unlisted", "input_price": 0, "output_price": 0}, 0),
    ],
)
async def test_a_model_with_a_key_costs_what_the_config_or_else_the_table_says(
    monkeypatch, options, millionths
):
    monkeypatch.setenv("MODEL_KEY", "a-key")
    options = {"provider": "anthropic", "api_key_env": "MODEL_KEY"} | options
    async with scripted_session(answer(SEARCH), **options) as (session, _):
        ceiling = await session.model.ceiling(1)
        prediction = await session.model.predict(1)
    assert prediction.guesses
    assert prediction.cost == pytest.approx(millionths / 1e6)
    assert prediction.cost <= ceiling


@pytest.mark.parametrize("prices", [{}, {"input_price": 1}])
async def test_a_model_with_a_key_and_unknown_prices_is_not_asked(monkeypatch, caplog, prices):
    monkeypatch.setenv("MODEL_KEY", "a-key")
    async with scripted_session(answer(SEARCH), api_key_env="MODEL_KEY", **prices) as (session, server):
        assert not await session.guesses()
    assert not server.requests
    assert "set input_price and output_price" in caplog.text


async def test_a_model_may_have_a_certificate_from_a_private_authority(monkeypatch, tmp_path):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(own := certificate(tmp_path))
    server = ScriptedServer(answer(SEARCH))
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    with server:
        for variables, calls in (({}, []), ({"NODE_EXTRA_CA_CERTS": own}, [SEARCH])):
            set_network(monkeypatch, **variables)
            async with session_of(settings(server.url.replace("http", "https"))) as session:
                assert await session.calls() == calls


async def test_a_cancelled_request_hangs_up_and_is_counted_within_the_ceiling():
    async with scripted_session(HANG, timeout=60, view_size=2000, **PRICES) as (session, server):
        for _ in range(20):
            session.call(*ITEM, returns="語" * 5000)
        ceiling = await session.model.ceiling(1)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(session.model.predict, 1)
            request = await server.next_request()
            tasks.cancel_scope.cancel()
        assert await server.client_hung_up()
        spent = session.model.take_usage()
        assert session.model.ready()
    assert spent.input_tokens > sum(len(m["content"].encode()) for m in request.body["messages"])
    assert spent.output_tokens == request.body["max_tokens"]
    assert 0 < spent.cost <= ceiling


@pytest.mark.parametrize(
    ("reply", "billed"),
    [
        (HANG, True),
        (Reply(b"<html>"), True),
        (Reply({"choices": []}), True),
        (Reply(b"[" * 2**21), True),
        (Reply(b"", 504), True),
        (Reply({"error": "overloaded"}, 529), False),
        (Reply({"error": "bad key"}, 401), False),
        (Reply(b"", 307, {"Location": "/elsewhere"}), False),
    ],
)
async def test_a_failed_request_gives_no_guess_and_a_pause(reply, billed):
    timeout = 0.2 if reply is HANG else 30
    async with scripted_session(reply, timeout=timeout, **PRICES) as (session, server):
        prediction = await session.model.predict(1)
        session.prompt()
        assert not session.model.ready()
    assert not prediction.guesses
    assert (prediction.cost > 0) == billed
    assert len(server.requests) <= 1


async def test_a_dead_server_is_free_and_is_tried_ever_more_rarely(dead_url, caplog):
    tried_at = []
    async with session_of(settings(dead_url, **PRICES)) as session:
        for session.now in range(40):
            session.prompt()
            if session.model.ready():
                tried_at.append(session.now)
                assert (await session.model.predict(1)).cost == 0
    assert tried_at == [0, 2, 6, 14, 30]
    assert caplog.text.count("cannot connect") == 1


@pytest.mark.parametrize("as_date", [False, True])
async def test_a_rate_limit_stops_requests_for_the_time_asked(as_date):
    header = formatdate(time.time() + 600, usegmt=True) if as_date else "600"
    async with scripted_session(Reply({}, 429, {"Retry-After": header}), answer(SEARCH)) as (session, _):
        await session.guesses()
        session.prompt()
        session.now = 500
        assert await session.calls() == []
        session.now = 601
        assert await session.calls() == [SEARCH]


async def test_a_dead_member_leaves_the_rest_of_the_ensemble_working(dead_url):
    with ScriptedServer(answer(SEARCH)) as server:
        async with session_of(settings(dead_url), settings(server.url)) as session:
            assert await session.calls() == [SEARCH]


async def test_anthropic_gets_its_headers_alternating_turns_and_cache_marks(monkeypatch):
    monkeypatch.setenv("MY_KEY", "k-1\n")
    options = {"provider": "anthropic", "api_key_env": "MY_KEY", **PRICES}
    async with scripted_session(answer(), **options) as (session, server):
        session.call(*SEARCH)
        await session.guesses()
    [request] = server.requests
    assert request.path == "/v1/messages"
    assert (request.headers["x-api-key"], request.headers["anthropic-version"]) == ("k-1", "2023-06-01")
    assert [message["role"] for message in request.body["messages"]] == ["user", "assistant", "user"]
    assert "cache_control" in request.body["system"][0]
    assert ["cache_control" in block for block in request.body["messages"][-1]["content"]] == [True, False]
    assert "minItems" not in request.text
    assert "temperature" not in request.body


async def test_a_local_model_gets_no_hosted_key_and_no_http_proxy(monkeypatch, dead_url):
    monkeypatch.setenv("OPENAI_API_KEY", "for-the-hosted-api")
    for name in ("HTTP_PROXY", "http_proxy"):
        monkeypatch.setenv(name, dead_url)
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    async with scripted_session(answer(SEARCH)) as (session, server):
        assert await session.calls() == [SEARCH]
    assert "authorization" not in server.requests[0].headers


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"base_url": "127.0.0.1:8080"}, "not a URL"),
        ({"base_url": "http://me:key@127.0.0.1/v1"}, "no credentials"),
        ({"api_key_env": "sk-abc"}, "not the key itself"),
        ({"redact": "("}, "not a regular expression"),
        ({"extra_body": {"n": 8}}, "sets 'n' itself"),
        ({"extra_body": {"options": {"num_predict": -1}}}, "sets 'num_predict' itself"),
        ({"input_price": float("inf")}, "finite"),
    ],
)
def test_a_bad_setting_is_refused_with_its_cause(options, cause):
    with pytest.raises(ValidationError, match=cause):
        settings("http://127.0.0.1/v1", **options)


@pytest.mark.parametrize(
    ("optional", "unions", "has_schema"), [(24, 15, True), (25, 0, False), (16, 16, False)]
)
async def test_anthropic_gets_no_schema_that_is_past_its_limits(optional, unions, has_schema):
    fields = [{"type": ["string", "null"] if number < unions else "string"} for number in range(optional)]
    tools = [tool(f"t{number}", "a", b=field) for number, field in enumerate(fields)]
    async with scripted_session(answer(), provider="anthropic") as (session, server):
        session.model.observe(ToolsListed(tools, frozenset(one["name"] for one in tools)))
        session.prompt()
        await session.guesses()
    [request] = server.requests
    assert ("format" in request.body.get("output_config", {})) == has_schema
