"""Collecting the bytes of one message as they arrive, in bounded memory."""

import io
import re
from dataclasses import dataclass

from mcp_specproxy.errors import logger
from mcp_specproxy.wire.envelope import ENVELOPE_BYTES, envelope, first_members
from mcp_specproxy.wire.message import MAX_MESSAGE_BYTES, Message

OUT_OF_MEMORY = "a message was too large for the memory that the proxy can get"

_BATCH = re.compile(rb"\s*\[\s*\{")


def over_the_limit() -> str:
    """The reason for dropping a message of more than `MAX_MESSAGE_BYTES`."""
    return f"a message was over the limit of {MAX_MESSAGE_BYTES / 2**20:g} MiB"


@dataclass(frozen=True, slots=True)
class Dropped:
    """A message that was too large to keep."""

    problem: str
    envelope: Message
    """Its id and method, as far as they are known."""
    is_untraceable: bool = False
    """Somebody may be waiting for it, and nothing shows who."""


class Incoming:
    """One message that is arriving. Past the limit, or when memory runs out, only its two ends are kept."""

    def __init__(self) -> None:
        # Unlike a bytearray, this hands over its bytes without a copy.
        self._buffer = io.BytesIO()
        self._head = b""
        self._tail = b""
        self._problem: str | None = None
        self._is_traced = False

    @property
    def has_begun(self) -> bool:
        return bool(self._head)

    def add(self, piece: bytes) -> Dropped | None:
        """Take the next bytes. Returns `Dropped` as soon as they are too many, since they may never end."""
        self._head += piece[: ENVELOPE_BYTES - len(self._head)]
        self._tail = (self._tail + piece[-ENVELOPE_BYTES:])[-ENVELOPE_BYTES:]
        if self._problem:
            return None
        if self._buffer.tell() + len(piece) > MAX_MESSAGE_BYTES:
            return self._drop_early(over_the_limit())
        try:
            self._buffer.write(piece)
        except MemoryError:
            return self._drop_early(OUT_OF_MEMORY)
        return None

    def finish(self, padding: bytes = b" \t") -> Message | Dropped | None:
        """The whole message, without any bytes of `padding` at its end.

        None if it is blank, or if `add` has already said whose it was.
        """
        if self._problem:
            return None if self._is_traced else self._dropped(self._problem)
        try:
            self._buffer.truncate(self._buffer.tell() - len(self._tail) + len(self._tail.rstrip(padding)))
            raw = self._buffer.getvalue()
            return Message.parse(raw) if raw and not raw.isspace() else None
        except MemoryError:
            self._give_up(OUT_OF_MEMORY)
            return self._dropped(OUT_OF_MEMORY)

    def _give_up(self, problem: str) -> None:
        self._buffer.close()
        self._problem = problem
        logger.warning(problem)

    def _drop_early(self, problem: str) -> Dropped:
        self._give_up(problem)
        known = Message(b"", envelope(self._head, b""))
        # An id alone does not show a reply: a method may follow.
        self._is_traced = known.is_request or (known.is_reply and self._begins_as_reply())
        return Dropped(problem, known if self._is_traced else Message(b"", None))

    def _dropped(self, problem: str) -> Dropped:
        known = Message(b"", envelope(self._head, self._tail))
        lacks_id = known.id is None and self._begins_as_reply()
        return Dropped(problem, known, lacks_id or _BATCH.match(self._head) is not None)

    def _begins_as_reply(self) -> bool:
        return not first_members(self._head).keys().isdisjoint(("result", "error"))
