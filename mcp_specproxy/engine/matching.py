"""Finding the speculation that answers a real call, or the reason why none does."""

from collections.abc import Sequence
from dataclasses import dataclass

from mcp_specproxy.engine.freshness import can_go_stale
from mcp_specproxy.engine.pauses import Pause
from mcp_specproxy.engine.pool import SpeculationPool
from mcp_specproxy.engine.records import Loss, Miss
from mcp_specproxy.engine.states import Match, RealCall, SpeculativeCall
from mcp_specproxy.engine.trust import Trust
from mcp_specproxy.policy.decision import Decision
from mcp_specproxy.policy.doubts import DOUBTED
from mcp_specproxy.policy.near import NearRule


@dataclass(frozen=True, slots=True)
class NearSearch:
    """A search for the closest speculation under one rule. It changes nothing, so a thread may run it."""

    rule: NearRule
    candidates: Sequence[SpeculativeCall]

    def run(self) -> Match | None:
        best = None
        best_closeness = 0.0
        for speculation in self.candidates:
            for other in speculation.decision.near:
                closeness = self.rule.closeness(other, speculation.result)
                if closeness and closeness > best_closeness:
                    best = Match(speculation, self.rule)
                    best_closeness = closeness
        return best


class CallMatcher:
    """Matches real calls with speculations: by key, and then by each of the call's near rules."""

    def __init__(self, pool: SpeculationPool, trust: Trust) -> None:
        self._pool = pool
        self._trust = trust

    def find(self, now: float, decision: Decision) -> Match | None:
        """`search`, for a caller that need not keep an event loop free."""
        found = self.search(now, decision)
        return found.run() if isinstance(found, NearSearch) else found

    def search(self, now: float, decision: Decision) -> Match | NearSearch | None:
        """The match for a call; or, where only a slow rule could still give one, the search to run."""
        if speculation := self.exact(now, decision):
            return Match(speculation)
        for rule in decision.near:
            candidates = self.servable(now, decision)
            if rule.is_slow:
                return NearSearch(rule, candidates) if candidates else None
            for speculation in candidates:
                # Its own TTL may be longer than this call's.
                if speculation.age(now) > decision.ttl:
                    continue
                match = NearSearch(rule, [speculation]).run()
                if match and not self._pool.probation.failure(now, self._trust.on_trial(match, decision)):
                    return match
        return None

    def exact(self, now: float, decision: Decision) -> SpeculativeCall | None:
        """The speculation with this call's key, if it could answer the call now."""
        for speculation in self.servable(now, decision):
            if speculation.decision.key == decision.key:
                return speculation
        return None

    def servable(self, now: float, decision: Decision) -> list[SpeculativeCall]:
        """What could answer a call in this mode now, whatever its key."""
        pool = self._pool
        pool.expire(now)
        if not decision.eligible or pool.is_being_written(decision):
            return []
        is_repeat = pool.freshness.was_asked(decision)
        return [
            speculation
            for speculation in pool.unclaimed.values()
            if speculation.sent is not None
            and not (is_repeat and can_go_stale(speculation))
            and (speculation.ended is not None or speculation.decision.joinable)
            and speculation.decision.mode == decision.mode
            and (speculation.sandboxed or not pool.suspended)
        ]

    def claim(self, now: float, real: RealCall, match: Match, pause: Pause) -> None:
        """Give a real call its speculation: to be served, or only to be compared with it."""
        pool = self._pool
        speculation = match.speculation
        del pool.unclaimed[speculation.decision.key]
        speculation.claim = real
        real.match = match
        if pause.may_hide_action and can_go_stale(speculation):
            real.miss = "unseen"
            real.long_pause = None if pool.shadow else pause
        elif pool.shadow:
            real.miss = "shadow"
        elif self._trust.must_compare(now, match, real.decision):
            real.miss = "probation"

    def miss(self, now: float, real: RealCall) -> None:
        """Note why a real call has no match, and discard a speculation with its key that it cannot use."""
        if unusable := self._pool.unclaimed.get(real.decision.key):
            self._pool.settle(now, unusable, self._why_unusable(unusable, real.decision))
        real.miss, real.detail = self._why_missed(now, real)
        if real.miss == "not_guessed":
            real.other_guesses = self._pool.guessed_calls(real.call.tool)

    def _why_unusable(self, speculation: SpeculativeCall, decision: Decision) -> Loss:
        if not decision.eligible:
            return "prepared"
        if speculation.sent is None or (speculation.ended is None and not speculation.decision.joinable):
            return "late"
        return self._pool.suspended or "barrier"

    def _why_missed(self, now: float, real: RealCall) -> tuple[Miss, str]:
        pool = self._pool
        decision = real.decision
        fate, detail = pool.guesses.take_fate(decision.key)
        if not decision.eligible:
            return "policy", decision.reason if decision.reason.startswith(DOUBTED) else ""
        if decision.obstacle:
            return "guarded", decision.obstacle
        if failure := pool.probation.failure(now, decision):
            return "distrusted", failure
        is_unwitnessed = decision.mode == "full" and not decision.witness
        # Looking for a write at its record would delay a call that nobody has guessed anyway.
        is_known = fate != "not_guessed" or pool.freshness.was_asked(decision)
        if is_unwitnessed and is_known:
            doubt = pool.freshness.doubt_about_call(now, real.call, decision)
            if doubt:
                return doubt, ""
        if pool.suspended:
            return pool.suspended, ""
        return fate, detail
