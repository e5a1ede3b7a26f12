"""Seeing what Claude Code does with no hooks: the real client, and transcripts that are written by hand."""

import json
import os
import subprocess
import sys
import time
from datetime import UTC, datetime

import pytest

from mcp_specproxy.clients.claude_code.activity import Activity
from mcp_specproxy.clients.claude_code.transcript import LiveTranscript
from mcp_specproxy.clients.claude_paths import ClaudePaths
from mcp_specproxy.context import ClientAction, UserPrompt
from tests.clients.claude_code import SHOP, turn, write_json
from tests.support.scripted import Scripted

LEARNING_ROUNDS = 6


class Tracker:
    """One scripted server under plain `wrap` with no config, and the same unwrapped."""

    def __init__(self, user):
        (folder := user.root / "tracker").mkdir()
        self.server = Scripted(folder, seconds=0.05, older_era_only=True)
        wrapped = {"command": "specproxy", "args": ["wrap", "--", *self.server.command]}
        plain = {"command": self.server.command[0], "args": self.server.command[1:]}
        write_json(user.root / "mcp.json", {"mcpServers": {"tracker": wrapped, "plain": plain}})
        self.flags = ["--mcp-config", user.root / "mcp.json", "--strict-mcp-config"]
        self.flags += ["--permission-mode", "default", "--allowedTools", "mcp__tracker", "mcp__plain"]
        self.flags += ["Bash", "Write", "Edit", "--add-dir", folder]

    def learning(self):
        for number in range(LEARNING_ROUNDS):
            yield from self.round(f"BUG-10{number}", is_guessed=number > 1)

    def round(self, item, *between, is_guessed=True, think_s=0.3):
        """List an issue, and open it in one turn with the calls `between`."""
        until = {"until": [str(self.server.folder / "log"), f'"id": "{item}"']} if is_guessed else {}
        yield turn("mcp__tracker__list", {"ids": [item]}, think_s=0.2)
        yield {"calls": [*between, self.read(item)], "think_s": think_s, **until}

    def read(self, item):
        return "mcp__tracker__get", {"id": item}

    def close_in_shell(self, item):
        return "Bash", {"command": f"printf closed > '{self.server.folder}/value-{item}'"}

    def was_hit(self, item):
        return bool(self.server.guesses("get", item)) and not self.server.real("get", item)


def answers(session):
    return [text for text in session.texts if text in ("first", "closed")][LEARNING_ROUNDS:]


@pytest.mark.integration
def test_under_plain_wrap_a_habit_hits_and_every_write_in_between_is_seen(user):
    tracker = Tracker(user)
    written = {"file_path": str(tracker.server.folder / "value-BUG-204"), "content": "closed"}
    by_other_server = list(tracker.round("BUG-205"))
    by_other_server[1]["calls"] = [("mcp__plain__set", {"id": "BUG-205", "value": "closed"})]
    turns = [
        *tracker.learning(),
        # For an agent that could not be seen, this pause would be too long.
        *tracker.round("BUG-201", think_s=1),
        *tracker.round("BUG-202", tracker.close_in_shell("BUG-202")),
        *tracker.round("BUG-203", ("mcp__plain__set", {"id": "BUG-203", "value": "closed"})),
        *tracker.round("BUG-204", ("Write", written)),
        *by_other_server,
        turn(*tracker.read("BUG-205"), think_s=0.5),
        *tracker.round("BUG-206"),
    ]

    session = user.session("Triage the bugs", turns, *tracker.flags)

    assert [text for text in answers(session) if text == "closed"] == ["closed"] * 4
    assert all(tracker.server.guesses("get", f"BUG-20{number}") for number in range(1, 7))
    assert tracker.was_hit("BUG-201") and tracker.was_hit("BUG-206")


