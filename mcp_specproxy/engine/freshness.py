"""When a result that no witness covers could differ from what the agent would have got with a faster model.

Barriers deal with the writes that the proxy sees. These rules deal with the rest:
- A call that the conversation has made before asks for news.
- A write may take effect after its reply.
- The user may act while they type.
- An agent that cannot be seen may have acted in a long pause.

They do not apply to a call that the model has already written: that starts no sooner than a faster model's.
"""

from typing import Literal, TypeAlias

from mcp_specproxy.bounded import remember
from mcp_specproxy.calls import Call
from mcp_specproxy.context import STOP_EVENT, CallEnded, CallStarted, ClientAction
from mcp_specproxy.engine.late_writes import LateWrites
from mcp_specproxy.engine.pauses import AFTER_PROMPT, Pause, PauseTimer, UsualPauses
from mcp_specproxy.engine.states import RealCall, SpeculativeCall
from mcp_specproxy.policy.decision import AllowedGuess, Decision
from mcp_specproxy.policy.policy import Policy

# A call that comes again after this many different ones is no poll.
MAX_ASKED = 10_000
MAX_WRITES_ELSEWHERE = 256

Doubt: TypeAlias = Literal["repeat", "late_write", "typing", "unseen"]
Elsewhere: TypeAlias = CallStarted | CallEnded | ClientAction
"""Something that the agent did, but not on this connection."""


def is_covered(allowed: AllowedGuess) -> bool:
    """Whether a guess is expected to need none of these rules, before it is known if its witness is whole."""
    witness = allowed.decision.witness
    return allowed.decision.mode != "full" or bool(witness and witness.complete) or allowed.guess.is_certain


def can_go_stale(speculation: SpeculativeCall) -> bool:
    """Whether these rules apply to a speculation that has been launched."""
    is_exempt = speculation.witnessed or speculation.allowed.guess.is_certain
    return speculation.decision.mode == "full" and not is_exempt


class Freshness:
    """Follows what one conversation does, and says which guesses that rules out."""

    def __init__(self, policy: Policy, usual: UsualPauses) -> None:
        self.policy = policy
        self.timer = PauseTimer(usual)
        self.timer.sees_agent = policy.settings.sees_agent
        self.is_user_typing = False
        self._asked: dict[int, None] = {}
        self._late_writes = LateWrites()
        self._writing_elsewhere: dict[int, None] = {}

    def set_sight(self, sees_agent: bool) -> None:
        """Say whether all of the agent's actions are reported from now on."""
        self.timer.sees_agent = sees_agent or self.policy.settings.sees_agent

    # What to rule out

    def was_asked(self, decision: Decision) -> bool:
        return hash(decision.key) in self._asked

    def doubt_about_call(self, now: float, call: Call, decision: Decision) -> Doubt | None:
        """Why no guess may answer this read, whenever it is launched."""
        if self.was_asked(decision):
            return "repeat"
        if self._late_writes.may_change(now, self.policy.settings.ttl, call, decision):
            return "late_write"
        return None

    def doubt_about_moment(self, now: float) -> Doubt | None:
        """Why any guess that was launched now would never be served."""
        if self.is_user_typing:
            return None if self.policy.settings.while_typing else "typing"
        return "unseen" if self.timer.so_far(now).may_hide_action else None

    # What happens

    def prompted(self, now: float) -> None:
        self.is_user_typing = False
        self.timer.begin(now, AFTER_PROMPT)

    def call_started(self, now: float, call: Call, decision: Decision | None) -> None:
        """`decision` is None for a call to another server."""
        if decision and decision.mode == "full":
            remember(self._asked, hash(decision.key), None, MAX_ASKED)
        if decision:
            self._late_writes.called(now, call)
        self.is_user_typing = False
        self.timer.begin(now, None)

    def call_ended(self, now: float, real: RealCall) -> None:
        call = real.call
        self.timer.begin(now, call.tool)
        if real.decision.writes:
            self._late_writes.wrote(now, call.server, call.arguments, real.result, real.decision)
        elif real.result is not None and not real.decision.failed(real.result):
            self._late_writes.was_read(real.started, call)

    def saw(self, event: Elsewhere) -> Pause | None:
        """Note an event. Returns the pause that it ends, if it ends one."""
        pause = self.timer.so_far(event.at)
        match event:
            case CallStarted(at, call_id, call, writes):
                if writes:
                    remember(self._writing_elsewhere, call_id, None, MAX_WRITES_ELSEWHERE)
                is_ours = call.server == self.policy.server
                self.call_started(at, call, self.policy.decide(call) if is_ours else None)
                return pause
            case CallEnded(at, call_id, call, result):
                self.timer.begin(at, f"{call.server}/{call.tool}")
                if call_id in self._writing_elsewhere:
                    del self._writing_elsewhere[call_id]
                    self._late_writes.wrote(at, call.server, call.arguments, result, None)
                return None
            case ClientAction():
                self.timer.begin(event.at, None)
                self.is_user_typing = event.event == STOP_EVENT
                if event.writes:
                    self._late_writes.wrote(event.at, None, event.input, None, None)
                # It is reported once it is over, so its own time would count as thought.
                return Pause(None, pause.seconds, pause.may_hide_action)
