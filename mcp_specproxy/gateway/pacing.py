"""Keeping prediction from slowing real calls: all sessions of a replica share one interpreter."""

from collections import defaultdict
from dataclasses import dataclass

import anyio

PROBE_S = 0.05
# How late the event loop runs, on average, when overload begins and when it ends.
OVERLOAD_LAG_S = 0.025
RECOVERED_LAG_S = 0.01
SMOOTHING = 0.25
# A turn takes up to some tens of milliseconds, so this leaves real calls nine tenths of the time.
TURN_EVERY_S = 0.25


class Pacer:
    """Makes prediction wait while the event loop is running late."""

    def __init__(self) -> None:
        self.is_overloaded = False
        self._lag = 0.0
        self._next_turn = 0.0
        self._queue = anyio.Lock()
        self._tenants: defaultdict[str, anyio.Lock] = defaultdict(anyio.Lock)

    async def watch(self) -> None:
        """Measure how late the event loop runs, until cancelled."""
        while True:
            due = anyio.current_time() + PROBE_S
            await anyio.sleep_until(due)
            self.note_lag(anyio.current_time() - due)

    def note_lag(self, seconds: float) -> None:
        self._lag += SMOOTHING * (seconds - self._lag)
        self.is_overloaded = self._lag > (RECOVERED_LAG_S if self.is_overloaded else OVERLOAD_LAG_S)

    async def wait_turn(self, tenant: str) -> None:
        """Wait until this tenant may predict. It has one place in the queue, however many sessions."""
        if self.is_overloaded:
            async with self._tenants[tenant], self._queue:
                while self.is_overloaded and anyio.current_time() < self._next_turn:
                    await anyio.sleep(PROBE_S)
                self._next_turn = anyio.current_time() + TURN_EVERY_S


@dataclass(frozen=True, slots=True)
class Turns:
    """One tenant's `wait_turn`. Unlike a closure, it compares equal after a reload."""

    pacer: Pacer
    tenant: str

    async def __call__(self) -> None:
        await self.pacer.wait_turn(self.tenant)
