"""The benchmarks that import each other start as modules."""

import subprocess
import sys

import pytest

from tests.support.programs import ROOT


@pytest.mark.parametrize("name", ["eviction", "model_speculator", "gateway_load"])
def test_a_benchmark_starts(name):
    pytest.importorskip("numpy")
    command = [sys.executable, "-m", f"benchmarks.{name}", "--help"]
    ran = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert ran.stdout.startswith("usage:"), ran.stderr
