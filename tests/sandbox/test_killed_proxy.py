"""A real proxy, killed during a promotion. With SANDBOX_ROUNDS set, at every step in turn."""

import itertools
import os
import shutil

import pytest

from specproxy_sandbox.journal import STAGING
from tests.sandbox import killing
from tests.sandbox.loop import FINISHED, script_loop
from tests.sandbox.projects import repository, sh, tree
from tests.support.wire import eventually

EVERY_STEP = "SANDBOX_ROUNDS" in os.environ
HALF_WAY = 15
SCRIPT = "sleep 0.06; test -s shop.py || exit 0; echo run | tee -a c.txt >> new; rm -r build"
KILL_AT_TIDYING = f"""import os, sys
def hook(event, arguments):
    if event == "shutil.rmtree" and str(arguments[0]).endswith("project/{STAGING}"):
        os.kill(os.getpid(), 9)
sys.addaudithook(hook)
"""


@pytest.mark.timeout(3600 if EVERY_STEP else 180)
@pytest.mark.parametrize("route", ["exec", "mcp"])
def test_the_next_start_finds_the_whole_promotion_or_none_of_it(tmp_path, monkeypatch, route):
    shutil.copy(killing.__file__, tmp_path / "sitecustomize.py")
    for step in itertools.count() if EVERY_STEP else [HALF_WAY]:
        folder = tmp_path / str(step)
        project, twin = repository(folder / "project"), folder / "twin"
        with monkeypatch.context() as patch:
            patch.setenv("PYTHONPATH", str(tmp_path))
            patch.setenv("KILL_BEFORE", str(step))
            with script_loop(folder, project, route, "worktree") as agent:
                agent.shell(SCRIPT)
                with agent.until(FINISHED):
                    agent.edit(1)
                shutil.copytree(project, twin)
                if route == "exec":
                    # It undoes the promotion itself, and then runs the command.
                    agent.shell(SCRIPT)
                else:
                    agent.client.begin_call("run", command=SCRIPT)
                    eventually(lambda a=agent: a.client.process.poll() or "hit" in a.outcomes())
                promoted = "hit" in agent.outcomes()
                # The kill can also fall between the log's line and the reply.
                killed = not promoted or agent.client.process.poll() is not None
        states = [tree(twin)]
        for _ in range(2):
            sh(twin, SCRIPT, check=False)
            states.append(tree(twin))
        if route == "mcp":
            assert EVERY_STEP or tree(project, without=(".git", STAGING)) not in states
            with script_loop(folder, project, route, "worktree") as agent:
                agent.shell("true")
        runs = states.index(tree(project))
        print(step, killed, runs)
        # A kill after the commit leaves the run's changes in. Only `exec` finds its answer.
        assert runs in ((1,) if route == "exec" else (0, 1) if EVERY_STEP else (0,))
        if promoted:
            break


def test_exec_finds_the_answer_of_a_proxy_that_died_after_its_commit(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(KILL_AT_TIDYING)
    project = repository(tmp_path / "project")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with script_loop(tmp_path, project, "exec", "worktree") as agent:
        agent.shell(script := f"{SCRIPT}; cat new; exit 3")
        with agent.until(FINISHED):
            agent.edit(1)
        assert agent.shell(script) == (3, "run\n")
        assert agent.client.process.wait() == -9
    assert not (project / STAGING).exists()
    assert list(agent.state.glob("sandboxes/journals/*")) == []
