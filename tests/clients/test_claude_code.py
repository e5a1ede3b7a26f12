"""The real Claude Code, from before `install` to after `uninstall`."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.clients.claude_code import SHOP, turn, write_json
from tests.support.programs import program

pytestmark = pytest.mark.integration

CLIENT = ["--client", "claude-code", "--scope", "project", "--yes"]
ASKING = ["--permission-mode", "default"]
TOOL_S = 0.3
# Two would-be hits go to probation; a busy machine may need a session more.
MOST_SESSIONS = 6
GUESS_AFTER_ORDER = """\
servers:
  shop:
    tools: {read.note: full}
    rules:
      - {after: get_order, call: read.note, arguments: {name: note.txt}, probability: 1}
      - {after: get_order, call: get_invoice, take: {invoice_id: result.invoice_id}, probability: 1}
"""


class Shop:
    """The project's one server, and what has reached it."""

    def __init__(self, user):
        self.log = user.root / "shop.log"
        entry = {"command": sys.executable, "args": [str(SHOP), str(self.log), str(TOOL_S)]}
        write_json(user.project / ".mcp.json", {"mcpServers": {"shop": entry}})
        self.log.touch()

    def arrivals(self, value):
        """For each call with this argument, whether it was the client's own."""
        calls = map(json.loads, self.log.read_text().splitlines())
        return [
            "claudecode/toolUseId" in c.get("_meta", {}) for c in calls if value in c["arguments"].values()
        ]


def allow(user, *rules, deny=()):
    write_json(user.claude / "settings.json", {"permissions": {"allow": rules, "deny": deny}})


def install(user, *flags):
    done = user.specproxy("install", *CLIENT, *flags)
    assert done.returncode == 0, done.stderr
    return done.stdout


def ask_for_order(user, order, **thinking):
    return user.session(
        f"Where is my order {order}?",
        [turn("mcp__shop__get_order", {"order_id": order}, **thinking)],
        *ASKING,
    )


def edit(path, old, new, **thinking):
    return turn("Edit", {"file_path": str(path), "old_string": old, "new_string": new}, **thinking)


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_call_is_answered_ahead_under_the_rules_on_the_clients_command_line(user):
    shop = Shop(user)
    (user.project / "note.txt").write_text("the note")
    user.config.write_text(GUESS_AFTER_ORDER.replace("tools: {read.note: full}", "probation: 0"))
    wrap = ["wrap", "--name", "shop", "--", sys.executable, str(SHOP), str(shop.log), str(TOOL_S)]
    write_json(user.root / "mcp.json", {"mcpServers": {"s": {"command": "specproxy", "args": wrap}}})
    flags = ["--mcp-config", user.root / "mcp.json", "--strict-mcp-config", *ASKING]
    turns = [
        turn("mcp__s__get_order", {"order_id": "A-1234"}),
        turn("mcp__s__read_note", {"name": "note.txt"}, until=[str(shop.log), "note.txt"], think_s=TOOL_S),
    ]

    session = user.session("hi", turns, *flags, "--allowedTools", "mcp__s__get_order", "mcp__s__read_note")

    assert session.texts[-1] == "the note"
    assert shop.arrivals("note.txt") == [False]
    assert "get_invoice" not in shop.log.read_text()


