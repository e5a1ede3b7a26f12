"""Takes the pictures of Jaeger and the report that the docs show.

    unshare --map-root-user --net python -m benchmarks.pictures path/to/a/clone docs/images

The real Claude Code, with a scripted model, answers one prompt through the real git, filesystem and fetch
servers. The clone is of any project. The pages come from a slow site on loopback.
"""

import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from playwright.sync_api import sync_playwright

from benchmarks.tasks.search_fetch import Site
from tests.clients.claude_code import User, turn, write_json
from tests.observe.jaeger import running_jaeger, traces
from tests.support.programs import program
from tests.support.repository import git
from tests.support.wire import eventually

PAGE_S = 1.5
THINK_S = 2.0
TASKS = 3


def set_up(user, clone, variables):
    subprocess.run(["git", "clone", "-q", clone, user.project], check=True)
    fetch = ["--allow-private-ips", "--ignore-robots-txt", "--user-agent", f"{PAGE_S} pictures"]
    servers = {
        "git": {"command": program("mcp-server-git")},
        "files": {"command": program("mcp-server-filesystem"), "args": [str(user.project)]},
        "fetch": {"command": program("mcp-server-fetch"), "args": fetch},
    }
    write_json(user.project / ".mcp.json", {"mcpServers": servers})
    allowed = {"allow": [f"mcp__{name}" for name in servers]}
    write_json(user.claude / "settings.json", {"enableAllProjectMcpServers": True, "permissions": allowed})
    write_json(user.config, {"servers": {"fetch": {"allow_addresses": "127.0.0.1"}}, "telemetry": variables})
    user.environ["PATH"] += os.pathsep + os.environ["PATH"]
    user.trust_project()
    user.run(
        ["specproxy", "install", "--client", "claude-code", "--scope", "project", "--yes"]
    ).check_returncode()


def task(user, site, number):
    """Look at the latest commit, and read the first two pages that a note links to."""
    note = user.project / f"note-{number}.md"
    note.write_text(site.listing(number, 3))
    first, second, _ = site.links(number, 3)
    repository = {"repo_path": str(user.project)}
    calls = [
        ("git__git_log", repository),
        ("git__git_show", repository | {"revision": git(user.project, "rev-parse", "HEAD").strip()}),
        ("files__read_text_file", {"path": str(note)}),
        ("fetch__fetch", {"url": first}),
        ("fetch__fetch", {"url": second}),
    ]
    turns = [turn(f"mcp__{tool}", arguments, think_s=THINK_S) for tool, arguments in calls]
    user.session(f"Check the latest commit against the pages in {note}", [*turns, {"think_s": THINK_S}])


def main(clone, folder):
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    site = Site()
    threading.Thread(target=site.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory() as top, running_jaeger() as (url, variables):
        user = User(Path(top))
        # This process has only loopback already, and Jaeger must be on the same.
        user.offline = user.run
        set_up(user, clone, variables)
        for number in range(TASKS):
            task(user, site, number)
        print(user.run(["specproxy", "stats"]).stdout)
        user.run(["specproxy", "report", "--output", f"{top}/report.html"]).check_returncode()
        latest = max(eventually(lambda: traces(url)), key=lambda trace: trace["spans"][0]["startTime"])
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=program("chromium"))
            page = browser.new_page(viewport={"width": 1400, "height": 900})
            page.goto(f"file://{top}/report.html")
            page.screenshot(path=f"{folder}/report.png")
            page.set_viewport_size({"width": 1400, "height": 260 + 29 * len(latest["spans"])})
            page.goto(f"{url}/trace/{latest['traceID']}")
            page.get_by_text("tools/call").first.wait_for()
            page.screenshot(path=f"{folder}/jaeger.png")


if __name__ == "__main__":
    main(*sys.argv[1:])
