"""The decisions about one conversation's attachments. Like the engine, this does no I/O and reads no clock.

A reply is held with `hold`. Then `plan` and `take` alternate while anything is taken, and `release` ends it.
"""

from random import Random

from mcp_specproxy.attach.choice import HEADING_CHARS, Chooser, Hold, Offer
from mcp_specproxy.attach.habits import Habits
from mcp_specproxy.attach.trials import MAX_GIVEN, Trials
from mcp_specproxy.attach.wording import attachable_text, length_of, shown_text
from mcp_specproxy.bounded import remember
from mcp_specproxy.engine.engine import Engine, EngineFollower
from mcp_specproxy.engine.scheduler import Awaited
from mcp_specproxy.engine.states import RealCall, SpeculativeCall
from mcp_specproxy.policy.decision import AllowedGuess, Decision


class Attacher(EngineFollower):
    """Follows an engine, and chooses which of its speculations' results go with a reply."""

    def __init__(self, engine: Engine) -> None:
        """Make it before the engine's track record is recalled, which then includes the agent's habits."""
        record = engine.record
        habits = record.features.setdefault("habits", Habits(Random(record.seed)))
        assert isinstance(habits, Habits)
        self._habits = habits
        self._engine = engine
        self._pool = engine.pool
        self._trials = Trials(record, habits, engine.pool.commands.append)
        self._chooser = Chooser(habits, self._trials)
        self._shown: dict[int, None] = {}
        """Hashes of the results that the model has had attached, however long ago."""
        self._is_after_write = False
        self._waited_for: set[int] = set()
        """The speculations that a reply has been held for. One that hangs must not hold up every reply."""
        engine.followers.append(self)
        engine.launcher.saves_more = lambda: self.is_on

    @property
    def is_on(self) -> bool:
        return self._pool.policy.settings.attaches and not self._pool.shadow

    # A held reply

    def hold(self, now: float, room: int) -> Hold | None:
        """Begin to hold a read's reply or a prompt, with room for this many characters; or None, not to."""
        pool = self._pool
        settings = pool.policy.settings.attachments
        is_busy = pool.real_calls or pool.suspended or self._is_after_write
        if not self.is_on or not pool.policy.eligible or is_busy or min(room, settings.size) <= 0:
            return None
        return Hold(now, now + settings.wait, min(room, settings.size))

    def plan(self, now: float, hold: Hold) -> None:
        """Choose among the current guesses what to wait for, and launch it."""
        pool = self._pool
        pool.expire(now)
        taken = {speculation.decision.key for speculation in hold.taken}
        offers = []
        for key, allowed in pool.guesses.current().items():
            if key in taken or self._trials.was_given(key) or not pool.guesses.chance(allowed):
                continue
            offer = self._offer(now, allowed) if self._may_attach(allowed) else None
            if offer:
                offers.append(offer)
        self._chooser.choose(now, hold, offers, pool.policy.settings.attachments)
        awaited = Awaited(hold.worth_until, self._trials.turn_s)
        self._engine.launcher.awaited = dict.fromkeys(hold.wanted, awaited)
        self._engine.launcher.launch(now)

    def wanted(self, hold: Hold) -> list[SpeculativeCall]:
        """The speculations that a hold waits for, or has had to."""
        unclaimed = self._pool.unclaimed
        return [unclaimed[key] for key in hold.wanted if key in unclaimed]

    def is_ready(self, hold: Hold) -> bool:
        return all(speculation.ended is not None for speculation in self.wanted(hold))

    def take(self, now: float, hold: Hold) -> list[SpeculativeCall]:
        """Add to a hold those of its wanted results that could be served now, witnesses aside."""
        chances = {key: wanted.allowed.guess.probability for key, wanted in hold.wanted.items()}
        taken = []
        for speculation in self.wanted(hold):
            chars = length_of(speculation) + HEADING_CHARS
            if chars <= hold.room and self._may_show(now, speculation, self._pool.policy.settings.recheck):
                hold.room -= chars
                hold.chances[speculation.id] = hold.certainty**2 * chances[speculation.decision.key]
                taken.append(speculation)
        if taken:
            hold.taken |= {speculation: hold.wanted[speculation.decision.key] for speculation in taken}
            # Many of the guesses that follow, such as the next item of a list, hold whether or not these do.
            hold.certainty *= max(chances[speculation.decision.key] for speculation in taken) ** 0.5
            self._pool.guesses.clear()
        return taken

    def release(self, now: float, hold: Hold, *, is_sent: bool = True) -> list[SpeculativeCall]:
        """End a hold. Returns the results that go with the reply: those taken that can still be served."""
        pool = self._pool
        given = [speculation for speculation in hold.taken if is_sent and self._may_show(now, speculation, 0)]
        for speculation in given:
            self._show(speculation, hold.chances[speculation.id])
        self._waited_for &= pool.speculations.keys()
        self._waited_for.update(speculation.id for speculation in self.wanted(hold))
        self._engine.launcher.awaited = {}
        chars = sum(length_of(speculation) + HEADING_CHARS for speculation in given)
        self._trials.attached(
            now, hold.began, {speculation: hold.taken[speculation] for speculation in given}, chars
        )
        pool.freshness.timer.postpone(now)
        if not pool.real_calls:
            pool.scheduler.open_window(now)
        return given

    def _show(self, speculation: SpeculativeCall, chance: float) -> None:
        speculation.was_shown = True
        length = length_of(speculation)
        self._habits.shown(needed=chance * length, added=(1 - chance) * length + HEADING_CHARS)
        remember(self._shown, _content(speculation), None, MAX_GIVEN)

    def _may_attach(self, allowed: AllowedGuess) -> bool:
        """Whether a guess's result may be shown to the model, though no call passes the client's guards."""
        guess = allowed.guess
        policy = self._pool.policy
        if not guess.source or guess.depth or guess.branch or allowed.decision.mode != "full":
            return False
        # While a `_meta` key is only thought to label calls, it may yet prove to stand for a user.
        if policy.facts.per_call_meta:
            return False
        tool = policy.tool(guess.call.tool)
        is_allowed = tool.ruling(guess.call.arguments).rule.attach
        if is_allowed is None:
            is_allowed = policy.settings.attach and not policy.facts.is_remote
        return is_allowed and (policy.facts.hooks is None or policy.facts.hooks(tool.definition) is None)

    def _offer(self, now: float, allowed: AllowedGuess) -> Offer | None:
        pool = self._pool
        decision = allowed.decision
        if pool.probation.failure(now, decision) or pool.probation.must_compare(now, decision, 0, recheck=0):
            return None
        duration = pool.record.timings.duration(decision.subject)
        usual_length = self._habits.chars(decision.subject)
        running = pool.unclaimed.get(decision.key)
        if running is None:
            return (
                None if self._engine.launcher.doubt(now, allowed) else Offer(allowed, duration, usual_length)
            )
        if running.ended is not None:
            return Offer(allowed, 0.0, length_of(running))
        if running.id in self._waited_for:
            return None
        return Offer(allowed, max(0.0, running.started + duration - now), usual_length)

    def _may_show(self, now: float, speculation: SpeculativeCall, recheck: float) -> bool:
        decision = speculation.decision
        return (
            speculation is self._engine.matcher.exact(now, decision)
            and _content(speculation) not in self._shown
            and attachable_text(speculation.allowed.guess.call, speculation.result) is not None
            and not self._pool.probation.must_compare(now, decision, speculation.age(now), recheck)
        )

    # The engine's events

    def on_prompt(self, now: float) -> None:
        self._trials.answered(now)
        self._is_after_write = False

    def on_call_start(self, now: float, real: RealCall) -> None:
        if self.is_on:
            self._trials.call_started(now, real.decision, bool(self._pool.real_calls))

    def on_call_end(self, now: float, real: RealCall) -> None:
        self._trials.answered(now)
        self._is_after_write = real.decision.writes
        if self.is_on and real.result:
            length = len(shown_text(real.result))
            self._habits.shown(needed=length)
            if real.miss:
                self._note_length(real.decision, length)

    def on_result(self, speculation: SpeculativeCall) -> None:
        if self.is_on and speculation.result is not None:
            self._note_length(speculation.decision, length_of(speculation))

    def on_reset(self) -> None:
        self._trials.forget()

    def _note_length(self, decision: Decision, length: int) -> None:
        if decision.eligible:
            self._habits.returned(decision.subject, length)


def _content(speculation: SpeculativeCall) -> int:
    return hash((speculation.decision.key, shown_text(speculation.result or {})))
