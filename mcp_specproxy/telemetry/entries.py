"""Making the ledger's entries from the engine's records."""

import math
from collections.abc import Callable
from functools import partial

from mcp_specproxy.attach.records import AttachmentRecord, loss_name
from mcp_specproxy.calls import Call
from mcp_specproxy.engine.accounting import TOGETHER_S
from mcp_specproxy.engine.records import CallRecord, DelayRecord, PredictionRecord, SpeculationRecord
from mcp_specproxy.engine.states import SpeculativeCall
from mcp_specproxy.store.entries import (
    ATTACHED,
    HIT,
    PENDING,
    TOOL_LIST_REQUEST,
    WITHHELD,
    Entry,
    as_digests,
    redacted,
    without_secrets,
)


def as_pending(speculation: SpeculativeCall) -> SpeculationRecord:
    """A record for a speculation that has only just been sent. Its end and outcome are placeholders."""
    allowed = speculation.allowed
    at = speculation.started
    return SpeculationRecord(
        speculation.id, allowed.guess, allowed.decision, allowed.sends, at, at, at, "closed", None, False
    )


class EntryBuilder:
    """Turns the engine's records of one session into entries. `arguments` keeps their values."""

    def __init__(
        self,
        scope: str,
        session: str,
        server: str,
        conversation: Callable[[], str],
        *,
        shadow: bool,
        arguments: bool,
    ) -> None:
        self._session_entry = partial(Entry, scope, session, server, shadow)
        self._conversation = conversation
        self._arguments = arguments
        self._last_end = -math.inf
        self._last_start = -math.inf
        self._pause = 0.0

    @property
    def _entry(self) -> Callable[..., Entry]:
        return partial(self._session_entry, conversation=self._conversation())

    def call(self, record: CallRecord) -> Entry:
        """The entry for a real call. Calls must come in order, to measure the pause before each."""
        if record.started > max(self._last_end, self._last_start + TOGETHER_S):
            self._pause = record.started - self._last_end
        self._last_end = record.ended
        self._last_start = max(self._last_start, record.started)
        hit = record.counts_as_hit
        return self._entry(
            "call",
            record.started,
            record.ended,
            number=record.call_id,
            partner=record.speculation_id or 0,
            tool=record.call.tool,
            outcome=HIT if hit else str(record.miss),
            status=record.status,
            mode=record.decision.mode,
            reason=record.decision.reason,
            eligible=record.decision.eligible,
            lossy=record.lossy,
            hidden_s=record.hidden_s,
            saved_s=record.saved_s,
            slowed_s=record.slowed_s,
            unsure_s=record.unsure_s,
            missed_s=0.0 if hit else min(self._pause, record.ended - record.started),
            command=record.decision.family and record.decision.subject,
            detail=record.detail and redacted(record.detail),
        )

    def speculation(self, record: SpeculationRecord, *, pending: bool = False) -> Entry:
        sent = record.sends or Call("", TOOL_LIST_REQUEST, {})
        return self._entry(
            "speculation",
            record.started,
            record.ended,
            number=record.speculation_id,
            partner=record.call_id or 0,
            tool=sent.tool,
            outcome=PENDING if pending else loss_name(record) or HIT,
            mode=record.decision.mode,
            reason=record.decision.reason,
            eligible=record.decision.eligible,
            predictor=record.guess.predictor,
            probability=record.guess.probability,
            arguments=without_secrets(sent.arguments) if self._arguments else as_digests(sent.arguments),
            wasted_s=record.wasted_s,
            money=record.wasted_cost,
            command=record.decision.family and record.decision.subject,
            detail=record.detail and redacted(record.detail),
        )

    def retry(self, call_id: int, call: Call, started: float, ended: float) -> Entry:
        """The entry for a real call's attempt that met a rate limit, after which the call was resent."""
        return self._entry(
            "retry",
            started,
            ended,
            partner=call_id,
            tool=call.tool,
            outcome="rate_limit",
            wasted_s=ended - started,
        )

    def attachment(self, record: AttachmentRecord) -> Entry:
        return self._entry(
            "attachment",
            record.started,
            record.started + record.waited_s,
            tool=next(iter(record.tools), ""),
            outcome=WITHHELD if record.is_withheld else ATTACHED,
            reason=str(record.turns),
            saved_s=record.saved_s,
            slowed_s=record.waited_s,
            unsure_s=record.unsure_s,
            missed_s=record.turns_s,
            tokens=record.tokens,
        )

    def delay(self, record: DelayRecord) -> Entry:
        return self._entry("delay", record.ended - record.seconds, record.ended, slowed_s=record.seconds)

    def prediction(self, record: PredictionRecord) -> Entry:
        tokens = record.input_tokens + record.output_tokens
        return self._entry(
            "prediction",
            record.started,
            record.ended,
            outcome=record.timing,
            predictor=record.predictor,
            money=record.cost,
            tokens=tokens,
        )
