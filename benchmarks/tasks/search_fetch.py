"""Search, then fetch some of the results with the real mcp-server-fetch, from a slow site on loopback."""

import random
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from benchmarks.tasks import recorded_server
from benchmarks.tasks.trial import Call, Server, Turn, Workload
from tests.support.programs import program

TASKS = 5
# The chance that the agent reads each result, by rank; and that it follows a link in a page that it reads.
READS_RANK = (0.85, 0.6, 0.45, 0.25, 0.15)
FOLLOWS_LINK = 0.2
LINKS = 4
WORDS = "tide basalt lichen aurora glacier monsoon pollen quartz estuary plankton magma tundra".split()  # noqa: SIM905
SEARCH = {
    "name": "search",
    "inputSchema": {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]},
    "annotations": {"readOnlyHint": True},
}


class Site(ThreadingHTTPServer):
    """A request's User-Agent says who is counted for it, and how long its page takes."""

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Pages)
        self.requests = Counter()

    def links(self, seed, count):
        draw = random.Random(seed)
        slugs = [f"{'-'.join(draw.sample(WORDS, 2))}-{draw.randrange(10**6)}" for _ in range(count)]
        return [f"http://127.0.0.1:{self.server_port}/articles/{slug}" for slug in slugs]

    def listing(self, seed, count):
        lines = (
            f"{n}. [{url.rpartition('/')[2]}]({url})" for n, url in enumerate(self.links(seed, count), 1)
        )
        return "\n".join(lines)

    def handle_error(self, *_):
        """A cancelled fetch hangs up."""


class Pages(BaseHTTPRequestHandler):
    def do_GET(self):
        body = b""
        if self.path != "/robots.txt":
            seconds, _, who = self.headers["User-Agent"].partition(" ")
            self.server.requests[who] += 1
            time.sleep(float(seconds))
            prose = " ".join(random.Random(self.path).choices(WORDS, k=300))
            body = f"{prose}\n\nSee also:\n{self.server.listing(self.path, LINKS)}\n".encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/markdown")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class SearchFetch(Workload):
    name = "search → fetch"
    step_s = 7.0
    scale = 1 / 4
    usual_ratio = 1.0
    at_once = 4

    def __init__(self):
        self._site = Site()
        threading.Thread(target=self._site.serve_forever, daemon=True).start()

    def trials(self, repeats):
        return self.chained(repeats, lambda seed: list(self._turns(random.Random(seed))))

    def servers(self, trial, folder):
        answers = {
            recorded_server.key(0, "search", call.arguments): {
                "content": [
                    {"type": "text", "text": self._site.listing(call.arguments["query"], len(READS_RANK))}
                ]
            }
            for turn in trial.turns
            for call in turn.calls
            if call.tool == "search"
        }
        search = recorded_server.prepare(folder, [SEARCH], answers, trial.tool_s)
        fetch = [
            program("mcp-server-fetch"),
            "--allow-private-ips",
            "--user-agent",
            f"{trial.tool_s} {folder}",
        ]
        # The server loads every root certificate twice a call, 60 ms that twenty of them would fight over.
        env = {"SSL_CERT_FILE": "", "SSL_CERT_DIR": str(folder), "NO_PROXY": "*", "no_proxy": "*"}
        on_loopback = {"allow_addresses": ["127.0.0.1"]}
        return {
            "search": Server(search, ["search"], {"tools": {"search": "full"}}),
            "fetch": Server(fetch, ["fetch"], on_loopback, env),
        }

    def upstream_calls(self, folder):
        return recorded_server.calls_received(folder) + self._site.requests[str(folder)]

    def close(self):
        self._site.shutdown()
        self._site.server_close()

    def _turns(self, draw):
        """The model words each query itself, so no prompt gives it away."""
        for _ in range(TASKS):
            query = " ".join(draw.sample(WORDS, 4))
            yield Turn((Call("search", "search", {"query": query}, True),))
            for url, chance in zip(self._site.links(query, len(READS_RANK)), READS_RANK, strict=True):
                while draw.random() < chance:
                    yield Turn((Call("fetch", "fetch", {"url": url}, True),))
                    path = url[url.index("/articles") :]
                    url = draw.choice(self._site.links(path, LINKS))
                    chance = FOLLOWS_LINK