@pytest.mark.integration
def test_with_no_transcript_a_shell_write_is_still_seen(user):
    tracker = Tracker(user)
    turns = [*tracker.learning(), *tracker.round("BUG-201", tracker.close_in_shell("BUG-201"))]

    session = user.session("Triage the bugs", turns, *tracker.flags, "--no-session-persistence")

    assert not list((user.claude / "projects").rglob("*.jsonl"))
    assert tracker.server.guesses("get", "BUG-201")
    assert session.texts[-1] == "closed"


@pytest.mark.integration
def test_a_shell_write_is_seen_after_the_hooks_were_switched_off_in_mid_session(user):
    log = user.root / "shop.log"
    shop = {"command": sys.executable, "args": [str(SHOP), str(log)]}
    write_json(user.claude / ".claude.json", {"mcpServers": {"shop": shop}})
    rule = {"after": "get_order", "call": "read.note", "arguments": {"name": "note"}, "probability": 1}
    settings = {"min_duration": 0, "tools": {"read.note": "full"}, "rules": [rule]}
    write_json(user.config, {"servers": {"shop": settings}})
    user.specproxy("install", "--client", "claude-code", "--scope", "user", "--yes")
    (user.project / "note").write_text("old")
    switch_off = """sed -i '1s/{/{"disableAllHooks": true,/' "$CLAUDE_CONFIG_DIR/settings.json\""""
    (user.project / "switch").write_text(switch_off)
    turns = [
        turn("Bash", {"command": "true"}),
        turn("Bash", {"command": "sh switch"}),
        # The client takes a moment to notice the edit.
        turn("mcp__shop__get_order", {"order_id": "A-1234"}, think_s=2),
        turn("Bash", {"command": "printf new > note"}, until=[str(log), "read.note"], think_s=0.1),
        turn("mcp__shop__read_note", {"name": "note"}),
    ]

    session = user.session("hi", turns, "--no-session-persistence", "--allowedTools", "Bash", "mcp__shop")

    assert log.read_text().count("read.note") >= 2
    assert session.texts[-1] == "new"


@pytest.mark.integration
def test_under_plain_wrap_the_first_call_is_guessed_from_the_prompt(user):
    tracker = Tracker(user)
    # One session teaches, two pass probation, and the fourth hits. On a busy machine a proxy may start too
    # late for its prompt, so there are sessions to spare.
    for number in range(9):
        item = f"BUG-40{number}"
        until = {"until": [str(tracker.server.folder / "log"), item], "patience_s": 8} if number else {}
        user.session(f"Look at {item}", [turn(*tracker.read(item), think_s=1.5, **until)], *tracker.flags)
        if tracker.was_hit(item):
            break
    assert tracker.was_hit(item)


class Client:
    """Writes a transcript as Claude Code does. This test's own process stands for the client's."""

    def __init__(self, folder, pid=None):
        self.paths = ClaudePaths.find({"HOME": str(folder)}, folder / "my project")
        name = str(self.paths.project).translate(str.maketrans("/ _.", "----"))
        self.file = self.paths.transcripts / name / "one.jsonl"
        transcript = LiveTranscript(self.paths, "one", pid, time.time() - 10)
        self.activity = Activity(transcript, pid, lambda tool: tool.startswith("mcp__wrapped__"))

    def add(self, kind, content=None, *, file=None, age=0, **fields):
        stamp = datetime.fromtimestamp(time.time() - age, UTC).isoformat()
        row = {"type": kind, "timestamp": stamp, "message": {"content": content}, **fields}
        (file := file or self.file).parent.mkdir(parents=True, exist_ok=True)
        with file.open("a") as lines:
            print(json.dumps(row), file=lines)

    def begin(self, tool, use_id="t1", **options):
        self.add("assistant", [{"type": "tool_use", "id": use_id, "name": tool, "input": {}}], **options)

    def end(self, use_id="t1", **options):
        self.add("user", [{"type": "tool_result", "tool_use_id": use_id}], **options)

    def look(self):
        return [one.text if isinstance(one, UserPrompt) else one.tool for one in self.activity.look(0)]


@pytest.fixture
def client(tmp_path):
    return Client(tmp_path)


