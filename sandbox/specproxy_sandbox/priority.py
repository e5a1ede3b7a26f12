"""Lowering a run's priority so that real work goes first, and restoring it when a real call joins the run.

Only reversible means are used. An ordinary user can raise a process's niceness but never lower it again.
Linux does let them move a whole session's niceness, and its disk priority, both ways.
"""

import os
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

# A tenth of the processor under contention. With less, tests that have time limits would starve and fail.
NICENESS = 10
_LOWEST_DISK_LEVEL = 7
# Linux accepts one change of a session's niceness in 100 ms, from all ordinary users together.
_SESSION_RETRY = 0.05
_SESSION_TRIES = 20


def give_way(leader: psutil.Process) -> None:
    """Lower the priority of a new session's leader. Call it before there are children, which inherit it."""
    _set_session(leader, NICENESS, tries=1)
    if _can_lower_niceness():
        leader.nice(max(NICENESS, _own_niceness()))
    if sys.platform == "linux":
        leader.ionice(psutil.IOPRIO_CLASS_BE, _LOWEST_DISK_LEVEL)


def restore(leader: psutil.Process) -> None:
    """Give the leader and all its descendants normal priority again."""
    # Twice, for children that were born during the first pass.
    for _ in range(2):
        for thread in _threads([leader, *leader.children(recursive=True)]):
            with suppress(psutil.Error):
                if sys.platform == "linux":
                    psutil.Process(thread).ionice(psutil.IOPRIO_CLASS_NONE)
                psutil.Process(thread).nice(_own_niceness())
    _set_session(leader, 0, tries=_SESSION_TRIES)


def _threads(processes: Iterable[psutil.Process]) -> Iterable[int]:
    for process in processes:
        with suppress(psutil.Error):
            if psutil.LINUX:
                yield from (thread.id for thread in process.threads())
            else:
                yield process.pid


def _own_niceness() -> int:
    return os.getpriority(os.PRIO_PROCESS, 0)


def _can_lower_niceness() -> bool:
    if sys.platform != "linux":
        return os.geteuid() == 0
    limit = psutil.Process().rlimit(psutil.RLIMIT_NICE)[0]
    # Root in a container usually lacks the capability.
    capabilities = Path("/proc/self/status").read_text().partition("CapEff:")[2].split()[0]
    cap_sys_nice = 1 << 23
    return bool(int(capabilities, 16) & cap_sys_nice) or limit < 0 or limit >= 20 - _own_niceness()


def _set_session(leader: psutil.Process, niceness: int, tries: int) -> None:
    for tries_left in reversed(range(tries)):
        try:
            Path(f"/proc/{leader.pid}/autogroup").write_text(str(niceness))
        except BlockingIOError:
            if tries_left:
                time.sleep(_SESSION_RETRY)
        except OSError:
            return
        else:
            return
