import os
import signal
import subprocess
import sys

import psutil
import pytest

from mcp_specproxy.checks.sockets import nearest_first
from mcp_specproxy.config.sandbox import ExecConfig
from tests.sandbox.loop import FINISHED, STARTED, environment, proxied, run, script_loop
from tests.sandbox.projects import only
from tests.support.programs import SPECPROXY
from tests.support.wire import OLDER, STATELESS

pytestmark = only("worktree")
EXEC = [*SPECPROXY, "exec", "--"]
REPORT = r"sleep 0.06; printf 'out\377'; pwd; echo $COLOUR >&2; cat shop.py >> log; exit 7"


@pytest.mark.parametrize(
    "script", ["cat; env | sort; grep SigIgn /proc/self/status; exit 9", "kill -TERM $$", "yes | head -1"]
)
def test_with_no_proxy_it_is_the_command_itself(backend, tmp_path, script):
    through, direct = (
        run([*words, "sh", "-c", script], tmp_path, stdin=None, input=b"in") for words in (EXEC, [])
    )
    assert (through.returncode, through.stdout, through.stderr) == (
        direct.returncode,
        direct.stdout,
        direct.stderr,
    )


def test_a_missing_program_ends_as_in_a_shell(backend, tmp_path):
    done = run([*EXEC, "no-such-program"], tmp_path)
    assert (done.returncode, done.stderr) == (127, b"specproxy: no-such-program: No such file or directory\n")
    assert run(EXEC, tmp_path).returncode == 2


def test_it_imports_nothing_slow(backend, tmp_path):
    imports = run([sys.executable, "-X", "importtime", *EXEC[1:], "true"], tmp_path).stderr.decode()
    assert "checks.client" in imports
    assert not [
        name for name in ("anyio", "pydantic", "yaml", "psutil", "specproxy_sandbox") if name in imports
    ]


def test_a_hit_needs_the_same_directory_and_environment_but_not_the_same_streams(
    backend, tmp_path, workspace
):
    with script_loop(tmp_path, workspace, "exec", backend.name) as agent:
        command, env = agent.exec_command("sh", "-c", REPORT), {"COLOUR": "secret-red"}
        agent.edit(0)
        first = run(command, workspace, env)
        for number, (cwd, changed, streams) in enumerate(
            [
                (workspace, {"SHLVL": "5", "CLAUDE_CODE_SESSION_ID": "new"}, {}),
                (workspace, {"COLOUR": "blue"}, {}),
                (workspace / "src", {"COLOUR": "blue"}, {}),
                (workspace / "src", {"COLOUR": "blue"}, {"stderr": subprocess.STDOUT}),
            ]
        ):
            with agent.until(FINISHED):
                agent.edit(number + 1)
            done = run(command, cwd, {**env, **changed}, **streams)
            if number == 0:
                assert (done.returncode, done.stdout, done.stderr) == (7, first.stdout, b"secret-red\n")
        assert run(agent.exec_command("echo", "unlisted"), workspace).stdout == b"unlisted\n"
        assert agent.outcomes() == ["not_guessed", "hit", "not_guessed", "not_guessed", "hit"]
    assert (workspace / "log").read_text().count("return") == 3
    assert not [
        file for file in agent.state.rglob("*") if file.is_file() and b"secret-red" in file.read_bytes()
    ]


def test_a_command_that_is_stopped_or_loses_its_proxy_ends_as_it_would_alone(backend, tmp_path, workspace):
    script = (
        "sleep 0.06; case $PWD in *sandboxes*) sleep 100;; esac; echo real; test -e shop.py || exec sleep 100"
    )
    with script_loop(tmp_path, workspace, "exec", backend.name) as agent:

        def start():
            command = agent.exec_command("sh", "-c", script)
            pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            return subprocess.Popen(command, cwd=workspace, env=environment(), **pipes)

        with start() as stopped:
            assert stopped.stdout.readline() == b"real\n"
            stopped.terminate()
            assert stopped.wait() == -signal.SIGTERM
        with agent.until(STARTED):
            agent.edit(1)
        with agent.until("joined"):
            joined = start()
        with joined:
            agent.client.process.kill()
            assert (joined.stdout.read(), joined.wait()) == (b"real\n", 0)


@pytest.mark.parametrize("era", [OLDER, STATELESS])
def test_the_server_for_exec_has_no_tools_and_needs_no_commands(backend, tmp_path, workspace, era):
    with proxied(tmp_path, workspace, "exec", {}, era) as agent:
        agent.edit(1)
        assert agent.client.tools == []
        assert psutil.Process(agent.client.process.pid).children() == []
        assert agent.shell("echo direct") == (0, "direct\n")


def test_of_two_clients_proxies_the_commands_own_is_asked_first(backend):
    ours, theirs = f"place-9-{os.getppid()}-1", "place-2-99999999-1"
    assert nearest_first([theirs, ours]) == [ours, theirs]


@pytest.mark.parametrize(
    ("pattern", "argv", "listed"),
    [
        ("pytest *", "pytest", True),
        ("pytest *", "pytest -q tests", True),
        ("npm test", "npm test --watch", False),
        ("make test-*", "make test-unit", True),
        ("make test-*", "make test-unit install", False),
    ],
)
def test_commands_are_listed_word_by_word(backend, pattern, argv, listed):
    assert ExecConfig(commands=pattern).lists(argv.split()) is listed
