"""An exception that the proxy swallows is logged once, counted, shown, and fails a test."""

import json
import subprocess
import sys

import pytest

from mcp_specproxy import faults
from mcp_specproxy.errors import survive
from tests.support.programs import ROOT
from tests.support.scripted import Scripted
from tests.support.starting import specproxy
from tests.support.wire import eventually

BREAK_A_PREDICTOR = """
from mcp_specproxy.predict.rules import RulePredictor
RulePredictor.predict = lambda self: {}["a secret"]
"""


@pytest.mark.breaks("a part")
def test_each_distinct_fault_is_logged_once_and_every_one_is_counted(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(faults, "_states", [tmp_path])
    for _ in range(3):
        with survive("a part"):
            raise KeyError("first")
    with survive("a part"):
        raise ValueError("second")
    assert ["first" in record.message for record in caplog.records] == [True, False]
    assert [(fault.what.split(" at ")[0], fault.times) for fault in faults.read_faults(tmp_path)] == [
        ("a part: KeyError", 3),
        ("a part: ValueError", 1),
    ]


@pytest.mark.breaks("the rules predictor")
def test_stats_and_doctor_show_a_proxys_faults_until_they_are_forgotten(tmp_path):
    server, state = Scripted(tmp_path), ["--state-dir", tmp_path / "state"]
    (tmp_path / "sitecustomize.py").write_text(BREAK_A_PREDICTOR)
    with server.proxied(env={"PYTHONPATH": str(tmp_path)}) as client:
        eventually(lambda: client.text("get", id="a") == "first" and "KeyError" in client.stderr)
    [fault] = json.loads(specproxy("stats", "--json", *state).stdout)["faults"]
    assert fault["what"].startswith("the rules predictor: KeyError at loop.py")
    for shown in (specproxy("stats", *state).stdout, specproxy("doctor", *state).stdout):
        assert f"{fault['what']} ({fault['times']})" in shown
        assert "a secret" not in shown
    specproxy("forget", "--yes", *state)
    assert json.loads(specproxy("stats", "--json", *state).stdout)["faults"] == []


def test_a_fault_in_a_subprocess_fails_the_test_that_started_it(tmp_path):
    swallow = "from mcp_specproxy.errors import survive\nwith survive('a part'): 1 / 0"
    (tmp_path / "test_it.py").write_text(
        f"import subprocess, sys\ndef test_it(): subprocess.run([sys.executable, '-c', {swallow!r}])"
    )
    # With its root elsewhere, pytest would list every folder between that and this one.
    (tmp_path / "pytest.ini").touch()
    command = [sys.executable, "-m", "pytest", "-p", "tests.conftest", tmp_path]
    # In its usual temporary folder, it would spend seconds on removing those of earlier runs.
    command += ["--basetemp", tmp_path / "temp", "-p", "no:cacheprovider"]
    ran = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert ran.returncode == 1
    assert "swallowed 1 exceptions. The first, in a part: ZeroDivisionError" in ran.stdout
