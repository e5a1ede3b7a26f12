"""The order in which a client's messages go on, while some of them wait."""

from collections.abc import Hashable

import anyio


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
