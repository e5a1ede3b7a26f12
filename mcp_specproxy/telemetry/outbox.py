"""The queue through which a process exports its spans and metrics.

The OpenTelemetry SDK is imported, and used, only in the queue's thread.
"""

import time
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Literal, TypeAlias

import anyio

from mcp_specproxy.errors import survive, warn_once
from mcp_specproxy.telemetry.batches import POLL_S, Batches
from mcp_specproxy.telemetry.metrics import Event
from mcp_specproxy.telemetry.settings import samples_all
from mcp_specproxy.telemetry.spans import Attributes, Span

if TYPE_CHECKING:
    from mcp_specproxy.telemetry.export import Exporter

# How long the last session waits for an export as it ends, by what is known of the collector.
EXIT_WAIT_S = {"unknown": 0.4, "up": 1.0, "down": 0.0}

Counted: TypeAlias = tuple[Event, Attributes]


class Outbox:
    """Exports the spans of all sessions in a process from one background thread."""

    def __init__(self) -> None:
        self._batches: Batches[Span | Counted | Literal["load", "flush"]] = Batches("telemetry", self._handle)
        self._exporter: Exporter | None = None
        self._collector = "unknown"
        self._sending_since: float | None = None
        self._sessions = 0
        self._loaded = False

    def join(self) -> None:
        """Register a session, and start loading the SDK."""
        self._sessions += 1
        self._batches.add("load")

    def add(self, span: Span) -> None:
        self._batches.add(span)

    def count(self, event: Event, attributes: Attributes) -> None:
        self._batches.add((event, attributes))

    def samples(self, trace: int) -> bool:
        """Whether the trace with this id is to be exported."""
        return self._exporter.samples(trace) if self._exporter else samples_all()

    async def leave(self) -> None:
        """Unregister a session. The last one waits for the remaining spans, unless the collector is down."""
        self._sessions -= 1
        if self._sessions:
            return
        self._batches.add("flush")
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._drain, tasks.cancel_scope)
            while self._collector != "down" and not self._stuck():
                await anyio.sleep(POLL_S)
            tasks.cancel_scope.cancel()

    async def _drain(self, scope: anyio.CancelScope) -> None:
        await self._batches.drain()
        scope.cancel()

    def _stuck(self) -> bool:
        since = self._sending_since
        return since is not None and time.monotonic() - since > EXIT_WAIT_S[self._collector]

    def _handle(self, batch: Sequence[Span | Counted | str]) -> None:
        """Export one batch. Never raises: the exporters have retried already, so failed spans are dropped."""
        if not self._loaded:
            self._loaded = True
            with survive("telemetry"):
                from mcp_specproxy.telemetry.export import Exporter

                self._exporter = Exporter()
        if self._exporter is None:
            return
        with survive("telemetry"):
            for item in batch:
                if isinstance(item, tuple):
                    self._exporter.meters.count(*item)
            spans = self._exporter.prepare([item for item in batch if isinstance(item, Span)])
            self._sending_since = time.monotonic()
            if spans:
                problem = self._exporter.send(spans)
                self._collector = "down" if problem else "up"
                if problem:
                    warn_once("telemetry", f"spans were not delivered: {problem}")
            if "flush" in batch:
                self._sending_since = time.monotonic()
                self._exporter.flush_metrics()
        self._sending_since = None


shared_outbox = cache(Outbox)
