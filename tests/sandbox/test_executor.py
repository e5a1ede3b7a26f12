"""`mode: sandbox` through a real proxy."""

import os
import re
import socket
import sys
import time
from contextlib import nullcontext

import pytest

from mcp_specproxy.calls import Call, Guess
from mcp_specproxy.config.servers import ServerSettings
from mcp_specproxy.policy.policy import Policy
from mcp_specproxy.sandboxed.history import CommandHistory, same_ending
from mcp_specproxy.sandboxed.setup import remove_forks
from tests.sandbox.loop import FINISHED, STARTED, script_loop
from tests.sandbox.projects import every_trace, only, sh
from tests.support.wire import STATELESS, eventually

SLOW = "sleep 0.06; "
COPY = SLOW + "pwd; cat shop.py notes.txt | tee -a copy"


@only("worktree")
def test_a_newer_edit_restarts_the_run_and_an_unseen_one_is_a_miss(backend, tmp_path, workspace):
    with script_loop(tmp_path, workspace, "mcp", backend.name, era=STATELESS) as agent:
        agent.shell(COPY)
        for number in (1, 2):
            with agent.until(FINISHED):
                agent.edit(number)
        agent.report("Bash", command="git status")
        assert agent.shell(COPY)[1].split()[::4] == [str(workspace), "2"]
        with agent.until(FINISHED):
            agent.edit(3)
        (workspace / "notes.txt").write_text("unseen")
        assert agent.shell(COPY)[1].endswith("unseen")
        assert agent.outcomes() == ["not_guessed", "hit", "stale"]
    assert (workspace / "copy").read_text().count("return") == 2


@only("worktree")
def test_a_burst_of_edits_starts_one_run(backend, tmp_path, workspace):
    with script_loop(tmp_path, workspace, "mcp", backend.name, settle="0.5s") as agent:
        agent.shell(COPY)
        with agent.until(FINISHED):
            for number in range(10):
                agent.edit(number)
        assert "return 9" in agent.shell(COPY)[1]
        assert (agent.logged(STARTED), agent.outcomes()[-1]) == (1, "hit")


def test_a_discarded_guess_leaves_nothing_in_the_workspace_or_the_servers_memory(
    backend, tmp_path, workspace
):
    script = SLOW + "test -s shop.py; echo $CALLS; date +%N > src/a.txt; rm -rf build; mkdir build"
    with script_loop(tmp_path, workspace, "mcp", backend.name) as agent:
        agent.shell(script)
        with agent.until(FINISHED):
            agent.edit(1)
        with agent.until(FINISHED):
            agent.edit(2)
            before = every_trace(workspace)
        assert every_trace(workspace) == before
        assert agent.shell(script) == (0, "1\n")


@only("worktree")
def test_a_joined_run_passes_on_its_progress(backend, tmp_path, workspace, monkeypatch):
    # Anywhere else, opening the gate would make the run stale.
    gate = tmp_path / ".config/go/telemetry/local"
    gate.parent.mkdir(parents=True)
    monkeypatch.setenv("GATE", str(gate))
    script = SLOW + 'until [ -e "$GATE" ]; do echo; sleep 0.01; done'
    gate.touch()
    with script_loop(tmp_path, workspace, "mcp", backend.name) as agent:
        agent.shell(script)
        gate.unlink()
        with agent.until(STARTED):
            agent.edit(1)
        assert agent.client.others == []
        meta = {"progressToken": "mine"}
        call = agent.client.begin("tools/call", name="run", arguments={"command": script}, _meta=meta)
        assert (
            agent.client.await_message(lambda message: "method" in message)["params"]["progressToken"]
            == "mine"
        )
        gate.touch()
        agent.client.reply_to(call)
        assert agent.outcomes()[-1] == "hit"


@only("worktree")
def test_a_server_that_has_changed_its_directory_is_not_stood_in_for(backend, tmp_path, workspace):
    with script_loop(tmp_path, workspace, "mcp", backend.name) as agent:
        agent.shell(SLOW + "pwd")
        agent.client.call("cd", path="src")
        with agent.until(FINISHED):
            agent.edit(1)
        assert agent.shell(SLOW + "pwd") == (0, f"{workspace}/src\n")


@only("bubblewrap")
@pytest.mark.parametrize("route", ["exec", "mcp"])
def test_an_unobserved_failure_is_never_served_and_a_later_success_is(backend, tmp_path, workspace, route):
    script = SLOW + f"grep -qs 'return 4' shop.py || kill -0 {os.getpid()}"
    with script_loop(tmp_path, workspace, route, backend.name, observe=False) as agent:
        agent.shell(script)
        for number in range(5):
            with agent.until(FINISHED if number == 4 else "the sandbox may be the cause"):
                agent.edit(number)
            assert agent.shell(script) == (0, "")
        assert agent.outcomes()[1:] == [*["failed"] * 4, "hit"]


