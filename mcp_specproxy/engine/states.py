"""The engine's state for each speculation and real call, and the commands that it gives."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from mcp_specproxy.calls import Call, JsonObject, Reply
from mcp_specproxy.engine.baseline import Run
from mcp_specproxy.engine.pauses import Pause
from mcp_specproxy.engine.records import Miss, Record
from mcp_specproxy.policy.decision import AllowedGuess, Decision
from mcp_specproxy.policy.near import NearRule

# Even with its witnesses intact, a result is not held for ever.
WITNESSED_TTL_S = 1800.0


@dataclass(slots=True, eq=False)
class SpeculativeCall:
    """Launched, then sent, then ended; at any point a real call may claim it, or it may be discarded."""

    id: int
    allowed: AllowedGuess
    launched: float
    step: int
    """How many real calls had come when it was launched."""
    witnessed: bool
    """Its witness covers all that the result depends on, so barriers do not apply."""
    sent: float | None = None
    ended: float | None = None
    result: JsonObject | None = None
    size: int = 0
    claim: "RealCall | None" = None
    elsewhere: bool = False
    """It went to a second instance, which does not keep it in order with the client's writes."""
    asleep: float = 0.0
    """For how long the proxy was suspended while it ran. Its reply may have lain unread all that time."""
    overhead: float = 0.0
    """The seconds that its sandbox added to its run."""
    run: Run | None = None
    """Once it has ended: how long it took, less its `overhead`, and beside how many others."""
    needs_comparison: bool = False
    """Its executor wants it to go through probation, whatever its tool's record."""
    detail: str = ""
    """Why it was dropped, in words, such as the file that changed; or what its promotion changed."""
    was_shown: bool = False
    """The model has been given its result unasked. It is still served if the call comes all the same."""

    @property
    def decision(self) -> Decision:
        return self.allowed.decision

    @property
    def sandboxed(self) -> bool:
        return self.decision.mode == "sandbox"

    @property
    def joined(self) -> bool:
        """A real call counts on it. Under probation it is claimed, but not joined."""
        return self.claim is not None and self.claim.miss is None

    @property
    def is_last_chance(self) -> bool:
        """A write has overtaken the call that joined it. Sent now, that call could see the write."""
        return self.joined and self.claim is not None and self.claim.overtaken and not self.sandboxed

    @property
    def is_timeless(self) -> bool:
        """Whether its witness decides in place of its TTL. A sandboxed run may have read the clock unseen."""
        return self.witnessed and not self.sandboxed

    @property
    def subject(self) -> str:
        """What its duration is kept under: a dry run's or warm-up's says nothing of the real call's."""
        decision = self.decision
        return decision.subject if decision.eligible else f"{decision.subject} {decision.mode}"

    @property
    def started(self) -> float:
        return self.launched if self.sent is None else self.sent

    def deadline(self, timeout: float) -> float:
        if self.ended is None:
            return self.launched + timeout
        if self.sandboxed and self.claim:
            # It was in time for its real call, and probation waits for that to end, however long it takes.
            return math.inf
        ttl = max(WITNESSED_TTL_S, self.decision.ttl) if self.is_timeless else self.decision.ttl
        return self.ended + ttl - self.asleep

    def age(self, now: float) -> float:
        """How long its result may have been going stale."""
        return 0.0 if self.witnessed else now - self.started


@dataclass(frozen=True, slots=True)
class Match:
    """A speculation that can answer a real call."""

    speculation: SpeculativeCall
    near: NearRule | None = None
    """The rule by which it does, if their keys differ."""

    @property
    def trial(self) -> str | None:
        return self.near.trial(self.speculation.result) if self.near else None

    def answer(self, reply: Reply) -> Reply:
        """The real call's answer, given the speculation's reply."""
        return self.near.answer(reply, self.speculation.allowed.guess.call) if self.near else reply


@dataclass(slots=True, eq=False)
class RealCall:
    """A call that the client has made, from its arrival to its answer."""

    id: int
    call: Call
    decision: Decision
    started: float
    overhead_s: float = 0.0
    """What going through the proxy had cost it when the engine heard of it."""
    miss: Miss | None = None
    """None while it counts on its speculation."""
    match: Match | None = None
    forwarded: float | None = None
    overtaken: bool = False
    """A write came after it, so that running it now could give a later state's answer."""
    result: JsonObject | None = None
    detail: str = ""
    """What more there is to say of its miss."""
    other_guesses: Sequence[Call] = ()
    """If nobody guessed it: the calls of its tool that were guessed."""
    long_pause: Pause | None = None
    """Set where the pause before it may hide an action, so that its speculation is only compared."""

    first_refused: float | None = None
    """When a rate limit first refused it."""
    retries: int = 0

    @property
    def speculation(self) -> SpeculativeCall | None:
        return self.match.speculation if self.match else None

    @property
    def is_compared(self) -> bool:
        """Whether it runs although a speculation matches, so that the two answers can be compared."""
        return self.miss == "probation" or self.long_pause is not None


@dataclass(frozen=True, slots=True)
class Launch:
    """Run `speculation.allowed.sends`. Report `sent` and then `replied`, or else `drop`."""

    speculation: SpeculativeCall


@dataclass(frozen=True, slots=True)
class Release:
    """The engine is done with it: cancel it if it still runs, and free what it holds."""

    speculation: SpeculativeCall


@dataclass(frozen=True, slots=True)
class Forward:
    """Send the real call upstream, and report `real_ended`."""

    call_id: int


@dataclass(frozen=True, slots=True)
class Join:
    """The speculation is this real call from now on. `Serve` or `Forward` follows."""

    call_id: int
    speculation: SpeculativeCall


@dataclass(frozen=True, slots=True)
class Serve:
    """Promote it, give the client its reply and report `real_ended`; if promotion fails, `drop` it."""

    call_id: int
    match: Match


@dataclass(frozen=True, slots=True)
class Compare:
    """Probation: compare it with the real call's result, and report `compared`."""

    speculation: SpeculativeCall
    real: JsonObject


@dataclass(frozen=True, slots=True)
class Verify:
    """Look at its witness now, and `drop` it if that has changed, so that it can be guessed again."""

    speculation: SpeculativeCall


Command: TypeAlias = Launch | Release | Forward | Join | Serve | Compare | Verify | Record
