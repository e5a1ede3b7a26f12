"""Loading a model in Ollama, the size of its context, and finding its server."""

import threading

import anyio
import pytest

from mcp_specproxy.config.models import SpeculatorSettings
from mcp_specproxy.predict.model import loading
from mcp_specproxy.predict.model.connection import RequestFailed
from mcp_specproxy.predict.model.providers.ollama import Ollama
from tests.speculator.asking import ask, refusal
from tests.speculator.scripted import HANG, LONGEST_WAIT_S, ScriptedServer

pytestmark = pytest.mark.anyio


async def ask_ollama(server, **options):
    return await ask(server, provider="ollama", **options)


def loads(server):
    return [not request.body["messages"] for request in server.requests]


async def test_a_load_outlasts_the_conversation_that_began_it_and_is_sent_once():
    loaded = threading.Event()

    def load_slowly(_):
        loaded.wait(LONGEST_WAIT_S)
        return ""

    with ScriptedServer(load_slowly, "fine") as server:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(ask_ollama, server)
            await server.next_request()
            tasks.cancel_scope.cancel()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(ask_ollama, server)
            await anyio.wait_all_tasks_blocked()
            loaded.set()
        await ask_ollama(server)
    assert loads(server) == [True, False, False]


async def test_a_load_has_a_timeout_of_its_own(monkeypatch):
    monkeypatch.setattr(loading, "LOAD_TIMEOUT_S", 0.05)
    with ScriptedServer(HANG) as server, pytest.raises(RequestFailed, match=r"did not load within 0\.05 s"):
        await ask_ollama(server, timeout=60)


async def test_a_model_that_may_have_been_unloaded_is_loaded_again(monkeypatch):
    monkeypatch.setattr(loading, "STAYS_LOADED_S", 0)
    with ScriptedServer("fine") as server:
        await ask_ollama(server)
        await ask_ollama(server)
    assert loads(server) == [True, False, True, False]


async def test_a_load_that_failed_is_tried_again():
    with ScriptedServer(refusal("model 'm' not found", 404), "fine") as server:
        with pytest.raises(RequestFailed, match="ollama pull m"):
            await ask_ollama(server)
        assert await ask_ollama(server) == "fine"
    assert loads(server) == [True, True, False]


@pytest.mark.parametrize(
    ("options", "context"),
    [
        ({"view_size": 12_000}, 16384),
        ({"view_size": 60_000}, 32768),
        ({"extra_body": {"options": {"num_ctx": 8192}}}, 8192),
    ],
)
async def test_the_model_is_loaded_with_the_context_that_its_questions_have(options, context):
    with ScriptedServer("fine") as server:
        await ask_ollama(server, **options)
    load, question = server.requests
    assert load.path == question.path == "/api/chat"
    assert load.body["options"] == {"num_ctx": context}
    assert question.body["options"] == {"num_ctx": context, "num_predict": 400, "temperature": 0}
    assert (question.body["stream"], question.body["truncate"]) == (False, False)


@pytest.mark.parametrize(
    ("variable", "url"),
    [
        ("", "http://127.0.0.1:11434"),
        (":1234", "http://127.0.0.1:1234"),
        ("0.0.0.0", "http://127.0.0.1:11434"),
        ("[::]:1234", "http://[::1]:1234"),
        ("::1", "http://[::1]:11434"),
        (' "gpu.example" ', "http://gpu.example:11434"),
        ("gpu.example:99999", "http://gpu.example:11434"),
        ("http://gpu.example", "http://gpu.example:80"),
        ("https://gpu.example/ollama/", "https://gpu.example:443/ollama"),
    ],
)
def test_the_server_is_the_one_that_ollamas_own_client_would_use(monkeypatch, variable, url):
    monkeypatch.setenv("OLLAMA_HOST", variable)
    assert Ollama(SpeculatorSettings(model="ollama/m")).base_url == url
    assert Ollama(SpeculatorSettings(model="ollama/m", base_url="http://own:1/v1")).base_url == "http://own:1"
