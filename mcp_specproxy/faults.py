"""Faults: exceptions that the proxy has swallowed in order to go on relaying.

Each distinct fault has a file in the state folder. Its first line says what failed and where, and each byte
after that line is one occurrence, so any number of processes can count with no lock and no store. The
exception's text is not kept, because it may quote arguments or credentials.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mcp_specproxy.state import private_dir

FOLDER = "faults"
MAX_LISTED = 5
LOG_VARIABLE = "SPECPROXY_FAULT_LOG"
"""Names a file that gets the traceback of every fault. The tests fail if anything is written to it."""

_states: list[Path] = []


class Fault(NamedTuple):
    """One distinct fault, with how often it has happened."""

    what: str
    times: int
    last: float
    """In seconds since the epoch."""


def count_faults_in(state: Path) -> None:
    """From now on, count this process's faults in this state folder."""
    _states[:] = [state]


def first_cause(error: BaseException) -> BaseException:
    """The first exception inside any groups that tasks have wrapped around it."""
    return first_cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def note_fault(part: str, error: BaseException) -> str:
    """Count one occurrence. Returns what tells this fault from others: its part, type and place."""
    import hashlib
    import traceback

    error = first_cause(error)
    places = [
        (Path(frame.f_code.co_filename), line) for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    ours = [place for place in places if place[0].is_relative_to(Path(__file__).parent)] or places
    where = f" at {ours[-1][0].name}:{ours[-1][1]}" if ours else ""
    what = f"{' '.join(part.split())}: {type(error).__name__}{where}"

    with suppress(OSError):
        if log := os.environ.get(LOG_VARIABLE):
            with open(log, "a", encoding="utf-8") as file:
                file.write(f"FAULT {what}\n{''.join(traceback.format_exception(error))}")
    with suppress(OSError):
        for state in _states:
            path = private_dir(state, FOLDER) / hashlib.sha256(what.encode()).hexdigest()[:16]
            with suppress(FileExistsError), open(path, "xb") as first:
                first.write(what.encode() + b"\n")
            with open(path, "ab") as count:
                count.write(b".")
    return what


def read_faults(state: Path, since: float = 0.0) -> list[Fault]:
    """The faults that last happened after `since`, most frequent first. Each counts from its first time."""
    faults = []
    with suppress(OSError):
        for path in (state / FOLDER).iterdir():
            with path.open("rb") as file:
                line = file.readline()
                status = os.fstat(file.fileno())
            if status.st_mtime >= since:
                what = line.decode(errors="replace").strip()
                faults.append(Fault(what, status.st_size - len(line), status.st_mtime))
    return sorted(faults, key=lambda fault: -fault.times)


def describe_faults(faults: Sequence[Fault]) -> str:
    """One sentence with the total, and the most frequent faults."""
    total = sum(fault.times for fault in faults)
    listed = "; ".join(f"{fault.what} ({fault.times})" for fault in faults[:MAX_LISTED])
    more = f"; and {len(faults) - MAX_LISTED} more" if len(faults) > MAX_LISTED else ""
    noun = "fault" if total == 1 else "faults"
    return f"{total} internal {noun}, after which calls were still relayed: {listed}{more}"


def forget_faults(state: Path) -> None:
    """Erase the counts."""
    for path in (state / FOLDER).glob("*"):
        path.unlink(missing_ok=True)
