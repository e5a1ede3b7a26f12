"""Servers whose guesses run on an instance of their own, so that the client's instance is left as it is."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from mcp_specproxy.calls import OBSERVE_TOOL
from mcp_specproxy.policy.profiles import BUILT_IN, read_profile
from mcp_specproxy.regexes import matches_start
from tests.profiles.watched import Watched
from tests.support.programs import program
from tests.support.scripted import Scripted
from tests.support.wire import eventually, text_of

DIRECT = {"NO_PROXY": "*", "no_proxy": "*"}


def pids(server, item):
    """The processes that were asked for an item, in order."""
    calls = server.calls("get", item)
    return [entry["pid"] for entry in server.log() if entry.get("message") in calls]


def test_a_real_call_does_not_wait_behind_a_wrong_guess_even_if_it_was_guessed_too(tmp_path):
    server = Scripted(tmp_path, serial=True)
    with server.proxied({"blocking": True}) as client:
        client.call("list", ids=["gated"])
        server.await_guess("gated")
        assert client.text("get", id="unguessed") == "first"
        server.put("a", "wanted")
        client.call("list", ids=["a"])
        assert client.text("get", id="a") == "wanted"
        assert pids(server, "a") == pids(server, "unguessed") != pids(server, "gated")
        server.open_gate("gated")


def test_guesses_run_together_and_a_joined_one_is_raced_by_the_real_instance(tmp_path):
    server = Scripted(tmp_path)
    items = ["gated-a", "gated-b", "gated-c"]
    with server.proxied({"blocking": True}) as client:
        client.call("list", ids=items)
        for item in items:
            server.await_guess(item)
        request = client.begin_call("get", id="gated-a")
        eventually(lambda: len(set(pids(server, "gated-a"))) == 2, "the call on both instances")
        server.open_gate("gated-a")
        assert text_of(client.reply_to(request)["result"]) == "first"
        assert pids(server, "gated-b") == pids(server, "gated-c") == pids(server, "gated-a")[:1]


def test_a_joined_guess_that_runs_alone_is_the_only_call(tmp_path):
    server = Scripted(tmp_path, seconds=1)
    with server.proxied({"blocking": True}) as client:
        client.call("list", ids=["a"])
        server.await_guess("a")
        assert client.text("get", id="a") == "first"
    assert len(server.calls("get")) == 1


@pytest.fixture
def site():
    """Serves `site.text` at every path."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(404 if self.path == "/robots.txt" else 200)
            self.send_header("Content-Type", "text/plain")
            self.end_headers()
            self.wfile.write(server.text.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.text = "OLD"
        server.url = f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def guessing(tool, url, **settings):
    rule = {"after": tool, "call": tool, "arguments": {"url": url}, "probability": 1}
    return {"rules": rule, "min_duration": 0, "allow_addresses": "127.0.0.1", **settings}


@pytest.mark.integration
def test_the_fetch_server_gets_no_guess_on_the_clients_instance(tmp_path, site):
    command = [program("mcp-server-fetch"), "--allow-private-ips"]
    with Watched(tmp_path, command, guessing("fetch", site.url + "guessed"), env=DIRECT) as client:
        client.call("fetch", url=site.url + "asked")
        client.await_guess("fetch")
    instances = [path.read_text() for path in tmp_path.glob("*.asked")]
    assert sorted(("/asked" in asked, "/guessed" in asked) for asked in instances) == [
        (False, True),
        (True, False),
    ]


@pytest.mark.integration
def test_duckduckgos_pages_are_not_guessed_by_default(tmp_path, site):
    command = [program("duckduckgo-mcp-server"), "--allow-private-urls"]
    with Watched(tmp_path, command, guessing("fetch_content", site.url + "b"), env=DIRECT) as client:
        client.call("fetch_content", url=site.url + "a")
        assert "cache=miss" in client.text("fetch_content", url=site.url + "b")
        assert "cache=hit" in client.text("fetch_content", url=site.url + "b", start_index=1)
        assert client.answered_guesses("fetch_content") == []


@pytest.mark.integration
def test_with_a_mode_no_page_comes_from_a_cache_that_a_guess_filled(tmp_path, site):
    command = [program("duckduckgo-mcp-server"), "--allow-private-urls"]
    settings = guessing("fetch_content", site.url + "b", tools={"fetch_content": "full"})
    with Watched(tmp_path, command, settings, env=DIRECT) as client:
        client.call("fetch_content", url=site.url + "a")
        client.await_guess("fetch_content")
        site.text = "NEW"
        client.call(OBSERVE_TOOL, event="PostToolUse", tool="Bash", input='{"command": "deploy"}')
        client.call("fetch_content", url=site.url + "c")
        client.await_guess("fetch_content", count=2)
        assert client.text("fetch_content", url=site.url + "b").startswith("NEW")


def test_a_guessed_search_with_a_token_of_the_second_instance_is_discarded():
    [rule] = read_profile(BUILT_IN[0].with_stem("duckduckgo"), {}).tools["search"]
    found = "Found 2 search results:\n\n1. A\n   URL: https://a.example\n\n2. B\n   URL: "
    assert matches_start(rule.discard, found + "ref://0123abcd (long URL shortened)")
    assert not matches_start(rule.discard, found + "https://b.example")
