"""Whether runs can be observed on this machine."""

import os
import subprocess
import sys
from functools import cache

# The probe takes milliseconds unless the machine is overloaded.
PROBE_TIMEOUT = 30


@cache
def why_unobservable() -> str | None:
    """In words for the user, with what to do about it. None if runs can be observed."""
    if sys.platform != "linux" or os.uname().machine not in ("x86_64", "aarch64") or sys.maxsize < 2**32:
        return "runs can be observed only on Linux, on x86-64 or ARM64"
    code = "from specproxy_sandbox.observing.tracer import probe; probe()"
    tried = subprocess.run(
        [sys.executable, "-P", "-c", code],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=PROBE_TIMEOUT,
    )
    if tried.returncode:
        return (
            "observing runs needs Linux 5.3 and ptrace: set kernel.yama.ptrace_scope to 1 or less, "
            "and run the proxy under no debugger"
        )
    return None
