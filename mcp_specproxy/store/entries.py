"""Entries of the ledger, made from the engine's records. Statistics and reports are sums over them."""

import hashlib
import json
import math
import secrets
from dataclasses import dataclass
from functools import partial
from typing import Literal

from mcp_specproxy.calls import Call, JsonObject
from mcp_specproxy.engine.accounting import TOGETHER_S
from mcp_specproxy.engine.records import AttachmentRecord, CallRecord, PredictionRecord, SpeculationRecord
from mcp_specproxy.engine.states import Speculation
from mcp_specproxy.redaction import default_redactor

HIT = "hit"
ATTACHED = "attached"
WITHHELD = "withheld"
PENDING = "pending"
"""The outcome of a speculation that was sent but not yet served or discarded, or whose proxy was killed."""
TOOL_LIST_REQUEST = "(tools/list)"
"""Stands for the tool's name in the entry of a warm-up that only lists the tools."""
# More than this is not shown, and would only be work for the redactor.
MAX_CONTENT_CHARS = 4000
DIGEST_MARK = "[digest "

# It is never stored, so nobody can find a value such as a phone number by trying them all.
_DIGEST_KEY = secrets.token_bytes(16)


@dataclass(frozen=True, slots=True)
class Entry:
    """A ledger's row: a real call, a speculation, a resent call, a request to a model, or attachments."""

    scope: str
    session: str
    server: str
    shadow: bool
    kind: Literal["call", "speculation", "retry", "prediction", "attachment"]
    started: float
    ended: float
    number: int = 0
    """Of this call or speculation in its session."""
    partner: int = 0
    """The number of the speculation or real call that it matched, or 0."""
    tool: str = ""
    outcome: str = ""
    """`HIT`, `PENDING`, or why a call missed or a speculation went unused. For a request, its `Timing`."""
    status: str = ""
    mode: str = ""
    reason: str = ""
    """The rule that set the mode. For attachments, how many later turns asked for nothing else."""
    eligible: bool = False
    lossy: bool = False
    predictor: str = ""
    probability: float = 0.0
    arguments: str = ""
    """A speculation's, as JSON: see `as_digests` and `without_secrets`. Real calls' are never kept."""
    hidden_s: float = 0.0
    saved_s: float = 0.0
    slowed_s: float = 0.0
    missed_s: float = 0.0
    """For a miss: how much of it the pause before it could hide. For attachments: those turns' time."""
    wasted_s: float = 0.0
    money: float = 0.0
    """The price of an unused speculation, or of a request to a model."""
    tokens: int = 0
    command: str = ""
    """For a shell command, its words and folder."""
    detail: str = ""
    """The cause of its `outcome` in words, such as the file that changed."""


def without_secrets(content: JsonObject) -> str:
    """Arguments or a result as JSON text, cut short and with secrets taken out."""
    return redacted(json.dumps(content, ensure_ascii=False))


def as_digests(arguments: JsonObject) -> str:
    """Arguments as JSON text, with a digest for each value. Within a process, equal values have the same."""
    digests = {}
    for name, value in arguments.items():
        text = json.dumps(value, sort_keys=True)
        digest = hashlib.blake2s(text.encode(), key=_DIGEST_KEY, digest_size=4)
        digests[name] = f"{DIGEST_MARK}{digest.hexdigest()}]"
    return json.dumps(digests, ensure_ascii=False)


def redacted(text: str) -> str:
    """Text that is cut short, and has its secrets taken out."""
    # Cut afterwards too, or the beginning of a secret could stay.
    return default_redactor()(text[: 2 * MAX_CONTENT_CHARS])[:MAX_CONTENT_CHARS]


def as_pending(speculation: Speculation) -> SpeculationRecord:
    """A record for a speculation that has only just been sent. Its end and outcome are placeholders."""
    allowed = speculation.allowed
    at = speculation.started
    return SpeculationRecord(
        speculation.id, allowed.guess, allowed.decision, allowed.sends, at, at, at, "closed", None, False
    )


class EntryBuilder:
    """Turns the engine's records of one session into entries. `arguments` keeps their values."""

    def __init__(self, scope: str, session: str, server: str, *, shadow: bool, arguments: bool) -> None:
        self._entry = partial(Entry, scope, session, server, shadow)
        self._arguments = arguments
        self._last_end = -math.inf
        self._last_start = -math.inf
        self._pause = 0.0

    def call(self, record: CallRecord) -> Entry:
        """The entry for a real call. Calls must come in order, to measure the pause before each."""
        if record.started > max(self._last_end, self._last_start + TOGETHER_S):
            self._pause = record.started - self._last_end
        self._last_end, self._last_start = record.ended, max(self._last_start, record.started)
        hit = record.counts_as_hit
        return self._entry(
            "call",
            record.started,
            record.ended,
            record.call_id,
            record.speculation_id or 0,
            record.call.tool,
            HIT if hit else str(record.miss),
            record.status,
            record.decision.mode,
            record.decision.reason,
            record.decision.eligible,
            record.lossy,
            hidden_s=record.hidden_s,
            saved_s=record.saved_s,
            slowed_s=record.slowed_s,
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
            record.speculation_id,
            record.call_id or 0,
            sent.tool,
            PENDING if pending else record.loss or HIT,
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
            "retry", started, ended, 0, call_id, call.tool, "rate_limit", wasted_s=ended - started
        )

    def attachment(self, record: AttachmentRecord) -> Entry:
        return self._entry(
            "attachment",
            record.started,
            record.started + record.waited_s,
            tool=next(iter(record.tools), ""),
            outcome=WITHHELD if record.is_withheld else ATTACHED,
            reason=str(record.turns),
            slowed_s=record.waited_s,
            missed_s=record.turns_s,
            tokens=record.tokens,
        )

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
