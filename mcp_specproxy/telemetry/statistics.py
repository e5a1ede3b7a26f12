"""The observer that keeps the ledger, and the choice of the observers that every conversation gets."""

import secrets
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING

import anyio

from mcp_specproxy.attach.records import AttachmentRecord
from mcp_specproxy.calls import Call, JsonObject
from mcp_specproxy.config.root import StatisticsSettings
from mcp_specproxy.core.connection import Connection
from mcp_specproxy.core.core import Core
from mcp_specproxy.core.interfaces import Observer
from mcp_specproxy.core.yielding import give_way
from mcp_specproxy.engine.records import CallRecord, DelayRecord, PredictionRecord, Record, SpeculationRecord
from mcp_specproxy.engine.states import SpeculativeCall
from mcp_specproxy.errors import UserError, survive, warn_once
from mcp_specproxy.store.entries import Entry
from mcp_specproxy.store.lazy import Store
from mcp_specproxy.telemetry.batches import Batches
from mcp_specproxy.telemetry.entries import EntryBuilder, as_pending
from mcp_specproxy.telemetry.settings import exporter_names, is_configured
from mcp_specproxy.telemetry.subject import Subject

if TYPE_CHECKING:
    from mcp_specproxy.telemetry.outbox import Outbox


class UsualObservers:
    """Gives each conversation the ledger, spans if they are wanted, and what the command adds."""

    def __init__(
        self,
        connection: Connection,
        about_connection: Callable[[], dict[str, str]] = dict,
        *,
        own_telemetry: Callable[[Subject], list[Observer]] | None = None,
    ) -> None:
        """`own_telemetry` gives the observers to use in place of those that `OTEL_*` variables ask for."""
        self._own_telemetry = own_telemetry
        self._id = secrets.token_hex(16)
        self._services = connection.services
        self._server = connection.server
        connection.at_close.append(self._flush)
        self._about_connection = about_connection
        self._outbox: Outbox | None = None
        with survive("telemetry"):
            if not own_telemetry and is_configured():
                from mcp_specproxy.telemetry.outbox import shared_outbox

                self._outbox = shared_outbox()
                self._outbox.join()

    def __call__(self, core: Core) -> list[Observer]:
        subject = Subject(core, self._id)
        observers: list[Observer] = [Statistics(subject)]
        with survive("telemetry"):
            observers += (self._own_telemetry or self._exporting)(subject)
        try:
            observers += self._services.more_observers(self._server)
        except UserError as problem:
            warn_once("recording", problem)
        return observers

    def _exporting(self, subject: Subject) -> list[Observer]:
        if not self._outbox:
            return []
        from mcp_specproxy.telemetry.bursts import Bursts
        from mcp_specproxy.telemetry.metrics import MetricsWriter
        from mcp_specproxy.telemetry.tracing import SpanWriter

        observers: list[Observer] = [MetricsWriter(self._outbox.count, subject.attributes)]
        if exporter_names("traces"):
            bursts = Bursts(subject, self._outbox, self._about_connection)
            observers += [SpanWriter(bursts), bursts]
        return observers

    async def _flush(self) -> None:
        """Wait for the ledger's entries and the spans to be written."""
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(_writer(self._services.store, self._services.config.statistics).drain)
            if self._outbox:
                tasks.start_soon(self._outbox.leave)


class Statistics(Observer):
    """Writes a conversation's records to the ledger. Those of a process share one thread for that."""

    def __init__(self, subject: Subject) -> None:
        services = subject.services
        settings = services.config.statistics
        self._builder = EntryBuilder(
            services.scope,
            subject.session,
            subject.server,
            subject.conversation,
            shadow=services.shadow,
            arguments=settings.keeps_values,
        )
        self._writer = _writer(services.store, settings)

    def sending(self, speculation: SpeculativeCall) -> JsonObject:
        self._writer.add(partial(self._builder.speculation, as_pending(speculation), pending=True))
        return {}

    def retried(self, call_id: int, call: Call, started: float, ended: float) -> None:
        self._writer.add(partial(self._builder.retry, call_id, call, started, ended))

    def record(self, record: Record) -> None:
        if isinstance(record, CallRecord):
            # At once: a real call's arguments can be large, and must not be held while the store is away.
            entry = self._builder.call(record)
            self._writer.add(lambda: entry)
        elif isinstance(record, SpeculationRecord):
            self._writer.add(partial(self._builder.speculation, record))
        elif isinstance(record, AttachmentRecord):
            self._writer.add(partial(self._builder.attachment, record))
        elif isinstance(record, DelayRecord):
            self._writer.add(partial(self._builder.delay, record))
        elif isinstance(record, PredictionRecord) and (record.input_tokens or record.cost):
            self._writer.add(partial(self._builder.prediction, record))


@cache
def _writer(store: Store, retention: StatisticsSettings) -> Batches[Callable[[], Entry]]:
    def write(batch: Sequence[Callable[[], Entry]]) -> None:
        from mcp_specproxy.store.ledger import write_entries

        database = store.open()
        entries = []
        for make in batch:
            with survive("statistics"):
                entries.append(make())
            give_way()
        if entries:
            write_entries(database, entries, retention)

    return Batches("statistics", write)
