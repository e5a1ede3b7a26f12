"""Records of what happened, for statistics, spans and replay. Times are in seconds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from mcp_specproxy.calls import Call, Guess
from mcp_specproxy.engine.scheduler import Refusal
from mcp_specproxy.policy.decision import Decision
from mcp_specproxy.policy.probation import Verdict

FIX_MARK = "; fix: "
"""In the `detail` of a miss, it comes between the cause and what the user can do about it."""

Loss: TypeAlias = Literal[
    "expired",
    "barrier",
    "typing",  # the user had the floor, and may have acted
    "unseen",  # a pause was long enough to hide an action
    "repeat",  # the conversation has made this call before
    "late_write",  # a recent write at its record may not have taken effect
    "stale",  # a witness, or a sandbox's workspace, has changed
    "unchanged",  # a sandbox's workspace was as the command's last real run left it
    "failed",
    "needs_input",
    "timeout",
    "evicted",
    "pruned",
    "unfit",  # the real command's time limit, filter or redirections rule out its result
    "guarded",  # a guard, or a rule of the client or the application, keeps it from running ahead
    "late",  # the real call came too early to join it
    "budget",
    "probation",
    "prepared",  # a dry run or warm-up, which is never served
    "cancelled",
    "tools_changed",
    "paused",
    "shadow",
    "closed",
    "shown",  # the model was given its result, and did not ask
]
"""Why a speculation was not served."""
Miss: TypeAlias = Loss | Refusal | Literal["not_guessed", "policy", "distrusted"]
Status: TypeAlias = Literal["ok", "tool_error", "protocol_error", "cancelled"]
Timing: TypeAlias = Literal["answered", "late", ""]
"""Whether a model's answer came before the next call and its time-out. Empty if it failed or was unneeded."""


@dataclass(frozen=True, slots=True)
class CallRecord:
    """One finished real call: whether it hit, and the time that it saved or lost."""

    call_id: int
    call: Call
    decision: Decision
    started: float
    ended: float
    miss: Miss | None
    """None for a hit."""
    speculation_id: int | None
    """The speculation that answered it, or would have."""
    hidden_s: float
    """What it would have taken without the proxy, less what the client waited. For a miss 0."""
    saved_s: float
    """Its share of task time saved. Overlapping calls count once, so a share can be negative."""
    slowed_s: float
    """What the proxy added: by relaying it, by guesses that slowed it, or by one that failed it."""
    status: Status
    lossy: bool
    """A lossy rule matched it with a different call."""
    detail: str = ""
    """The cause of a miss in words, where its kind does not say all."""
    unsure_s: float = 0.0
    """What a hit may have hidden besides, where nothing shows how long its tool takes undisturbed."""
    upstream_s: float | None = None
    """If it was forwarded, how long the server took."""
    other_guesses: Sequence[Call] = ()
    """If nobody guessed it: the calls of its tool that were guessed."""

    @property
    def counts_as_hit(self) -> bool:
        """A hit, or in shadow mode a call that would have been one."""
        return self.miss in (None, "shadow")


@dataclass(frozen=True, slots=True)
class SpeculationRecord:
    """One for each speculation that reached an upstream, or in shadow mode would have."""

    speculation_id: int
    guess: Guess
    decision: Decision
    sends: Call | None
    started: float
    ended: float
    """When its reply came, or it was cancelled."""
    settled: float
    """When it was served or discarded."""
    loss: Loss | None
    """None if it was served."""
    call_id: int | None
    """The real call that matched it."""
    shadow: bool
    detail: str = ""

    @property
    def was_used(self) -> bool:
        """Whether its result reached the model."""
        return self.loss in (None, "shown")

    @property
    def wasted_s(self) -> float:
        return 0.0 if self.was_used else self.ended - self.started

    @property
    def wasted_cost(self) -> float:
        return 0.0 if self.was_used else self.decision.price


@dataclass(frozen=True, slots=True)
class PredictionRecord:
    """One round of one predictor, with the tokens and money that it took."""

    predictor: str
    started: float
    ended: float
    guesses: int
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0
    timing: Timing = ""
    model: str = ""
    provider: str = ""


@dataclass(frozen=True, slots=True)
class DelayRecord:
    """Time that the proxy has cost the client outside any call's record, as for a hook."""

    ended: float
    seconds: float


class FeatureRecord:
    """The base of a record that one of the engine's followers makes. `str` gives its line for a log."""

    __slots__ = ()


Record: TypeAlias = CallRecord | SpeculationRecord | PredictionRecord | DelayRecord | FeatureRecord | Verdict


def describe(record: Record) -> str:
    """One line for a log, without arguments or results."""
    match record:
        case CallRecord(miss=None):
            return f"{record.call.tool}: hit, {record.hidden_s:.3f} s hidden"
        case CallRecord():
            return f"{record.call.tool}: miss ({record.miss})" + (record.detail and f": {record.detail}")
        case SpeculationRecord(guess=guess):
            outcome = record.loss or "served"
            return f"{guess.call.tool}: guess by {guess.predictor} at {guess.probability:.0%}, {outcome}"
        case PredictionRecord():
            return f"{record.predictor}: {record.guesses} guesses in {record.ended - record.started:.3f} s"
        case DelayRecord():
            return f"the client was delayed by {record.seconds:.3f} s"
        case FeatureRecord():
            return str(record)
        case Verdict(failure=None):
            return f"{record.subject}: passed {record.passes} comparisons"
        case Verdict():
            return f"{record.subject}: distrusted, because {record.failure}"
