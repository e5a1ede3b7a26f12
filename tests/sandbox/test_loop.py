"""The product's main case, end to end."""

import re
import time

import pytest

from tests.sandbox.loop import FINISHED, PYTEST, STARTED, make_project, pytest_loop, run, write_number
from tests.sandbox.projects import tree

CACHES = (".git", "__pycache__")


def without_times(output):
    return re.sub(r"in \d+\.\d+s", "", output)


@pytest.mark.integration
@pytest.mark.parametrize("route", ["exec", "mcp"])
def test_red_and_green_suites_are_served_as_a_direct_run_would_answer(backend, tmp_path, route):
    work = "time.sleep(2 * (total() == 2))"
    project, twin = make_project(tmp_path / "project", work), make_project(tmp_path / "twin", work)
    with pytest_loop(tmp_path, project, route, backend.name) as agent:
        agent.test()
        last_took = 0.0
        for number, moment in [(1, FINISHED), (2, STARTED), (3, FINISHED)]:
            began = time.monotonic()
            with agent.until(moment):
                agent.edit(number)
            # A run is joined only if its head start covers what observing cost the last one.
            time.sleep(last_took if moment == STARTED else 0)
            last_took = time.monotonic() - began
            assert (project / "last_run.txt").read_text() == str(number - 1)
            green, output = agent.test()
            assert green == (number == 2)
        assert agent.outcomes() == ["not_guessed", "probation", "hit", "hit"]
        assert agent.logged(STARTED) == 3
    write_number(twin, 3)
    assert without_times(run(PYTEST, twin).stdout.decode()).strip() in without_times(output)
    assert tree(project, without=CACHES) == tree(twin, without=CACHES)
