"""The benchmarks on recorded sessions import each other, and start both as scripts and as modules."""

import subprocess
import sys

import pytest

from tests.support.programs import ROOT


@pytest.mark.parametrize(
    "command", [["-m", "benchmarks.eviction"], ["benchmarks/model_speculator.py"]], ids=["module", "script"]
)
def test_a_benchmark_starts(command):
    pytest.importorskip("numpy")
    ran = subprocess.run([sys.executable, *command, "--help"], cwd=ROOT, capture_output=True, text=True)
    assert ran.stdout.startswith("usage:"), ran.stderr
