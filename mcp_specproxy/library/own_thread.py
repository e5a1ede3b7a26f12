"""The thread and event loop on which a proxy runs in a program that has none to lend."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial


class OwnThread:
    """Stays inside an asynchronous `with` block from `start` to `stop`. It can be started again."""

    def __init__(self, block: AbstractAsyncContextManager[object]) -> None:
        self._block = block
        self._thread: threading.Thread | None = None
        self._started: Future[Callable[[], object]] | None = None
        """Gives the function that ends the block."""

    def start(self) -> Future[Callable[[], object]]:
        """The future is done once the block has been entered, or has its error."""
        if self._started is None:
            self._started = Future()
            earlier = self._thread
            self._thread = threading.Thread(
                target=self._work, args=(earlier, self._started), name="specproxy", daemon=True
            )
            self._thread.start()
        return self._started

    def stop(self, patience_s: float | None = None) -> None:
        started = self._started
        self._started = None
        if started and self._thread:
            started.add_done_callback(_leave_block)
            self._thread.join(patience_s)

    def _work(self, earlier: threading.Thread | None, started: Future[Callable[[], object]]) -> None:
        if earlier:
            earlier.join()
        asyncio.run(self._stay_inside(started))

    async def _stay_inside(self, started: Future[Callable[[], object]]) -> None:
        try:
            async with self._block:
                stop = asyncio.Event()
                started.set_result(partial(asyncio.get_running_loop().call_soon_threadsafe, stop.set))
                await stop.wait()
        except Exception as error:
            if started.done():
                raise
            started.set_exception(error)


def _leave_block(started: Future[Callable[[], object]]) -> None:
    with suppress(Exception):  # It never started.
        started.result()()