def test_from_estimate_through_a_hit_on_the_first_call_to_uninstall(user):
    shop = Shop(user)
    allow(user, "mcp__shop")
    before = files_of(user.project)
    direct = [ask_for_order(user, f"A-{number}", think_s=0.1) for number in (1041, 2213)]
    assert user.specproxy("learn", user.claude / "projects").returncode == 0
    install(user, "--hooks")

    for number in range(5000, 5000 + MOST_SESSIONS):
        order = f"B-{number}"
        session = ask_for_order(user, order, until=[str(shop.log), order], think_s=TOOL_S)
        assert json.loads(session.texts[0])["order_id"] == order
        if shop.arrivals(order) == [False]:
            break

    assert shop.arrivals(order) == [False]
    assert {(hook["outcome"], hook["output"]) for hook in session.hooks} == {("success", "")}
    assert not re.search(
        "specproxy_observe|mcp__specproxy|hook (success|error)", json.dumps(session.requests)
    )

    calls_made = shop.log.read_text()
    estimate = user.report("estimate")
    assert shop.log.read_text() == calls_made
    assert estimate["skipped"] == {}
    assert estimate["servers"]["shop"]["calls"] == estimate["sessions"] == len(direct) + number - 4999
    assert estimate["servers"]["shop"]["waited_s"] >= len(direct) * TOOL_S

    assert user.specproxy("uninstall", *CLIENT).returncode == 0
    assert files_of(user.project) == before
    assert not (user.project / ".claude").exists()
    assert "specproxy" not in (user.claude / ".claude.json").read_text().replace("specproxy_observe", "")
    assert not ask_for_order(user, "C-1").hooks
    assert shop.arrivals("C-1") == [True]


@pytest.mark.parametrize("guarded", [True, False])
def test_a_built_in_edit_is_followed_by_a_fresh_read_and_a_denied_tool_never_reaches_its_server(
    user, guarded
):
    """Without the deny rule the tool is guessed. The edit is seen with hooks and without."""
    shop, note = Shop(user), user.project / "note.txt"
    note.write_text("old")
    user.config.write_text(GUESS_AFTER_ORDER)
    allow(user, "mcp__shop", "Edit", deny=["mcp__shop__get_invoice"] * guarded)
    install(user, "--hooks" if guarded else "--no-hooks")
    turns = [
        turn("mcp__shop__get_order", {"order_id": "A-1234"}),
        turn("Read", {"file_path": str(note)}, until=[str(shop.log), "note.txt"], think_s=2 * TOOL_S),
        edit(note, "old", "new"),
        turn("mcp__shop__read_note", {"name": "note.txt"}),
    ]

    session = user.session("Update the note", turns, *ASKING)

    assert shop.arrivals("note.txt")[0] is False
    assert session.texts[-1] == "new"
    assert ("get_invoice" in shop.log.read_text()) is not guarded
    # The Edit shows that this client journals its writes, and so that the two calls were reads.
    assert user.report("estimate")["servers"]["shop"]["eligible"] == 2


def test_a_built_in_edit_is_followed_by_a_shell_pytest_that_was_run_ahead(user):
    # The pauses are long because a run ahead gives way to the other tests.
    (own := user.root / "bin").mkdir()
    (own / "specproxy").symlink_to(shutil.which("specproxy"))
    user.environ["PATH"] = f"{Path(program('mcp-shell-server')).parent}:{own}:/usr/bin:/bin:/usr/sbin:/sbin"
    code = user.project / "test_it.py"
    code.write_text("import time\ndef test_it():\n    time.sleep(0.3)\n    assert 'v0' == 'v3'\n")
    subprocess.run(["git", "init", "-q"], check=True)
    allow(user, "Edit", "Bash(pytest -q)")
    install(user, "--exec", "pytest *")
    test = {"command": "pytest -q"}
    turns = [turn("Read", {"file_path": str(code)}, think_s=2), turn("Bash", test)]
    for version in range(3):
        turns += [edit(code, f"'v{version}' ==", f"'v{version + 1}' =="), turn("Bash", test, think_s=6)]
    turns.append(turn("Bash", {"command": "pytest -x"}))

    session = user.session("Mend the test", turns, *ASKING)

    runs = session.texts[1:-1:2]
    assert [f"assert 'v{version}' == 'v3'" in runs[version] for version in range(3)] == [True] * 3
    assert "1 passed" in runs[3]
    assert user.report("stats")["hits"] >= 1
    assert "requires approval" in session.texts[-1]
    assert {(hook["outcome"], hook["output"]) for hook in session.hooks} == {("success", "")}
    assert user.report("estimate")["shell"][0]["runs"] == 4
