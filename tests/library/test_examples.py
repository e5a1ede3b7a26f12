"""The examples, and the code in the library's manual, run as a user would run them."""

import json
import re
import subprocess
import sys
from contextlib import ExitStack

import pytest
import sqlalchemy as sa

from benchmarks.agents.deployment import FOLLOW_UPS, started
from mcp_specproxy.state import state_dir
from mcp_specproxy.store.database import opened_store
from tests.conversations.test_frameworks import answer
from tests.support.programs import ROOT


@pytest.mark.integration
@pytest.mark.parametrize("framework", ["openai_agents", "langchain", "pydantic_ai"])
def test_an_example_gives_the_shops_answers_and_its_follow_up_reads_hit(framework):
    with ExitStack() as stack:
        process = stack.enter_context(started(sys.executable, "-m", f"examples.with_{framework}"))
        said = {line["customer"]: line["answer"] for line in map(json.loads, process.stdout)}
        assert process.wait() == 0 and said == {number: answer(number) for number in range(10)}
        connection = stack.enter_context(stack.enter_context(opened_store(state_dir())).connect())
        calls = connection.execute(
            sa.text("SELECT tool, outcome FROM ledger WHERE kind = 'call' ORDER BY started")
        ).all()
    outcomes = [outcome for tool, outcome in calls if tool in FOLLOW_UPS]
    # The last six customers come after probation. A busy machine makes a guess late, or its result old
    # enough for another check.
    assert len(outcomes) == 30 and set(outcomes[12:]) <= {"hit", "probation", "late"}
    assert outcomes[12:].count("hit") >= 12


def test_the_code_in_the_manual_runs(tmp_path):
    pages = [(ROOT / name).read_text() for name in ("docs/library.md", "README.md")]
    for page in pages:
        blocks = re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
        assert blocks
        (script := tmp_path / "page.py").write_text("\n".join(blocks))
        done = subprocess.run([sys.executable, script], capture_output=True, text=True, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
