"""Runs a command for real under `specproxy exec`, which stays to tell the proxy how it ended."""

import os
import select
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

_PASSED_ON = ("SIGTERM", "SIGHUP", "SIGINT", "SIGQUIT", "SIGUSR1", "SIGUSR2")
_FROM_THE_KEYBOARD = ("SIGINT", "SIGQUIT")
_CHUNK_BYTES = 1 << 16
# A daemon may hold a pipe open after the command has ended.
_EXIT_POLL_S = 0.1


class Ending(NamedTuple):
    """How a command that ran here has ended."""

    pid: int
    wait_status: int
    outputs: list[bytes]

    @property
    def status(self) -> int:
        """Its exit status, or the negative number of the signal that killed it."""
        return os.waitstatus_to_exitcode(self.wait_status)


def run_child(argv: Sequence[str], env: Mapping[str, str], merged: bool = False, keep: int = 0) -> Ending:
    """Run a command, and keep the last `keep` bytes of stdout and stderr. With `keep` 0 they are not touched.

    Raises:
        OSError: the command has not started.
    """
    children: list[subprocess.Popen[bytes]] = []
    early: list[int] = []

    def pass_signal(number: int, frame: object) -> None:
        if not children:
            early.append(number)
        # A terminal has sent it to the command already.
        elif signal.Signals(number).name in _FROM_THE_KEYBOARD and _in_the_foreground():
            return
        elif children[0].returncode is None:
            os.kill(children[0].pid, number)

    for number in (signal.Signals[name] for name in _PASSED_ON):
        # As under nohup: a signal that is ignored stays so for the command.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, pass_signal)
    pipe = subprocess.PIPE if keep else None
    stderr = subprocess.STDOUT if keep and merged else pipe
    child = subprocess.Popen(argv, env=env, stdout=pipe, stderr=stderr, close_fds=False)
    children.append(child)
    for received in early:
        os.kill(child.pid, received)
    outputs, wait_status = _copy_output(child, keep)
    if wait_status is None:
        wait_status = os.waitpid(child.pid, 0)[1]
    child.returncode = os.waitstatus_to_exitcode(wait_status)
    return Ending(child.pid, wait_status, outputs)


def _in_the_foreground() -> bool:
    with suppress(OSError), open("/dev/tty", "rb") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def _copy_output(child: subprocess.Popen[bytes], keep: int) -> tuple[list[bytes], int | None]:
    """Pass the output on. Returns what is kept of it, and the wait status if that is known already."""
    wait_status = None
    kept = {1: b"", 2: b""}
    open_pipes = {source: stream for source, stream in ((child.stdout, 1), (child.stderr, 2)) if source}
    while open_pipes:
        if wait_status is None:
            ended_pid, status = os.waitpid(child.pid, os.WNOHANG)
            if ended_pid:
                wait_status = status
                child.returncode = os.waitstatus_to_exitcode(status)
        ended = wait_status is not None
        ready = select.select(list(open_pipes), [], [], 0 if ended else _EXIT_POLL_S)[0]
        if ended and not ready:
            break
        for source in ready:
            stream = open_pipes[source]
            chunk = os.read(source.fileno(), _CHUNK_BYTES)
            kept[stream] = (kept[stream] + chunk)[-keep:]
            if not chunk or not _pass_on(chunk, stream):
                source.close()
                del open_pipes[source]
    return list(kept.values()), wait_status


def _pass_on(chunk: bytes, stream: int) -> bool:
    with suppress(OSError):
        with open(stream, "wb", closefd=False) as destination:
            destination.write(chunk)
        return True
    return False
