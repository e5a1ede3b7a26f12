"""The stdio transport, for a client or an upstream."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

import anyio

from mcp_specproxy.wire.lines import HIGH_WATER_BYTES, Lines
from mcp_specproxy.wire.message import Message
from mcp_specproxy.wire.process import Program, ServerProcess
from mcp_specproxy.wire.transport import Closed

DRAIN_POLL_S = 0.002
# A process's output ends a moment before its status can be read.
STATUS_WAIT_S = 0.2


class Stdio:
    """A `Transport` over `Lines` that have been started. Make it on the event loop."""

    def __init__(
        self,
        lines: Lines,
        how_it_ended: Callable[[], str] = lambda: "the connection closed",
        pid: int | None = None,
    ) -> None:
        self.pid = pid
        self._lines = lines
        self._how_it_ended = how_it_ended
        # anyio has no way for a thread to wake the loop without waiting for it.
        self._loop = asyncio.get_running_loop()
        self._arrived = asyncio.Event()
        self._may_read = False
        self._is_reading = False
        self._is_paused = False
        lines.on_arrival = self._wake

    def send(self, message: Message) -> None:
        self._lines.send(message)

    async def drain(self) -> None:
        while self._lines.queued_bytes > HIGH_WATER_BYTES:
            await anyio.sleep(DRAIN_POLL_S)

    async def receive(self) -> Message:
        while True:
            self._arrived.clear()
            ended = self._lines.ended
            if message := self._lines.take():
                self._resume()
                return message
            if ended and self._lines.problem:
                raise Closed(self._lines.problem)
            if ended:
                raise Closed(await anyio.to_thread.run_sync(self._how_it_ended))
            await self._arrived.wait()

    @contextmanager
    def reading_on_the_loop(self) -> Iterator["Stdio"]:
        """Let the event loop read during the block. That spares each message a switch of threads."""
        self._may_read = os.name == "posix"
        self._lines.take_over = self._take_over
        try:
            yield self
        finally:
            self._may_read = False
            self._hand_back()

    def _take_over(self) -> bool:
        with suppress(RuntimeError):
            if self._may_read:
                self._loop.call_soon_threadsafe(self._watch)
                return True
        return False

    def _watch(self) -> None:
        try:
            if self._may_read:
                self._loop.add_reader(self._lines.read_fd, self._read)
                self._is_reading = True
                return
        except OSError:
            # An event loop cannot watch a plain file.
            self._may_read = False
        self._lines.read_in_thread()

    def _read(self) -> None:
        if not self._lines.read_once():
            self._is_reading = False
            self._loop.remove_reader(self._lines.read_fd)
            self._lines.end_reading()
        elif self._lines.is_full:
            self._is_paused = True
            self._loop.remove_reader(self._lines.read_fd)
        self._arrived.set()

    def _resume(self) -> None:
        if self._is_reading and self._is_paused and not self._lines.is_full:
            self._is_paused = False
            self._loop.add_reader(self._lines.read_fd, self._read)

    def _hand_back(self) -> None:
        if self._is_reading:
            self._is_reading = False
            self._loop.remove_reader(self._lines.read_fd)
            self._lines.read_in_thread()

    def _wake(self) -> None:
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._arrived.set)


def transport_of(process: ServerProcess) -> Stdio:
    """A transport to a server whose lines have been started. When it closes, it gives the exit status."""

    def how_it_ended() -> str:
        process.exited.wait(STATUS_WAIT_S)
        return process.how_it_ended()

    return Stdio(process.lines, how_it_ended, process.child.pid)


@asynccontextmanager
async def open_stdio(program: Program) -> AsyncIterator[Stdio]:
    """Run a stdio server during the block.

    Raises:
        UserError: the program cannot be started.
    """
    process = ServerProcess(program)
    try:
        process.lines.start()
        yield transport_of(process)
    finally:
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(process.stop)
