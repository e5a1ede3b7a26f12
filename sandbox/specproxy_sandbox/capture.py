"""Runs a plain command on a fork, and keeps what it prints."""

import os
import selectors
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace

from specproxy_sandbox.errors import RunRefused
from specproxy_sandbox.process import INHERITED_UMASK, Process
from specproxy_sandbox.run import Run
from specproxy_sandbox.view import unread

# The output waits in memory until it is asked for.
MAX_OUTPUT_BYTES = 16 * 2**20
PIPE_BYTES = 2**20


@dataclass(frozen=True, slots=True)
class Setting:
    """What a command inherits besides its directory and environment."""

    merged: bool = False
    """stdout and stderr are one stream."""
    piped_input: bool = False
    """stdin is a pipe, not the null device. What will come through it is unknown, so it must not be read."""
    umask: int = INHERITED_UMASK


@dataclass(frozen=True, slots=True)
class Outcome:
    """A finished command's exit status and output."""

    status: int
    stdout: bytes
    stderr: bytes
    merged: bytes | None = field(default=None, compare=False)
    """Both streams in the order of their writes. None where that is not known."""


class Capture:
    """A command that is running on a fork, with its output going to pipes."""

    def __init__(self, run: Run, setting: Setting) -> None:
        """Start the command. `wait` must follow, and then `process.close`."""
        self._run = run
        self._piped_input = setting.piped_input
        self._chunks: list[tuple[int, bytes]] = []
        self._is_in_order = True
        launch = run.launch
        if launch.view and not setting.merged:
            launch = replace(launch, view=launch.view._replace(keeps_order=True))
        with ExitStack() as ours, ExitStack() as theirs:
            self._stdin = _one_byte_pipe() if setting.piped_input else os.open(os.devnull, os.O_RDONLY)
            self._stdout, stdout = _output_pipe()
            self._stderr, stderr = _output_pipe()
            for descriptor in (self._stdin, self._stdout, self._stderr):
                ours.callback(os.close, descriptor)
            for descriptor in (stdout, stderr):
                theirs.callback(os.close, descriptor)
            streams = (self._stdin, stdout, stdout if setting.merged else stderr)
            self.process = Process(run.fork, launch, streams, setting.umask)
            run.follow(self.process)
            self._descriptors = ours.pop_all()

    def wait(self) -> Outcome:
        """Wait for the command to end, and collect its output and its changes.

        Raises:
            RunRefused: the outcome cannot stand in for a real run's.
        """
        with self._descriptors, ThreadPoolExecutor(1) as reader:
            reading = reader.submit(self._read)
            try:
                status = self.process.wait()
                self._run.check_state(self.process)
            finally:
                self.process.stop()
                reading.result()
            if self._piped_input and not os.read(self._stdin, 1):
                raise RunRefused("the command reads its standard input")
        outcome = self.so_far(status)
        self._run.collect((outcome.stdout + outcome.stderr).decode(errors="replace"))
        return outcome

    def so_far(self, status: int = 0) -> Outcome:
        """The output until now. Safe to call from any thread."""
        chunks = self._chunks.copy()
        stdout = self._joined(chunk for pipe, chunk in chunks if pipe == self._stdout)
        stderr = self._joined(chunk for pipe, chunk in chunks if pipe == self._stderr)
        if not self._is_in_order:
            merged = None
        elif stdout and stderr:
            merged = self._joined(chunk for _, chunk in chunks)
        else:
            merged = stdout + stderr
        return Outcome(status, stdout, stderr, merged)

    def _joined(self, chunks: Iterable[bytes]) -> bytes:
        """The chunks as one output, with the workspace's paths for a relocated fork's."""
        output = b"".join(chunks)
        relocation = self._run.fork.relocation
        return os.fsencode(relocation.outward(os.fsdecode(output))) if relocation else output

    def _read(self) -> None:
        """Take the output as it comes. Bytes that wait while the other pipe is empty came before its next."""
        sizes = {self._stdout: 0, self._stderr: 0}
        with selectors.DefaultSelector() as selector:
            for pipe in sizes:
                selector.register(pipe, selectors.EVENT_READ)
            while selector.get_map():
                pipe = selector.select()[0][0].fd
                waiting = unread(pipe)
                if not waiting:
                    selector.unregister(pipe)
                    continue
                other_pipe = self._stderr if pipe == self._stdout else self._stdout
                if unread(other_pipe):
                    self._is_in_order = False
                self._chunks.append((pipe, os.read(pipe, waiting)))
                sizes[pipe] += waiting
                if sizes[pipe] > MAX_OUTPUT_BYTES:
                    self.process.stop()
                    raise RunRefused(f"the command prints more than {MAX_OUTPUT_BYTES:,} bytes")


def _output_pipe() -> tuple[int, int]:
    reading, writing = os.pipe()
    if sys.platform == "linux":
        import fcntl

        # Node drops what a full pipe has not taken when it exits. A file, as a real run may have, takes all.
        with suppress(OSError):
            fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
    return reading, writing


def _one_byte_pipe() -> int:
    reading, writing = os.pipe()
    os.write(writing, b"\n")
    os.close(writing)
    return reading


def capture(run: Run, setting: Setting | None = None) -> Outcome:
    """Run a command on its fork to the end, and return its outcome. Raises as `Capture.wait` does."""
    started = Capture(run, setting or Setting())
    try:
        return started.wait()
    finally:
        started.process.close()
