"""Having a server load its model, in a request that no conversation can cancel.

Ollama gives up loading when the request that caused it is closed. Each real call closes a question, so a
model that takes longer to load than the agent takes to think would never be ready.
"""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

import anyio

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.predict.model.connection import ModelClient, RequestFailed, TimedOut

# Ollama's own limit for a load that has stalled.
LOAD_TIMEOUT_S = 300.0
# After this long without an answer, the server may have dropped the model. If not, loading returns at once.
STAYS_LOADED_S = 60.0
POLL_S = 0.01


@dataclass(frozen=True, slots=True)
class LoadRequest:
    """The request that has a server load its model."""

    base_url: str
    path: str
    headers: dict[str, str]
    body: JsonObject


class _Load(threading.Thread):
    """One request to load. It has a thread and a client of its own, and so outlasts its conversation."""

    def __init__(self, request: LoadRequest, on_loaded: Callable[[], None]) -> None:
        super().__init__(name="specproxy model load", daemon=True)
        self.failure: RequestFailed | None = None
        self._request = request
        self._on_loaded = on_loaded

    def run(self) -> None:
        anyio.run(self._send)

    async def _send(self) -> None:
        request = self._request
        client = ModelClient(request.base_url)
        try:
            await client.post(request.path, request.headers, request.body, LOAD_TIMEOUT_S)
            self._on_loaded()
        except TimedOut:
            reason = f"the model did not load within {LOAD_TIMEOUT_S:g} s"
            self.failure = RequestFailed(reason, fix="read the server's log, or use a smaller model")
        except RequestFailed as failure:
            self.failure = failure
        finally:
            await client.aclose()


class Loader:
    """Keeps one model loaded, for all the conversations and threads of a process."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._load: _Load | None = None
        self._loaded_until = -math.inf

    def answered(self) -> None:
        """Note that the model is loaded now."""
        self._loaded_until = time.monotonic() + STAYS_LOADED_S

    async def wait(self, request: LoadRequest) -> None:
        """Wait until the model is loaded, sending this request if need be. Cancelling ends only the wait.

        Raises:
            RequestFailed: the server did not load it.
        """
        with self._lock:
            if time.monotonic() < self._loaded_until:
                return
            if self._load is None or not self._load.is_alive():
                self._load = _Load(request, self.answered)
                self._load.start()
            load = self._load
        while load.is_alive():  # The waiters may be on several event loops.
            await anyio.sleep(POLL_S)
        if load.failure:
            raise load.failure
