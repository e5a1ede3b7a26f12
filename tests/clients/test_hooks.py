import subprocess

import pytest

from mcp_specproxy.clients.claude_code.hook_settings import (
    report_hooks,
    shell_hook,
    with_hooks,
    without_hooks,
)
from mcp_specproxy.clients.hooks import context_of
from mcp_specproxy.context import ClientAction, UserPrompt


def report(**fields):
    return dict.fromkeys(("event", "prompt", "tool", "input", "output"), "") | fields


def test_a_prompt_stays_text_even_where_it_looks_like_json():
    assert context_of(report(event="UserPromptSubmit", prompt='{"a": 1}'), 3) == UserPrompt(3, '{"a": 1}')


@pytest.mark.parametrize("given", ['{"file_path": "/a"}', {"file_path": "/a"}])
def test_an_edit_is_a_write_with_its_input_decoded(given):
    action = context_of(report(event="PostToolUse", tool="Edit", input=given), 3)
    assert action == ClientAction(3, "PostToolUse", "Edit", {"file_path": "/a"}, None, True, sees_agent=True)


@pytest.mark.parametrize(
    ("tool", "writes"),
    [
        ("Bash", True),
        ("NewTool", True),
        ("AskUserQuestion", True),
        ("mcp__other__get", True),
        ("Grep", False),
    ],
)
def test_every_tool_writes_unless_it_is_known_to_only_read(tool, writes):
    assert context_of(report(event="PostToolUse", tool=tool, input="{cut"), 0, ["shop"]).writes is writes


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"tool": 3},
        report(event="PreToolUse", tool="Edit"),
        report(tool="mcp__my_shop__a"),
    ],
)
def test_a_report_that_adds_nothing_gives_no_context(arguments):
    assert context_of(arguments, 0, ["my.shop"]) is None


def test_the_end_of_a_reply_carries_its_text_and_is_no_write():
    action = context_of(report(event="Stop", output="[1] Shall I?"), 3)
    assert action == ClientAction(3, "Stop", "", None, "[1] Shall I?", writes=False)


def test_the_users_own_hooks_stay_even_inside_one_of_our_groups():
    theirs = {"type": "command", "command": "lint"}
    events = with_hooks({"PostToolUse": [{"matcher": "Edit", "hooks": [theirs]}]}, report_hooks(["shop"]))
    events["UserPromptSubmit"][0]["hooks"].append(theirs)
    assert without_hooks(events) == {
        "PostToolUse": [{"matcher": "Edit", "hooks": [theirs]}],
        "UserPromptSubmit": [{"hooks": [theirs]}],
    }


def test_the_shell_hook_writes_its_line_once_and_does_nothing_without_a_proxy(tmp_path):
    (hook,) = shell_hook()["SessionStart"]["hooks"]
    (file := tmp_path / "my env").write_text("export THEIRS=1\n")
    environ = {"CLAUDE_ENV_FILE": str(file), "PATH": "/usr/bin:/bin", "CLAUDE_PID": "1"}
    for _ in range(3):
        subprocess.run(["sh", "-c", hook["command"]], env=environ, check=True)
    assert len(file.read_text().splitlines()) == 2
    script = '. "$CLAUDE_ENV_FILE"; declare -F; echo $THEIRS'
    assert subprocess.check_output(["bash", "-c", script], env=environ, text=True) == "1\n"


@pytest.mark.parametrize(
    ("arguments", "sees_agent"),
    [
        ({"prompt": "hi"}, False),
        ({"event": "Stop"}, False),
        ({"event": "PostToolUse", "tool": "Bash", "client": "codex"}, False),
        ({"event": "UserPromptSubmit", "prompt": "", "tools": "reported"}, True),
        ({"event": "PostToolUse", "tool": "Bash"}, True),
    ],
)
def test_only_a_reporter_of_every_tool_lifts_the_rule_on_pauses(arguments, sees_agent):
    assert context_of(arguments, 0).sees_agent is sees_agent
