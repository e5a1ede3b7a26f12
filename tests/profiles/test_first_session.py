"""Real servers behind the real proxy, with no config and nothing learned."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.profiles.watched import Watched
from tests.support.programs import program
from tests.support.repository import git, make_repository
from tests.support.wire import OLDER, STATELESS, eventually, text_of

pytestmark = pytest.mark.integration


def test_the_filesystem_server_earns_hits_and_stays_fresh_under_outside_edits(tmp_path):
    (root := tmp_path / "files").mkdir()
    for name in "abcd":
        (root / f"{name}.txt").write_text(name)
    (root / "link").symlink_to("a.txt")
    (root / ".env").write_text("secret")
    with Watched(tmp_path, [program("mcp-server-filesystem"), root]) as client:
        client.call("list_directory", path=str(root))
        for name in ("a.txt", "b.txt", "c.txt", "d.txt", "link"):
            client.await_guess("read_text_file", path=str(root / name))
        (root / "b.txt").write_text("B")
        os.replace(root / "d.txt", root / "c.txt")
        (root / "link").unlink()
        (root / "link").symlink_to("b.txt")
        client.call("create_directory", path=str(root / "unrelated"))
        answers = [client.ask("read_text_file", path=name) for name in ("./a.txt", "b.txt", "c.txt", "link")]
        assert [text_of(result) for result, _ in answers] == ["a", "B", "d", "B"]
        assert answers[0][1], "a complete witness outlives a write that did not touch its file"
        assert client.call("read_text_file", path="d.txt")["isError"]
        assert not any(".env" in guess["path"] for guess in client.answered_guesses("read_text_file"))


def test_a_listing_shows_a_new_file_and_follows_the_clients_roots(tmp_path):
    for name in ("given", "root"):
        (tmp_path / name / "sub").mkdir(parents=True)
        (tmp_path / name / "other").mkdir()
        (tmp_path / name / "other" / name).touch()
    command = [program("mcp-server-filesystem"), tmp_path / "given"]
    with Watched(tmp_path, command, capabilities={"roots": {}}) as client:
        asked = client.await_message(lambda message: message.get("method") == "roots/list")
        client.send(id=asked["id"], result={"roots": [{"uri": (tmp_path / "root").as_uri()}]})
        eventually(lambda: "Updated allowed directories" in client.stderr)
        client.call("list_directory", path=".")
        for name in ("sub", "other"):
            client.await_guess("list_directory", path=str(tmp_path / "root" / name))
        (tmp_path / "root" / "sub" / "new").touch()
        result, hit = client.ask("list_directory", path="other")
        assert (text_of(result), hit) == ("[FILE] root", True)
        assert client.text("list_directory", path="sub") == "[FILE] new"


@pytest.mark.parametrize(("era", "commits"), [(OLDER, False), (STATELESS, False), (OLDER, True)])
def test_the_git_server_earns_hits_and_stays_fresh_under_outside_edits(tmp_path, era, commits):
    root = make_repository(tmp_path / "repository")
    (root / "README.md").write_text("second\n")
    with Watched(tmp_path, [program("mcp-server-git")], era=era) as client:
        index = (root / ".git" / "index").stat()
        client.call("git_status", repo_path=str(root))
        client.await_guess("git_diff_unstaged", repo_path=str(root))
        client.await_guess("git_log", repo_path=str(root))
        assert (root / ".git" / "index").stat().st_mtime_ns == index.st_mtime_ns
        (root / "README.md").write_text("SECOND\n")
        if commits:
            git(root, "commit", "--allow-empty", "-m", "From a shell")
        result, hit = client.ask("git_log", repo_path=f"{root}/", max_count=10)
        assert ("From a shell" in text_of(result)) == commits
        assert hit or commits, "the log does not depend on the work tree"
        assert "+SECOND" in client.text("git_diff_unstaged", repo_path=str(root))


def test_the_memory_server_stays_fresh_when_another_process_writes_its_file(tmp_path):
    path = tmp_path / "memory.jsonl"

    def remember(fact):
        people = (
            {"type": "entity", "name": n, "entityType": "p", "observations": [fact]} for n in ("Ann", "Bob")
        )
        path.write_text("\n".join(map(json.dumps, people)))

    remember("tea")
    command, env = [program("mcp-server-memory")], {"MEMORY_FILE_PATH": str(path)}
    with Watched(tmp_path, command, {"min_duration": 0}, env=env) as client:
        client.call("search_nodes", query="Ann")
        client.await_guess("open_nodes", names=["Ann"])
        assert client.ask("open_nodes", names=["Ann", "Ann"])[1]
        client.call("search_nodes", query="Bob")
        client.await_guess("open_nodes", names=["Bob"])
        remember("rum")
        assert "rum" in client.text("open_nodes", names=["Bob"])


@pytest.fixture
def site():
    """Answers any path with one long JSON text, which also passes for Notion's and Context7's."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            missing = "/blocks/bad" in self.path
            found = {"object": "page", "results": [{"id": "/acme/lib"}], "text": "x" * 6000}
            body = json.dumps({"status": 404} if missing else found).encode()
            self.send_response(404 if missing or self.path == "/robots.txt" else 200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_the_fetch_server_has_the_next_part_ready_byte_for_byte(tmp_path, site):
    command = [program("mcp-server-fetch"), "--allow-private-ips"]
    settings = {"allow_addresses": site, "min_duration": 0}
    with Watched(tmp_path, command, settings, env={"NO_PROXY": "*", "no_proxy": "*"}) as client:
        client.call("fetch", url=f"HTTP://{site}/a/../page")
        client.await_guess("fetch", start_index=5000)
        served, hit = client.ask("fetch", url=f"http://{site}/page", start_index=5000)
        assert hit
        assert served == client.call("fetch", url=f"http://{site}/page", start_index=5000)


def test_the_notion_server_earns_a_hit_but_its_unmarked_errors_are_not_served(tmp_path, site):
    page = "123e4567-e89b-12d3-a456-426614174000"
    env = {"BASE_URL": f"http://{site}", "NOTION_TOKEN": "none", "NO_PROXY": "*", "no_proxy": "*"}
    with Watched(tmp_path, [program("notion-mcp-server")], {"min_duration": 0}, env=env) as client:
        client.call("API-retrieve-a-page", page_id=page)
        client.await_guess("API-get-block-children", block_id=page)
        assert client.ask("API-get-block-children", block_id=page.replace("-", ""))[1]
        client.call("API-retrieve-a-page", page_id="bad")
        client.await_guess("API-get-block-children", block_id="bad")
        result, hit = client.ask("API-get-block-children", block_id="bad")
        assert (json.loads(text_of(result))["status"], hit) == (404, False)


def test_context7_has_the_docs_of_the_first_library_ready(tmp_path, site):
    env = {"CONTEXT7_API_URL": f"http://{site}", "OTEL_SDK_DISABLED": "true", "CONTEXT7_API_KEY": ""}
    env |= dict.fromkeys(["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"], "")
    with Watched(tmp_path, [program("context7-mcp")], {"min_duration": 0, "price": 0}, env=env) as client:
        client.call("resolve-library-id", libraryName="lib", query="routing")
        client.await_guess("query-docs", libraryId="/acme/lib", query="routing")
        assert client.ask("query-docs", libraryId="/acme/lib", query="routing")[1]


def test_the_time_server_is_not_guessed_whatever_its_hints_say(tmp_path):
    rule = {"after": "*", "call": "get_current_time", "arguments": {"timezone": "UTC"}, "probability": 1}
    with Watched(tmp_path, [program("mcp-server-time")], {"min_duration": 0, "rules": rule}) as client:
        assert [client.ask("get_current_time", timezone="UTC")[1] for _ in range(4)] == [False] * 4
        assert client.answered_guesses("get_current_time") == []
