"""An adapter's side of a real call: what the core needs of it, and the order in which calls may start."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Protocol

import anyio

from mcp_specproxy.barriers.writes import Write
from mcp_specproxy.calls import Call, JsonObject, Reply


@dataclass(slots=True)
class Forwarding:
    """What comes with the core's instruction to run a call for real."""

    meta: JsonObject
    """Metadata to add to the call, such as its trace context."""
    write: Write | None
    """For a call that may write. The adapter ends it once the server cannot be working on it any more."""
    is_compared: bool = False
    """Whether probation will compare the result with a speculation's."""

    def end_write(self) -> None:
        if self.write:
            self.write.end()


class Caller(Protocol):
    """Whoever waits for one real call. The core calls `answer` once, unless the call is cancelled."""

    call: Call
    id: str | int
    """The client's own id for the call."""
    meta: JsonObject
    """The client's metadata, such as its trace context."""

    @property
    def may_match(self) -> bool:
        """Whether a speculation may answer it. Asked again at the moment of the match."""
        ...

    def forward(self, forwarding: Forwarding) -> None:
        """Run the call for real, and give its reply to `Core.end_call`."""
        ...

    async def repeat(self) -> Reply:
        """Run a read once more, after a rate limit has refused it."""
        ...

    def progress(self, report: JsonObject) -> None:
        """Pass on a progress report of the speculation that the call has joined."""
        ...

    def answer(self, reply: Reply, similar: Call | None) -> None:
        """Give the client its reply. After a fuzzy match, `similar` is the call that was really made."""
        ...


class Turn:
    """A place in an `Order`. The block of `async with` starts when the turn has come, and ends the turn."""

    def __init__(self, turns: list["Turn"], name: Hashable, writes: bool, after: list["Turn"]) -> None:
        self.name = name
        self.writes = writes
        self.done = anyio.Event()
        self._turns = turns
        self._after = after

    async def __aenter__(self) -> None:
        while self._after:
            earlier = self._after.pop()
            if not earlier.done.is_set():
                await earlier.done.wait()

    async def __aexit__(self, *_: object) -> None:
        self._turns.remove(self)
        self.done.set()


class Order:
    """Keeps what a client sends in order where that matters, while some of it waits for a slow check.

    A write waits for all that came before it, and a read waits for earlier writes. Reads pass each other.
    A turn lasts until its request has been sent or has joined a speculation, not until it is answered.
    """

    def __init__(self) -> None:
        self._turns: list[Turn] = []

    @property
    def is_empty(self) -> bool:
        return not self._turns

    @property
    def holds_write(self) -> bool:
        return any(turn.writes for turn in self._turns)

    def holds(self, name: Hashable) -> bool:
        return any(turn.name == name for turn in self._turns)

    def take_turn(self, name: Hashable, *, writes: bool) -> Turn:
        after = [turn for turn in self._turns if writes or turn.writes]
        return self._add(Turn(self._turns, name, writes, after))

    def turn_after(self, name: Hashable) -> Turn:
        """A turn that waits for one request alone, as its cancellation must."""
        return self._add(Turn(self._turns, None, False, [turn for turn in self._turns if turn.name == name]))

    async def drain(self, to: int = 0) -> None:
        """Wait until no more than this many turns are open."""
        while len(self._turns) > to:
            await self._turns[0].done.wait()

    def _add(self, turn: Turn) -> Turn:
        self._turns.append(turn)
        return turn
