"""A queue that the event loop fills without waiting, and one thread empties in batches."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import anyio

from mcp_specproxy.errors import survive

# Long enough that a burst of calls makes one batch, and short enough to be there when someone looks.
GATHER_S = 0.2
RETRY_S = 2.0
# While the handler keeps failing, the oldest items past this number are dropped.
MAX_WAITING = 50_000
POLL_S = 0.005

Item = TypeVar("Item")


class Batches(Generic[Item]):
    """Passes the items that are added to `handle`, in batches, on a background thread.

    A batch whose handler raises is tried again. The thread lives only while there is work. `part` names it,
    also in warnings.
    """

    def __init__(self, part: str, handle: Callable[[Sequence[Item]], None]) -> None:
        self._part = part
        self._handle = handle
        self._waiting: deque[Item] = deque(maxlen=MAX_WAITING)
        self._lock = threading.Lock()
        self._hurry = threading.Event()
        self._working = False
        self._rounds = 0

    def add(self, item: Item) -> None:
        with self._lock:
            self._waiting.append(item)
            if not self._working:
                threading.Thread(target=self._work, name=self._part, daemon=True).start()
                self._working = True

    async def drain(self) -> None:
        """Wait until every item that was added so far has been tried."""
        # Two rounds, since the one under way may not include the latest items.
        enough = self._rounds + 2
        while self._working and self._rounds < enough:
            self._hurry.set()
            await anyio.sleep(POLL_S)

    def _work(self) -> None:
        pause = GATHER_S
        while True:
            self._hurry.wait(pause)
            self._hurry.clear()
            with self._lock:
                batch = list(self._waiting)
                self._waiting.clear()
                if not batch:
                    self._working = False
                    return
            pause = RETRY_S
            with survive(self._part):
                self._handle(batch)
                batch = []
                pause = GATHER_S
            if batch:
                with self._lock:
                    self._waiting = deque([*batch, *self._waiting], maxlen=MAX_WAITING)
            self._rounds += 1