@only("bubblewrap")
def test_a_run_that_keeps_ending_otherwise_is_distrusted(backend, tmp_path, workspace):
    script = SLOW + "cat shop.py; test $$ = 2"
    with script_loop(tmp_path, workspace, "exec", backend.name, probation=1) as agent:
        agent.shell(script)
        for number in range(3):
            with agent.until(FINISHED):
                agent.edit(number)
            assert agent.shell(script)[0] == 1
        eventually(lambda: agent.logged("distrusted, because in the sandbox, it ended otherwise"))


@only("landlock")
def test_an_archive_is_compared_even_if_its_command_has_passed_probation(backend, tmp_path, workspace):
    script = SLOW + "grep -qs 'return [23]' shop.py && pwd | gzip -n > build/out.gz; true"
    with script_loop(tmp_path, workspace, "exec", backend.name, probation=1) as agent:
        agent.shell(script)
        for number in range(4):
            with agent.until(FINISHED):
                agent.edit(number)
            agent.shell(script)
        assert agent.outcomes()[1:] == ["probation", "hit", "probation", "probation"]
    assert sh(workspace, "gzip -dc build/out.gz").stdout.decode() == f"{workspace}\n"


@only("landlock")
def test_uninstall_takes_a_projects_forks_from_a_running_proxy(backend, tmp_path, workspace):
    with script_loop(tmp_path, workspace, "exec", backend.name) as agent:
        agent.shell(COPY)
        with agent.until(FINISHED):
            agent.edit(1)
        agent.shell(COPY)
        assert remove_forks(agent.state, tmp_path / "state") == []
        assert "Removed" in remove_forks(agent.state, workspace)[0]
        with agent.until("has been uninstalled"):
            agent.edit(2)
        assert list(agent.state.glob("sandboxes/*/*")) == []


def waiting_for(service):
    code = f"import socket, time\nwhile socket.socket().connect_ex({service.getsockname()}): time.sleep(.1)"
    return f'{os.path.realpath(sys.executable)} -S -c "{code}"; echo reached'


@pytest.mark.parametrize("route", ["exec", "mcp"])
@only("bubblewrap", "bubblewrap-unobserved", "landlock")
def test_a_joined_run_that_meets_a_wall_gives_way_to_the_real_call(backend, tmp_path, workspace, route):
    script = SLOW + ". ./steps"
    (workspace / "steps").write_text("true")
    with (
        socket.create_server(("127.0.0.1", 0)) as service,
        script_loop(tmp_path, workspace, route, backend.name, observe=backend.observes) as agent,
    ):
        agent.shell(script)
        (workspace / "steps").write_text("sleep 1; " + waiting_for(service))
        with agent.until(STARTED):
            agent.edit(1)
        assert agent.shell(script) == (0, "reached\n")
        assert len(re.findall("not served: .*set `network: true`", agent.client.stderr)) == 1


@only("bubblewrap")
def test_a_joined_run_that_waits_for_a_file_gives_way_once_the_real_one_is_there(
    backend, tmp_path, workspace
):
    script = SLOW + "until [ -e ready ]; do sleep 0.05; done; echo go"
    (workspace / "ready").touch()
    with script_loop(tmp_path, workspace, "mcp", backend.name) as agent:
        agent.shell(script)
        (workspace / "ready").unlink()
        with agent.until(STARTED):
            agent.edit(1)
        with agent.until("joined in its fork"):
            call = agent.client.begin_call("run", command=script)
        (workspace / "ready").touch()
        agent.client.reply_to(call)
        assert agent.outcomes()[-1] == "stale"


@only("landlock")
def test_a_run_that_writes_into_an_open_file_is_ended_at_once(backend, tmp_path, workspace):
    with script_loop(tmp_path, workspace, "exec", backend.name) as agent, open(workspace / "c.txt"):
        agent.shell(SLOW + "test -e shop.py || exit; echo more >> c.txt; sleep 100")
        with agent.until(f"has {workspace}/c.txt open"):
            agent.edit(1)


@only("landlock")
@pytest.mark.parametrize(("reaches", "reruns"), [(False, 0), (True, 1)])
def test_any_write_spoils_a_run_that_reached_a_service(backend, tmp_path, workspace, reaches, reruns):
    with (
        socket.create_server(("127.0.0.1", 0)) as service,
        script_loop(tmp_path, workspace, "exec", backend.name, network=True) as agent,
    ):
        agent.shell(script := SLOW + (waiting_for(service) if reaches else "true"))
        with agent.until(FINISHED):
            agent.edit(1)
        # The end of a run is logged a moment before the engine hears of it.
        agent.client.request("ping")
        started = agent.logged(STARTED)
        with agent.until(FINISHED) if reruns else nullcontext():
            agent.report("Bash", command="psql -c 'delete from orders'")
        agent.shell(script)
        assert (agent.logged(STARTED), agent.outcomes()[-1]) == (started + reruns, "hit")


