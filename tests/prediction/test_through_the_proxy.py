import json
import threading
from collections import Counter
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from mcp_specproxy.cli import main
from mcp_specproxy.replay.format import CallEvent, UserEvent, read_sessions
from tests.support.programs import program
from tests.support.scripted import Scripted
from tests.support.wire import Client, eventually, wrap_command

# The two proxies find each other a moment after they start, and a search before that goes unheard.
RETRY_AFTER_S = 8


@pytest.fixture
def site():
    """Yields the address of a site on loopback, the visits to each page, and their condition variable."""
    visits, visited = Counter(), threading.Condition()

    class Page(BaseHTTPRequestHandler):
        def do_GET(self):
            with visited:
                visits[self.path] += 1
                visited.notify_all()
            self.send_response(200)
            self.send_header("Content-Type", "text/plain")
            self.end_headers()
            self.wfile.write(f"All about {self.path}.".encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Page) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", visits, visited
        server.shutdown()


@pytest.mark.integration
def test_a_search_on_one_server_earns_hits_on_the_real_fetch_server_in_its_first_session(
    tmp_path, site, capsys
):
    address, visits, visited = site
    real = [program("mcp-server-fetch"), "--ignore-robots-txt", "--allow-private-ips"]
    settings = {"allow_addresses": "127.0.0.1", "min_duration": 0, "eagerness": "eager", "sees_agent": True}
    command = wrap_command(tmp_path, real, {"servers": {"fetch": settings}}, name="fetch")
    engine = Scripted(tmp_path)
    with (
        engine.proxied({"tools": {"echo": {"mode": "never", "read_only": True}}}, name="search") as search,
        Client(command, env={"no_proxy": "127.0.0.1"}) as fetch,
    ):

        def look_up(topic):
            """Whether the top result was then fetched ahead."""
            listing = "".join(f"{n}. A page\n   URL: {address}/{topic}/{n}\n\n" for n in (1, 2, 3))
            search.call("echo", text=listing)
            with visited:
                return visited.wait_for(lambda: visits[f"/{topic}/1"], RETRY_AFTER_S)

        for topic in ("apples", "pears", "plums"):
            eventually(partial(look_up, topic), "a guess")
            assert f"All about /{topic}/1." in fetch.text("fetch", url=f"{address}/{topic}/1")
    main(["stats", "--json", "--name", "fetch", "--state-dir", str(tmp_path / "state")])
    assert json.loads(capsys.readouterr().out)["hits"] == 3


def test_a_recording_is_private_and_replays_with_its_own_tools_and_timings(tmp_path, capsys):
    trace = tmp_path / "work.jsonl.gz"
    server = Scripted(tmp_path)
    for _ in range(2):
        with server.proxied(flags=["--record", trace]) as client:
            client.call("specproxy_observe", event="UserPromptSubmit", prompt="open a")
            server.prefetch(client, "a")
            answer = client.call("get", id="a")
    sessions = list(read_sessions(trace))
    prompt, listing, read = sessions[1].events
    assert (len(sessions), prompt, listing.tool) == (2, UserEvent(text="open a"), "list")
    assert read == CallEvent(
        **read.model_dump() | {"tool": "get", "arguments": {"id": "a"}, "result": answer}
    )
    assert trace.stat().st_mode & 0o077 == 0
    assert main(["replay", "--json", str(trace)]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["calls"], report["assumed_timings"]) == (4, 0)
