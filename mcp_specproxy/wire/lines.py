"""Messages as lines over two file descriptors.

Threads do the reading and writing. They work on any kind of file and on Windows, they leave an inherited
descriptor's blocking mode alone, and they can relay the handshake before an event loop has been imported.
Where it can, an event loop then takes the reading over: see `stdio.py`.
"""

import os
import select
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress

from mcp_specproxy.errors import logger
from mcp_specproxy.wire.incoming import OUT_OF_MEMORY, Dropped, Incoming
from mcp_specproxy.wire.message import INVALID_REQUEST, Message

READ_BYTES = 256 * 1024
# Enough that a burst of ordinary messages never waits.
HIGH_WATER_BYTES = 4 * 2**20


class Lines:
    """A two-way connection with one message on each line. A descriptor is closed when its side ends."""

    def __init__(self, read_fd: int, write_fd: int) -> None:
        self.ended = False
        self.problem: str | None = None
        """Why the reading stopped before the end of the file."""
        self.queued_bytes = 0
        self.on_arrival: Callable[[], None] = lambda: None
        """Called from the reading thread when `take` has something new, or `ended` is set."""
        self.take_over: Callable[[], bool] = lambda: False
        """Asked in the reading thread between reads. True ends the thread: someone else calls `read_once`."""
        self.read_fd = read_fd
        self._write_fd = write_fd
        self._intercept: Callable[[Message], bool] = lambda message: False
        self._incoming = Incoming()
        self._inbox: deque[Message] = deque()
        self._inbox_bytes = 0
        self._reading = threading.Condition()
        self._outbox: deque[bytes | memoryview] = deque()
        self._writing = threading.Condition()
        self._open = True

    def start(self, intercept: Callable[[Message], bool] = lambda message: False) -> "Lines":
        """Start the threads that read and write.

        `intercept` sees each message first, in the reading thread, and keeps it by answering True.
        """
        self._intercept = intercept
        self.read_in_thread()
        threading.Thread(target=self._write, daemon=True).start()
        return self

    @property
    def is_full(self) -> bool:
        """Whether reading should pause until some messages have been taken."""
        return self._inbox_bytes > HIGH_WATER_BYTES and self._open

    def read_in_thread(self) -> None:
        threading.Thread(target=self._read, daemon=True).start()

    def read_once(self) -> bool:
        """Wait for some bytes, and queue the messages that they complete. False if no more can follow."""
        try:
            chunk = self._next_chunk()
            for arrival in self._arrivals(chunk or b"\n"):
                if isinstance(arrival, Dropped):
                    self._refuse(arrival)
                elif arrival:
                    self._deliver(arrival)
        except MemoryError:
            # Some bytes are lost, and with them perhaps a message that somebody waits for.
            self._incoming = Incoming()
            self.problem = OUT_OF_MEMORY
        if self.problem:
            logger.warning("closing the connection, since %s", self.problem)
            return False
        return bool(chunk)

    def end_reading(self) -> None:
        """Close the reading side. Whoever was reading calls this once, when `read_once` has said False."""
        os.close(self.read_fd)
        self.ended = True
        self.on_arrival()

    def take(self) -> Message | None:
        with self._reading:
            if not self._inbox:
                return None
            message = self._inbox.popleft()
            self._inbox_bytes -= message.size
            self._reading.notify()
            return message

    def send(self, message: Message) -> None:
        pieces = message.pieces(after=b"\n")
        with self._writing:
            if self._open and not (len(pieces) == 1 and self._wrote_at_once(pieces[0])):
                self._outbox += pieces
                self.queued_bytes += sum(map(len, pieces))
                self._writing.notify_all()

    def finish(self) -> None:
        """Give the peer an end of file, after what is queued."""
        with self._writing:
            self._open = False
            self._writing.notify_all()

    def flush(self, timeout: float) -> None:
        with self._writing:
            self._writing.wait_for(lambda: not self._outbox, timeout)

    def _wrote_at_once(self, line: bytes | memoryview) -> bool:
        """Write a line without the thread if that cannot block, as for a short one on a ready descriptor."""
        if sys.platform == "win32":
            return False
        if self._outbox or len(line) > select.PIPE_BUF:
            return False
        ready = select.poll()
        ready.register(self._write_fd, select.POLLOUT)
        if ready.poll(0) != [(self._write_fd, select.POLLOUT)]:
            return False
        with suppress(OSError):
            return os.write(self._write_fd, line) == len(line)
        return False

    def _write(self) -> None:
        with suppress(OSError):
            while True:
                with self._writing:
                    self._writing.wait_for(lambda: self._outbox or not self._open)
                    if not self._outbox:
                        break
                    rest = memoryview(self._outbox[0])
                while rest:
                    try:
                        rest = rest[os.write(self._write_fd, rest) :]
                    except BlockingIOError:
                        select.select([], [self._write_fd], [])
                with self._writing:
                    self.queued_bytes -= len(self._outbox.popleft())
                    self._writing.notify_all()
        with self._writing:
            self._open = False
            self.queued_bytes = 0
            self._outbox.clear()
            self._writing.notify_all()
            os.close(self._write_fd)

    def _read(self) -> None:
        handed_over = False
        try:
            while not handed_over:
                with self._reading:
                    while self.is_full:
                        self._reading.wait(1)
                if not self.read_once():
                    break
                if self._inbox:
                    self.on_arrival()
                handed_over = not self.is_full and self.take_over()
        finally:
            if not handed_over:
                self.end_reading()

    def _next_chunk(self) -> bytes:
        """Wait for some bytes. There are none at the end of the file."""
        while True:
            try:
                return os.read(self.read_fd, READ_BYTES)
            except BlockingIOError:
                select.select([self.read_fd], [], [])
            except OSError:
                return b""

    def _arrivals(self, chunk: bytes) -> Iterator[Message | Dropped | None]:
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            yield self._incoming.add(end)
            yield self._incoming.finish(padding=b"\r")
            self._incoming = Incoming()
        if rest:
            yield self._incoming.add(rest)

    def _deliver(self, message: Message) -> None:
        if not self._intercept(message):
            with self._reading:
                self._inbox.append(message)
                self._inbox_bytes += message.size

    def _refuse(self, dropped: Dropped) -> None:
        """Give an error to whoever waits for this message, or for its reply."""
        known = dropped.envelope
        if known.is_reply:
            self._deliver(Message.failure(known.id, dropped.problem))
        elif known.is_request:
            self.send(Message.failure(known.id, dropped.problem, INVALID_REQUEST))
        elif dropped.is_untraceable:
            # Only the end of the connection reaches them all.
            self.problem = dropped.problem


def take_standard_streams() -> Lines:
    """Take stdin and stdout for the client's messages.

    From here on, whatever a library prints goes to stderr, and no child can read the client's messages.
    """
    client = Lines(os.dup(0), os.dup(1))
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return client
