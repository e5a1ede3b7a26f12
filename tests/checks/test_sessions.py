"""What may run ahead in a session of the real Claude Code, and what the shell's functions leave unchanged."""

import json
import re

import pytest

from tests.checks.coding import Coder
from tests.clients.claude_code import turn
from tests.sandbox.test_killed_proxy import KILL_AT_TIDYING

pytestmark = pytest.mark.integration

CHECK = "#!/bin/sh\n. ./number.sh\nsleep 0.4\n"
NUMBER = {"number.sh": "total=100;\n"}
SUITES = {
    "shop.py": "TOTAL = 100;\n",
    **{f"tests/test_{name}.py": f"import shop\ndef test_{name}(): pass  # 100;\n" for name in "ab"},
    "conftest.py": "",
}


def scripted(user, body, **files):
    return Coder(user, NUMBER | {"verify.sh": CHECK + body} | files, "number.sh", prepare="chmod +x *.sh")


def test_an_unknown_script_is_learned_and_both_streams_keep_their_order(user):
    coder = scripted(user, 'for i in 1 2 3 4 5 6 7 8; do echo "out $i $total"; echo "err $i" >&2; done')
    (user.project / "verify.sh").rename(user.project / "go.sh")
    lines = [
        f"./go.sh {ending}" for ending in ("2>&1 | tail -40", "", "2>/dev/null", "2>&1 >/dev/null | cat")
    ]
    turns = [coder.read(), coder.run("./go.sh")]
    turns += [step for line in ["./go.sh", *lines] for step in (coder.edit(), coder.run(line, "./go.sh"))]
    texts = coder.session(turns)
    assert coder.outcomes() == ["not_guessed", "probation", *["hit"] * 4], coder.log.read_text()
    for number, (line, text) in enumerate(zip(lines, texts[2:], strict=True), 102):
        assert text.strip() == coder.directly(line).replace("105", str(number))


def test_a_later_session_hits_before_any_edit_or_other_command(user):
    coder = scripted(user, "echo $total")
    coder.session(
        [coder.read(), coder.run("./verify.sh"), coder.edit(), coder.run("./verify.sh", "./verify.sh")]
    )
    assert coder.session([coder.run("./verify.sh", "./verify.sh")]) == ["101"]
    assert coder.outcomes() == ["hit"]


def test_a_folder_reached_through_a_link_is_another_environment(user):
    coder = scripted(user, 'echo "$PWD"')
    (link := user.root / "link").symlink_to(user.project)
    turns = [coder.read(), coder.run("./verify.sh")]
    for line in ("./verify.sh", f"cd {link} && ./verify.sh"):
        turns += [coder.edit(), coder.run(line, "./verify.sh")]
    assert coder.session(turns) == [str(user.project), str(user.project), str(link)]
    assert "it inherited another PWD" in user.specproxy("stats", "--details").stdout


def test_the_agent_can_run_doctor_and_an_excluded_command_is_left_alone(user):
    user.config.write_text("exec: {exclude: './verify.sh slow'}")
    coder = scripted(user, "")
    lines = ["specproxy doctor --client claude-code", "./verify.sh slow", "./verify.sh"]
    assert "checks: tests, builds" in coder.session([coder.run(line) for line in lines])[0]
    assert coder.outcomes() == ["not_guessed"]


def test_a_run_that_outlasted_the_lines_timeout_is_not_served(user):
    coder = scripted(user, "sleep 0.6; echo done")
    turns = [coder.read(), coder.run("./verify.sh")]
    for line in ("./verify.sh", "timeout 0.7 ./verify.sh; echo $?", "timeout 30s ./verify.sh; echo $?"):
        turns += [coder.edit(), coder.run(line, "./verify.sh")]
    assert coder.session(turns)[2:] == ["124", "done\n0"]
    assert coder.outcomes() == ["not_guessed", "probation", "unfit", "hit"]


