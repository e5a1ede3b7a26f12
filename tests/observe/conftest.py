from types import SimpleNamespace

import pytest
from playwright.sync_api import sync_playwright

from tests.observe.collector import over_http
from tests.support.programs import program
from tests.support.scripted import SETTINGS, TOOLS, Scripted
from tests.support.scripted_server import tool
from tests.support.wire import eventually

MARKUP = '"><img src=x onerror="document.title=1"><script>document.title=2<\\script>[bold]\x1b[2J'
SECRET = "ghp_" + "a1" * 18
PRICE = 0.00001


@pytest.fixture(scope="session")
def session(tmp_path_factory):
    """One real session with two hits, a miss, a write, a failure and waste, and all that it left behind."""
    folder = tmp_path_factory.mktemp("session")
    server = Scripted(folder, seconds=0.05)
    server.offer([*TOOLS, tool(MARKUP)])
    settings = {"tools": {**SETTINGS["tools"], "get": {"mode": "full", "price": PRICE, "ttl": "10m"}}}
    with over_http() as collector:
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}
        with server.proxied(settings, config={"statistics": {"arguments": True}}, env=env) as client:
            for item in ("a", "b"):
                server.prefetch(client, item)
                client.call("get", id=item)
            client.call("get", id="unguessed")
            server.prefetch(client, "c")
            client.call("set", id="c", value="a private value")
            client.call("get", id="flaky")
            client.call(MARKUP)
            server.prefetch(client, f"{MARKUP} {SECRET}")
            eventually(lambda: collector.spans)
        yield SimpleNamespace(folder=folder, server=server, collector=collector)


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"))
        yield browser.new_page(viewport={"width": 1280, "height": 800})
        browser.close()
