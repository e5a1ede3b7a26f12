"""The record that lets a promotion happen whole or not at all.

1. An empty journal is written. From here on, the staging folder is ours to remove.
2. New files are copied to the staging folder, which lies in the workspace so that renames are atomic.
3. The journal is written with the steps, and they are taken. The run's answer is written to a file.
4. The journal is emptied. This is the commit: before it a recovery undoes, after it only tidies.
5. The staging folder and the journal are removed.

Undoing removes the answer. So after a recovery, whoever waited for the run finds its answer if its changes
are in, and must not run it again.

The journal lies outside the workspace: one that came with a cloned repository must never be obeyed.
"""

import errno
import hashlib
import json
import logging
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from specproxy_sandbox import steps
from specproxy_sandbox.errors import RunRefused
from specproxy_sandbox.paths import remove
from specproxy_sandbox.repository import top_level
from specproxy_sandbox.snapshot import Stamp
from specproxy_sandbox.steps import PromotionStep
from specproxy_sandbox.view import STAGING

logger = logging.getLogger("specproxy.sandbox")

# The lock is held for one check and one promotion. Beyond this, running the real call is the quicker way.
TURN_TIMEOUT = 10
_TURN_POLL = 0.005
# Errors from undoing a step which mean that the user has since changed that path.
_USER_CHANGED_IT = {errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENOTEMPTY, errno.EEXIST}


class Answer(NamedTuple):
    """What a promoted run's caller is to be told, and the file in which it will look if the proxy dies."""

    file: Path
    content: bytes


class Journal:
    """Makes one workspace's promotions atomic, by recording their steps so that they can be undone."""

    def __init__(self, home: Path, workspace: str) -> None:
        self.workspace = workspace
        self.staging = f"{workspace}/{STAGING}"
        self._file = home / "journals" / f"{hashlib.sha256(os.fsencode(workspace)).hexdigest()[:16]}.json"

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Lock the workspace against other processes, and first undo any promotion that was cut off.

        Raises:
            RunRefused: another process holds it for too long.
        """
        # The folder itself is the lock: it leaves no file, and holds between different state folders.
        descriptor = os.open(top_level(self.workspace), os.O_RDONLY)
        try:
            deadline = time.monotonic() + TURN_TIMEOUT
            while not try_lock(descriptor):
                if time.monotonic() > deadline:
                    raise RunRefused("another process holds the workspace")
                time.sleep(_TURN_POLL)
            self.unwind()
            yield
        finally:
            os.close(descriptor)

    def begin(self) -> None:
        """Start a promotion: write an empty journal, and make the staging folder."""
        if os.path.lexists(self.staging):
            raise RunRefused(f"{self.staging} was left by a proxy with another state folder; start that one")
        self._write([])
        os.mkdir(self.staging, 0o700)
        Path(self.staging, ".gitignore").write_text("*\n")

    def new_file(self, number: int) -> str:
        """Where the file for the step with this number is staged."""
        return f"{self.staging}/{number}.new"

    def take(self, planned: Sequence[PromotionStep], answer: Answer | None) -> None:
        """Record the steps, take them, and write the answer. Until `commit`, `unwind` undoes all that."""
        self._write(planned, answer)
        for number, step in enumerate(planned):
            steps.apply(step, self.workspace, self.new_file(number), self._old_file(number))
        if answer:
            answer.file.write_bytes(answer.content)

    def commit(self) -> None:
        """Make the steps final."""
        self._write([])

    def unwind(self) -> None:
        """Undo the steps that were not committed, and tidy up."""
        if not self._file.exists():
            return
        journal = _read(self._file)
        if journal.get("answer"):
            Path(journal["answer"]).unlink(missing_ok=True)
        # Without its staging folder, this is not the workspace that the steps were taken in.
        recorded = journal["steps"] if os.path.isdir(self.staging) else []
        for number, (action, path, old, new) in reversed(list(enumerate(recorded))):
            step = PromotionStep(action, path, old and Stamp(*old), new and Stamp(*new))
            try:
                steps.undo(step, self.workspace, self._old_file(number))
            except OSError as error:
                if error.errno not in _USER_CHANGED_IT:
                    raise
        if recorded:
            self._write([])
        remove(self.staging)
        self._file.unlink()

    def _old_file(self, number: int) -> str:
        return f"{self.staging}/{number}.old"

    def _write(self, planned: Sequence[PromotionStep], answer: Answer | None = None) -> None:
        self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = self._file.with_suffix(".draft")
        journal = {"workspace": self.workspace, "steps": planned, "answer": answer and str(answer.file)}
        draft.write_text(json.dumps(journal))
        draft.replace(self._file)


def new_answer_file(home: Path) -> Path:
    """A name for an `Answer`'s file. It lies beside the journals, where only this user can read it."""
    return home / "journals" / f"{os.urandom(8).hex()}.answer"


def try_lock(descriptor: int) -> bool:
    """Take an exclusive lock on an open file or folder without waiting, and return whether that worked."""
    import fcntl  # Not at the top, so that this package can be imported on Windows.

    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _read(file: Path) -> Any:
    try:
        return json.loads(file.read_bytes())
    except ValueError as error:
        raise RunRefused(
            f"{file} is damaged; replaced files are in {STAGING}: look, then remove both"
        ) from error


def recover(home: Path) -> None:
    """Undo every promotion that a killed process left unfinished. Trouble with one does not stop the rest."""
    for file in (home / "journals").glob("*.json"):
        try:
            with Journal(home, _read(file)["workspace"]).turn():
                pass
        except FileNotFoundError:
            # Its promotion has just ended, or its workspace is on a disk that is not there today.
            continue
        except (RunRefused, OSError) as problem:
            logger.warning("sandbox: an unfinished promotion could not be undone: %s", problem)
