"""The examples, and the code in the library's manual, run as a user would run them."""

import json
import subprocess
import sys

import pytest
import sqlalchemy as sa

from benchmarks.agents.deployment import FOLLOW_UPS, started
from mcp_specproxy.state import state_dir
from mcp_specproxy.store.database import opened_store
from tests.conversations.test_frameworks import answer
from tests.manual.pages import example


def recorded_calls():
    """The tool and the outcome of each real call in the store, in order."""
    query = sa.text("SELECT tool, outcome FROM ledger WHERE kind = 'call' ORDER BY started")
    with opened_store(state_dir()) as store, store.connect() as connection:
        return connection.execute(query).all()


@pytest.mark.integration
@pytest.mark.parametrize("framework", ["openai_agents", "langchain", "pydantic_ai"])
def test_an_example_gives_the_shops_answers_and_its_follow_up_reads_hit(framework):
    with started(sys.executable, "-m", f"examples.with_{framework}") as process:
        said = {line["customer"]: line["answer"] for line in map(json.loads, process.stdout)}
        assert process.wait() == 0 and said == {number: answer(number) for number in range(10)}
    outcomes = [outcome for tool, outcome in recorded_calls() if tool in FOLLOW_UPS]
    # The last six customers come after probation. A busy machine makes a guess late, or its result old
    # enough for another check.
    assert len(outcomes) == 30 and set(outcomes[12:]) <= {"hit", "probation", "late"}
    assert outcomes[12:].count("hit") >= 12


def waits_printed_by(folder, *titles):
    """Run the manual's examples as one script, which must end well and warn of nothing."""
    (folder / "page.py").write_text("\n".join(map(example, titles)))
    done = subprocess.run([sys.executable, "page.py"], capture_output=True, text=True, cwd=folder)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


@pytest.mark.integration
def test_the_manuals_line_for_each_framework_runs(tmp_path):
    assert len(waits_printed_by(tmp_path, "orders.py", "Agents SDK", "LangChain", "pydantic-ai")) == 5


@pytest.mark.integration
def test_the_manuals_first_example_is_checked_twice_and_then_hits(tmp_path):
    # On a busy machine a guess can come too late, and that call counts for nothing.
    for _ in range(3):
        waits_printed_by(tmp_path, "orders.py")
        outcomes = [outcome for _, outcome in recorded_calls() if outcome not in ("late", "not_guessed")]
        if "hit" in outcomes:
            break
    assert outcomes[:3] == ["probation", "probation", "hit"]