@pytest.mark.parametrize(
    ("tool", "holds_up", "changes"),
    [
        ("Bash", True, 1),
        ("mcp__plain__get", True, 1),
        ("Agent", False, 1),
        ("Read", False, 0),
        ("mcp__wrapped__set", False, 0),
    ],
)
def test_a_tool_that_may_write_unseen_is_a_barrier_from_its_start_to_its_end(client, tool, holds_up, changes):
    client.begin(tool)
    client.look()
    assert client.activity.is_writing == holds_up
    client.end()
    client.look()
    assert (client.activity.is_writing, client.activity.changes) == (False, changes)


def test_a_subagents_tools_count_but_its_task_is_no_prompt(client):
    own = {"file": client.file.with_suffix("") / "subagents" / "agent-a.jsonl", "isSidechain": True}
    client.add("user", "Close it", **own)
    client.begin("Bash", **own)
    client.end(**own)
    assert client.look() == ["Bash"]


@pytest.mark.parametrize(
    ("kind", "fields"),
    [("user", {"content": "<task-notification>done"}), ("queue-operation", {"operation": "remove"})],
)
def test_the_end_of_a_background_job_is_a_change(client, kind, fields):
    client.add(kind, **fields)
    assert (client.look(), client.activity.changes) == ([], 1)


def test_history_odd_rows_and_half_a_row_are_no_news(client):
    client.add("user", "yesterday", age=86400)
    client.add("user", 7)
    with client.file.open("ab") as file:
        file.write(b'\xff\n[1]\n{"type": "user"}\n')
    client.add("user", "today")
    whole = client.file.read_bytes()
    client.file.write_bytes(whole[:-9])
    assert client.look() == []
    client.file.write_bytes(whole)
    assert client.look() == ["today"]


def test_only_what_a_hook_has_reported_is_left_out(client):
    client.activity.reported(UserPrompt(0, "hello"))
    client.activity.reported(ClientAction(0, "PostToolUse", "Edit", {}, None, True))
    client.add("user", "hello")
    for tool in "Edit", "Bash":
        client.begin(tool)
        client.end()
    assert (client.look(), client.activity.changes) == (["Bash"], 1)


def test_the_client_is_visible_only_while_our_own_calls_reach_the_transcript(client):
    assert not client.activity.is_visible(0)
    client.add("user", "hello")
    client.look()
    client.activity.called(0, "t1", "read.note")
    assert [client.activity.is_visible(now) for now in (0.1, 1)] == [True, False]
    client.begin("mcp__plugin_notes__read_note")
    client.end()
    assert client.look() == []
    assert client.activity.is_visible(1)


def test_a_transcript_in_another_folder_is_found_at_the_first_call(client):
    client.add("user", "hello", file=client.paths.transcripts / "shortened-1a2b" / "one.jsonl")
    client.activity.called(0, "t1", "get")
    assert client.look() == ["hello"]


def test_a_cleared_session_is_followed_into_its_new_file(tmp_path):
    client = Client(tmp_path, os.getpid())
    write_json(client.paths.folder / "sessions" / f"{os.getpid()}.json", {"sessionId": "two"})
    client.add("user", "anew", file=client.file.with_name("two.jsonl"))
    assert client.look() == ["anew"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux keeps the count")
@pytest.mark.parametrize(
    ("rows", "call_after_s", "is_change"),
    [([], 2, True), (["user"], 0.05, True), (["user"], 2, False), (["user", "call-started"], 0.05, False)],
)
def test_a_child_of_the_client_is_a_change_unless_the_transcript_would_show_a_shell(
    tmp_path, rows, call_after_s, is_change
):
    client = Client(tmp_path, os.getpid())
    for kind in rows:
        client.add(kind, "hello", toolUseId="t1", name="mcp__wrapped__set")
    client.look()
    before = client.activity.changes
    subprocess.run(["true"], check=True)
    client.look()
    client.activity.called(call_after_s, "t2", "get")
    assert (client.activity.changes > before) == is_change