@only("bubblewrap")
def test_any_write_spoils_an_unobserved_run(backend, tmp_path, workspace):
    (tmp_path / "rate").write_text("good")
    with script_loop(tmp_path, workspace, "exec", backend.name, observe=False) as agent:
        agent.shell(script := SLOW + "cat $(dirname $PWD)/rate")
        with agent.until(FINISHED):
            agent.edit(1)
        (tmp_path / "rate").write_text("broken")
        agent.report("Write", file_path=str(tmp_path / "rate"))
        assert agent.shell(script) == (0, "broken")


@only("bubblewrap")
def test_a_server_that_lives_through_a_sync_follows_a_changed_symlink(backend, tmp_path, workspace):
    (workspace / "build/a.txt").write_text("built\n")
    with script_loop(tmp_path, workspace, "mcp", backend.name) as agent:
        for number, folder in enumerate(["src", "src", "build"]):
            sh(workspace, f"ln -sfn {folder} current")
            with agent.until(FINISHED) if number else nullcontext():
                agent.edit(number)
            if folder == "build":
                (workspace / "build/a.txt").write_text("rebuilt\n")
            answer = agent.shell(SLOW + "cat current/a.txt")
        assert (answer, agent.outcomes()[1:]) == ((0, "rebuilt\n"), ["hit", "stale"])


@only("worktree")
@pytest.mark.parametrize(
    ("limit", "script", "said"),
    [
        ({"timeout": "2s"}, "sleep 100", ", timeout"),
        ({"max_disk": "1MB"}, "head -c 30000000 /dev/zero > big; sleep 100", "more than `max_disk`"),
    ],
)
def test_a_run_past_a_limit_is_stopped(backend, tmp_path, workspace, limit, script, said):
    with script_loop(tmp_path, workspace, "exec", backend.name, **limit) as agent:
        agent.shell(f"{SLOW} test -e shop.py || exit; {script}")
        with agent.until(said):
            agent.edit(1)
    assert not (workspace / "big").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap is for Linux")
def test_a_missing_back_end_gives_a_message_and_no_speculation(tmp_path, workspace, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with script_loop(tmp_path, workspace, "mcp", "bubblewrap") as agent:
        agent.shell(COPY)
        with agent.until("1 guesses"):
            agent.edit(1)
        assert "return 1" in agent.shell(COPY)[1]
        warnings = re.findall("nothing was run ahead: .*install the bubblewrap package", agent.client.stderr)
        assert (len(warnings), agent.logged(STARTED)) == (1, 0)


def test_only_a_command_that_has_really_run_or_that_the_user_wrote_down_is_run_ahead():
    policy = Policy("s", ServerSettings(tools={"run": "sandbox"}), [{"name": "run"}])
    history, call = CommandHistory(lambda subject: False, None), Call("s", "run", {"command": "rm x"})
    invented, written = policy.candidates([Guess(call, 0.9, "patterns"), Guess(call, 0.9, "rules")])
    assert (history.vouches_for(invented), history.vouches_for(written)) == (False, True)
    history.real_ended(policy.decide(call))
    assert history.vouches_for(invented)


def test_a_rerun_is_needless_only_if_no_file_is_newer_than_the_last_real_run():
    policy = Policy("s", ServerSettings(tools={"run": "sandbox"}), [{"name": "run"}])
    history, call = CommandHistory(lambda subject: False, None), Call("s", "run", {"command": "make"})
    [again] = policy.candidates([Guess(call, 0.9, "rerun")])
    before = time.time_ns() - 1
    assert not history.is_needless(again, before)
    history.real_ended(policy.decide(call))
    assert history.is_needless(again, before)
    assert not history.is_needless(again, time.time_ns())


def said(text, is_error=False):
    return {"content": [{"type": "text", "text": text}], "isError": is_error}


@pytest.mark.parametrize(
    ("ahead", "real", "same"),
    [
        (said("passed in 0.1s"), said("passed in 22.5s\nwith a warning"), True),
        (said("OK (skipped=1)"), said("OK"), False),
        (said("3 passed, 2 skipped"), said("4 passed, 1 skipped"), False),
        (said("Exit code: 1\nno"), said("Exit code: 0\nno"), False),
        (said("F\n1 failed in 0.1s", True), said("F\n1 failed in 22.5s", True), True),
        (said("FAILED a\nFAILED b\n2 failed", True), said("FAILED a\n1 failed", True), False),
        (said("cannot import shop", True), said("assert 1 == 2", True), False),
    ],
)
def test_probation_compares_the_status_and_for_a_failure_the_report(ahead, real, same):
    assert same_ending(ahead, real) is same