def test_a_learned_command_has_no_effect_whatever_the_sandbox_allows_listed_ones(user):
    (outside := user.root / "deployed").mkdir()
    user.config.write_text(
        json.dumps({"defaults": {"sandbox": {"network": True, "writable": [str(outside)]}}})
    )
    coder = scripted(user, "", Makefile=f"deploy:\n\tsleep 0.4; cat number.sh >> {outside}/log\n")
    waiting = coder.run("true", news=["not served"])
    coder.session([coder.read(), coder.run("make deploy"), coder.edit(), waiting, coder.run("make deploy")])
    assert (outside / "log").read_text().split() == ["total=100;", "total=101", ";"]
    assert re.search(f"failed .*`make deploy` in .*: .*{outside}", user.specproxy("log").stdout)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"permissions": {"deny": ["Bash(./verify.sh:*)"]}}, "the deny rule"),
        (
            {"hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": ":"}]}]}},
            "hook",
        ),
    ],
)
def test_a_known_check_stops_running_ahead_once_the_client_might_refuse_it(user, settings, said):
    coder = scripted(user, "echo fine")
    coder.session([coder.run("./verify.sh")])
    coder.allow(**settings)
    [text] = coder.session([coder.read(), coder.edit(), coder.run("./verify.sh", think_s=2)])
    assert "started in a fork" not in coder.log.read_text()
    assert (
        ("denied" in text)
        if "deny" in said
        else (text == "fine" and said in user.specproxy("stats", "--details").stdout)
    )


def test_a_command_runs_ahead_while_the_user_is_asked_but_a_refusal_leaves_nothing(user):
    coder = scripted(user, 'echo "$1" > made')
    coder.session([coder.run("./verify.sh one")])
    waiting = {**coder.read(), "news": ["`./verify.sh two` in", "finished in a fork, with 1 changes"]}
    [refusal] = coder.session([coder.run("./verify.sh two"), waiting], allowed=["Edit"])
    assert "approval" in refusal
    assert re.search("`./verify.sh two` in .*: finished", coder.log.read_text())
    assert (user.project / "made").read_text() == "one\n"


def test_one_file_and_the_suite_both_hit_and_so_does_the_test_file_that_was_just_edited(user):
    coder = Coder(user, SUITES, "shop.py")
    one, other, suite = "pytest -q tests/test_a.py", "pytest -q tests/test_b.py", "pytest -q"
    turns = [coder.read(), coder.run(one), coder.run(suite)]
    for _ in range(2):
        turns += [coder.edit(), coder.run(one, one, suite), coder.run(suite)]
    path = user.project / "tests/test_b.py"
    change = turn("Edit", {"file_path": str(path), "old_string": "pass", "new_string": "assert 0"})
    texts = coder.session([*turns, coder.read(path), change, coder.run(other, other)])
    assert coder.outcomes() == ["not_guessed", "not_guessed", "probation", *["hit"] * 4], (
        coder.log.read_text()
    )
    assert "FAILED tests/test_b.py" in texts[-1]


def test_a_line_gets_its_answer_from_a_proxy_that_died_after_the_promotion(user):
    coder = scripted(user, "echo $total | tee -a runs")
    coder.session(
        [coder.read(), coder.run("./verify.sh"), coder.edit(), coder.run("./verify.sh", "./verify.sh")]
    )
    (user.root / "sitecustomize.py").write_text(KILL_AT_TIDYING)
    user.environ["PYTHONPATH"] = str(user.root)
    turns = [
        {**one, "log": str(coder.log)}
        for one in (coder.read(), coder.edit(), coder.run("./verify.sh", "./verify.sh"))
    ]
    session = user.session("Go", turns, "--allowedTools", "Bash", "Edit")
    assert (session.texts[-1], (user.project / "runs").read_text().split()) == ("102", ["100", "101", "102"])
    assert coder.outcomes() == ["not_guessed", "probation"]


def test_a_log_that_a_background_job_writes_spoils_nothing(user):
    coder = scripted(user, "echo $total")
    job = "timeout 20 sh -c 'while :; do date >> server.out; sleep 0.02; done' >/dev/null 2>&1 &"
    turns = [coder.run(f"{job} echo $! > .git/job"), coder.read(), coder.run("./verify.sh")]
    turns += [step for _ in range(2) for step in (coder.edit(), coder.run("./verify.sh", "./verify.sh"))]
    assert coder.session([*turns, coder.run("kill $(cat .git/job)")])[1:4] == ["100", "101", "102"]
    assert coder.outcomes() == ["not_guessed", "probation", "hit"]
