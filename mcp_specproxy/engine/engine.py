"""The engine, which makes every decision about speculations. It does no I/O and reads no clock.

It holds these invariants:
- It launches only guesses, which policy alone makes.
- It serves a speculation at most once, for an equal key, within its TTL, and only if no barrier fell after
  its launch. A witnessed one needs only its witness, which the core checks between `match` and `real_call`;
  one in a sandbox needs both that and the TTL.
- It launches and serves nothing unwitnessed that `freshness.py` rules out.
- While a write is in flight it launches and matches nothing that the write bears on.
- It does not serve a failure; the real call runs. The one exception is a joined call that a write has
  overtaken: to run it again would reorder the two, so the speculation's reply is its reply.
- Every real call gets a `Forward` or a `Serve`, and every `Launch` a `Release`.

After each event the core carries out `commands()`, and calls `tick` when `deadline()` has come.
"""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from mcp_specproxy.attach.choice import HEADING_CHARS, Attachments, Hold, Offer
from mcp_specproxy.attach.wording import attachable_text, shown_text
from mcp_specproxy.calls import STREAM, Branch, Call, JsonObject, Reply
from mcp_specproxy.engine.accounting import Accounting
from mcp_specproxy.engine.freshness import Doubt, Elsewhere, Freshness, can_go_stale, is_covered
from mcp_specproxy.engine.guesses import CurrentGuesses, least_worth_keeping, too_much
from mcp_specproxy.engine.pauses import Pause
from mcp_specproxy.engine.rate_limits import wait_asked
from mcp_specproxy.engine.records import Loss, Miss, PredictionRecord
from mcp_specproxy.engine.scheduler import Scheduler
from mcp_specproxy.engine.states import (
    Command,
    Compare,
    Forward,
    Join,
    Launch,
    RealCall,
    Release,
    Serve,
    Speculation,
)
from mcp_specproxy.engine.track_record import TrackRecord
from mcp_specproxy.policy.decision import AllowedGuess, Decision
from mcp_specproxy.policy.doubts import DOUBTED
from mcp_specproxy.policy.parts import first_items
from mcp_specproxy.policy.policy import Policy
from mcp_specproxy.policy.probation import Probation, same_answer

# A learned check that runs for this much longer than usual has probably hung on a half-made edit.
OVERRUN_S = 120.0
OVERRUN_TIMES = 5
NEEDS_INPUT = "it asks the client for input, or answers with a task"


class Engine:
    """Decides what to launch, serve and drop. Events go in through its methods, and `commands` come out."""

    def __init__(
        self,
        policy: Policy,
        *,
        shadow: bool = False,
        seed: int | None = None,
        record: TrackRecord | None = None,
    ) -> None:
        """An engine serves one conversation. Those on one connection share a `record`."""
        self._record = record = record or TrackRecord(seed)
        self.policy = policy
        self.scheduler = Scheduler(policy.settings, record)
        self.probation = Probation(record.random, record.verdicts)
        self.freshness = Freshness(policy, record.pauses)
        self.speculations: dict[int, Speculation] = {}
        self.real_calls: dict[int, RealCall] = {}
        self.suspended: Loss | None = None
        self._shadow = shadow
        self._unclaimed: dict[str, Speculation] = {}
        self.guesses = CurrentGuesses()
        self._accounting = Accounting(self.scheduler, shadow=shadow)
        self._commands: deque[Command] = deque()
        self._step = 0
        self._attachments = Attachments(record)
        self._after_write = False
        self._attaches = policy.settings.attaches and not shadow
        self._wanted: dict[str, float] = {}
        """By key, until when a reply is held for each guess that is wanted as an attachment."""
        self._look_again: float | None = None

    def commands(self) -> Iterator[Command]:
        """Events may be reported while iterating; their commands follow."""
        while self._commands:
            yield self._commands.popleft()
        yield from self._attachments.records()

    def deadline(self) -> float | None:
        deadlines = [self.deadline_of(s) for s in self.speculations.values() if not s.joined]
        return min(deadlines if self._look_again is None else [*deadlines, self._look_again], default=None)

    def woke(self, now: float, asleep: float) -> None:
        """The proxy has been suspended for this long. That counts against the TTL of what was in flight."""
        for speculation in list(self._unclaimed.values()):
            if speculation.sent is not None and speculation.ended is None:
                speculation.asleep += asleep
                covered = speculation.witnessed and not speculation.sandboxed
                if speculation.asleep >= speculation.decision.ttl and not covered:
                    self._settle(now, speculation, "expired")

    def tick(self, now: float) -> None:
        self._expire(now)
        self._launch(now)

    # Guesses

    def propose(self, now: float, guesses: Mapping[str, Sequence[AllowedGuess]]) -> None:
        """Replace these predictors' current guesses. They must have seen every real call so far."""
        for predictor, theirs in guesses.items():
            self.guesses.replace(predictor, theirs)
        current = self.guesses.current()
        for key, speculation in list(self._unclaimed.items()):
            guess = speculation.allowed.guess
            # A predictor that weighs its guesses repeats each one for as long as its run should go on.
            if (
                guess.gain_s
                and guess.predictor in guesses
                and speculation.ended is None
                and key not in current
            ):
                self._settle(now, speculation, "pruned")
        self.tick(now)

    def predicted(self, now: float, record: PredictionRecord) -> None:
        self._commands.append(record)
        if record.input_tokens or record.cost:
            cost = self.scheduler.cost(record.ended - record.started, record.cost)
            self.scheduler.bandit.note(record.predictor, cost=cost)

    def prompted(self, now: float) -> None:
        """The user's pause is over, and the model's begins. The user may have acted before they spoke."""
        if not self.policy.settings.while_typing:
            self._discard_unwitnessed(now, "typing")
            self.probation.forget_answers()
        self.freshness.prompted(now)
        self.guesses.clear()
        self._attachments.answered(now)
        self._after_write = False
        if not self.real_calls:
            self.scheduler.open_window(now)

    def saw(self, now: float, event: Elsewhere) -> None:
        """The agent has used another connection, or one of its client's own tools."""
        if pause := self.freshness.saw(event):
            self._end_pause(now, pause)
        for speculation in list(self._unclaimed.values()):
            self._drop_if_doubted(now, speculation)

    # Speculations. Reports on one that has been released are ignored.

    def sent(self, now: float, speculation: Speculation, *, witnessed: bool = False) -> None:
        if speculation.id in self.speculations:
            speculation.sent = now
            speculation.witnessed |= witnessed
            speculation.elsewhere = self._record.second_instance and not speculation.sandboxed
            self._accounting.speculation_sent(speculation)
            if not speculation.sandboxed and not self._record.second_instance:
                self.scheduler.contention.started(
                    now, speculation, speculation.subject, real=False, owner=self.scheduler
                )
            if speculation.decision.witness:
                # It may have been launched on the promise of a witness that has not proved whole.
                self._drop_if_doubted(now, speculation)

    def replied(self, now: float, speculation: Speculation, reply: Reply) -> None:
        """A speculation has its reply, which may also be a rate limit's refusal or a request for input."""
        sent = speculation.allowed.sends
        wait = None if speculation.sandboxed else wait_asked(reply, sent, speculation.decision)
        if wait:
            self.rate_limited(now, wait.seconds)
        if speculation.is_last_chance:
            self.speculation_ended(now, speculation, reply.result, reply.size)
        elif wait:
            self.drop(now, speculation, "failed")
        elif not reply.is_final:
            self.drop(now, speculation, "needs_input")
            self.distrust(now, speculation.decision, NEEDS_INPUT)
        else:
            self.speculation_ended(now, speculation, reply.result, reply.size)

    def speculation_ended(
        self, now: float, speculation: Speculation, result: JsonObject | None, size: int
    ) -> None:
        """`result` is None after a protocol error."""
        if speculation.id not in self.speculations:
            return
        running = sum(one.ended is None for one in self.speculations.values())
        speculation.ended = now
        speculation.result = result
        speculation.size = size
        speculation.chars = self._note_length(speculation.decision, result)
        self._accounting.speculation_ended(now, speculation, running)
        if self._record.second_instance and not speculation.sandboxed:
            self.scheduler.timings.took(speculation.subject, now - speculation.started)
        claim = speculation.claim
        good = result is not None and not speculation.decision.failed(result)
        if claim and claim.miss is None and (good or speculation.is_last_chance):
            self._commands.append(Serve(claim.id, speculation))
        elif not good:
            self._settle(now, speculation, "failed")
        elif claim and claim.result is not None:
            self._compare(now, speculation, claim, claim.result)
        self._evict(now)
        self._launch(now)

    def drop(self, now: float, speculation: Speculation, loss: Loss, detail: str = "") -> None:
        """It cannot be used, for the reason in `detail`. A real call that had joined it is forwarded."""
        speculation.detail = detail or speculation.detail
        self._settle(now, speculation, loss)

    def compared(self, now: float, speculation: Speculation, agrees: bool | None) -> None:
        """None gives no verdict."""
        if speculation.id not in self.speculations or speculation.claim is None:
            return
        real = speculation.claim
        self._settle(now, speculation, "unseen" if real.long_pause else "probation")
        if agrees is None:
            return
        on_trial = self._on_trial(speculation, real.decision)
        if real.long_pause:
            # Pauses that hide an action must not become the usual ones, however often they come.
            if agrees:
                self._record.pauses.note(real.long_pause)
        elif agrees:
            self._commands.append(self.probation.passed(now, on_trial, speculation.age(real.started)))
        else:
            self.distrust(now, on_trial, "a speculation's answer differed from the real call's")

    def _compare(self, now: float, speculation: Speculation, real: RealCall, result: JsonObject) -> None:
        page = real.decision.page
        if page and speculation.has_more_than(real.decision):
            part = first_items(speculation.result, page.size) or {}
            self.compared(now, speculation, same_answer(part, result, real.decision.volatile))
        else:
            self._commands.append(Compare(speculation, result))

    def _on_trial(self, speculation: Speculation, call: Decision) -> Decision:
        """What probation judges if this speculation answers this call: the tool, or cutting its pages."""
        if not (call.page and speculation.has_more_than(call)):
            return speculation.decision
        # A list that is too short to be cut shows nothing about those that are.
        is_whole = first_items(speculation.result, call.page.size) == speculation.result
        subject = f"{call.subject} ({'short' if is_whole else 'cut'} pages)"
        return replace(call, subject=subject, checks=max(call.checks, self.policy.settings.probation))

    def distrust(self, now: float, decision: Decision, why: str) -> None:
        """Stop guessing this tool for a long while."""
        if not self.probation.failure(now, decision):
            self._commands.append(self.probation.failed(now, decision, why))
        for speculation in list(self._unclaimed.values()):
            if speculation.decision.subject == decision.subject:
                self._settle(now, speculation, "probation")

    # Real calls

    def match(self, now: float, decision: Decision) -> Speculation | None:
        return next((s for s in self.servable(now, decision) if s.decision.key == decision.key), None)

    def containing(self, now: float, decision: Decision) -> Speculation | None:
        """A finished speculation from which this call's answer can be cut."""
        if decision.page is None:
            return None
        for one in self.servable(now, decision):
            if not one.has_more_than(decision) or one.age(now) > decision.ttl:
                continue
            is_list = first_items(one.result, decision.page.size) is not None
            if is_list and not self.probation.failure(now, self._on_trial(one, decision)):
                return one
        return None

    def servable(self, now: float, decision: Decision) -> list[Speculation]:
        """What could answer a call in this mode now, whatever its key."""
        self._expire(now)
        if not decision.eligible or self._writing(decision):
            return []
        is_repeat = self.freshness.was_asked(decision)
        return [
            speculation
            for speculation in self._unclaimed.values()
            if speculation.sent is not None
            and not (is_repeat and can_go_stale(speculation))
            and (speculation.ended is not None or speculation.decision.joinable)
            and speculation.decision.mode == decision.mode
            and (speculation.sandboxed or not self.suspended)
        ]

    def real_call(
        self, now: float, call_id: int, call: Call, decision: Decision, match: Speculation | None
    ) -> None:
        """`match` is from `match`, `containing` or `servable`, and the core has found it fresh."""
        real = RealCall(call_id, call, decision, now)
        pause = self.freshness.timer.so_far(now)
        if match and match in self.servable(now, decision):
            self._claim(now, real, match, pause)
        else:
            real.miss, real.detail = self._why_missed(now, call, decision)
        self.freshness.call_started(now, call, decision)
        if real.long_pause:
            self._discard_unwitnessed(now, "unseen")
        else:
            self._end_pause(now, pause)
        self._step += 1
        if self._attaches:
            self._attachments.call_started(now, decision, bool(self.real_calls))
        self._accounting.call_started(now, self.guesses.current().get(decision.key))
        self.guesses.clear()
        if decision.writes:
            self.will_write(now, decision)
        self.real_calls[call_id] = real
        if real.miss is not None or match is None:
            self._forward(now, real)
            return
        self._commands.append(Join(call_id, match))
        if match.ended is not None:
            self._commands.append(Serve(call_id, match))

    def _claim(self, now: float, real: RealCall, match: Speculation, pause: Pause) -> None:
        """Give a real call its speculation: to be served, or only to be compared with it."""
        del self._unclaimed[match.decision.key]
        match.claim = real
        real.speculation = match
        on_trial = self._on_trial(match, real.decision)
        if pause.may_hide_action and can_go_stale(match):
            real.miss = "unseen"
            real.long_pause = None if self._shadow else pause
        elif self._shadow:
            real.miss = "shadow"
        elif match.needs_comparison or self.probation.must_check(
            now, on_trial, match.age(now), self.policy.settings.recheck
        ):
            real.miss = "probation"

    def real_ended(
        self, now: float, call_id: int, result: JsonObject | None, *, cancelled: bool = False
    ) -> None:
        real = self.real_calls.pop(call_id)
        real.result = result
        speculation = real.speculation
        self.freshness.call_ended(now, real)
        self._attachments.answered(now)
        self._after_write = real.decision.writes
        if self._attaches and result:
            self._record.habits.shown(needed=len(shown_text(result)))
        if real.miss:
            self._note_length(real.decision, result)
        if cancelled:
            real.miss = real.miss or "cancelled"
        self._commands.append(self._accounting.call_ended(now, real, cancelled=cancelled))
        if speculation and real.miss in (None, "shadow"):
            self._settle(now, speculation, None)
        elif speculation and not real.is_compared:
            self._settle(now, speculation, "unseen" if real.miss == "unseen" else "cancelled")
        elif speculation and result is None:
            self._settle(now, speculation, "probation")
        elif speculation and speculation.id in self.speculations and result and speculation.ended is not None:
            self._compare(now, speculation, real, result)
        if real.decision.writes:
            self.barrier(now, real.decision)
        elif result and self._undisturbed(real) and self.probation.contradicts(real.decision, result):
            self.distrust(now, real.decision, "it gave two answers to one call, with no write between")
        self._prune(now, Branch(call_id, succeeds=result is None or bool(result.get("isError"))))
        if not self.real_calls:
            self.scheduler.open_window(now)

    def could_pay(self) -> bool:
        """Whether any tool that may run ahead is slow enough to be worth guessing."""
        least = self.policy.settings.min_duration
        return (
            # A sandboxed command is timed under its own name. Its tool's time is that of the other commands.
            self.policy.settings.uses_sandbox
            or self._attaches
            or any(self.scheduler.timings.duration(tool) > least for tool in self.policy.eligible)
        )

    def effort(self, now: float, predictor: str) -> float:
        """How hard to ask a predictor that costs something, from 0 (not at all) to 1."""
        if self.suspended == "paused" or self.freshness.doubt_about_moment(now) == "typing":
            return 0.0
        return self.scheduler.effort(now, predictor)

    def usual_wait(self) -> float | None:
        """The usual duration of the slowest real call in flight, if there is one."""
        duration = self.scheduler.timings.duration
        return max((duration(real.decision.subject) for real in self.real_calls.values()), default=None)

    def delayed(self, now: float, seconds: float) -> None:
        """A real call has to wait this long for a rate limit that speculations may have used up."""
        self.scheduler.load.saved(now, -seconds)

    # Attachments

    def hold(self, now: float, room: int) -> Hold | None:
        """Begin to hold a read's reply or a prompt, with room for this many characters; or None, not to."""
        is_busy = self.real_calls or self.suspended or self._after_write
        if not self._attaches or not self.policy.eligible or is_busy or room <= 0:
            return None
        return Hold(now, now + self.policy.settings.attachments.wait, room)

    def plan(self, now: float, hold: Hold) -> None:
        """Choose among the current guesses what to wait for, and launch it."""
        self._expire(now)
        offers = []
        taken = {one.decision.key for one in hold.taken}
        for key, allowed in self.guesses.current().items():
            is_new = key not in taken and not self._attachments.was_given(key)
            if is_new and self.guesses.chance(allowed) and self.policy.may_attach(allowed):
                offers += self._offer(now, allowed, self._unclaimed.get(key))
        hold.wanted = self._attachments.choose(now, hold, offers, self.policy.settings.attachments)
        self._wanted = {allowed.decision.key: hold.deadline for allowed in hold.wanted}
        self._launch(now)

    def _offer(self, now: float, allowed: AllowedGuess, running: Speculation | None) -> list[Offer]:
        decision = allowed.decision
        duration = self.scheduler.timings.duration(allowed.decision.subject)
        if self.probation.failure(now, decision) or self.probation.must_check(now, decision, 0, recheck=0):
            return []
        if running and running.ended is not None:
            return [Offer(allowed, 0.0, running.chars)]
        if (running and running.was_awaited) or (not running and self._doubt(now, allowed)):
            return []
        wait = max(0.0, running.started + duration - now) if running else duration
        return [Offer(allowed, wait, self._record.habits.chars(decision.subject))]

    def wanted(self, hold: Hold) -> list[Speculation]:
        """The speculations that a hold waits for, or has had to."""
        return [one for allowed in hold.wanted if (one := self._unclaimed.get(allowed.decision.key))]

    def take(self, now: float, hold: Hold) -> list[Speculation]:
        """Add to a hold those of its wanted results that could be served now, witnesses aside."""
        taken = []
        chances = {one.decision.key: one.guess.probability for one in hold.wanted}
        for speculation in self.wanted(hold):
            fits = speculation.chars + HEADING_CHARS <= hold.room
            if fits and self._may_show(now, speculation, self.policy.settings.recheck):
                hold.room -= speculation.chars + HEADING_CHARS
                taken.append(speculation)
        hold.taken += taken
        hold.chances |= {one.id: hold.certainty**2 * chances[one.decision.key] for one in taken}
        # Many of the guesses that follow, such as the next item of a list, hold whether or not these do.
        hold.certainty *= max((chances[one.decision.key] for one in taken), default=1.0) ** 0.5
        if taken:
            self.guesses.clear()
        return taken

    def release(self, now: float, hold: Hold, *, is_sent: bool = True) -> list[Speculation]:
        """End a hold. Returns the results that go with the reply: those taken that can still be served."""
        given = [one for one in hold.taken if is_sent and self._may_show(now, one, 0)]
        for speculation in given:
            speculation.is_attached = True
        for speculation in self.wanted(hold):
            speculation.was_awaited = True
        self._wanted = {}
        self._attachments.held(now, hold, given)
        self.freshness.timer.postpone(now)
        if not self.real_calls:
            self.scheduler.open_window(now)
        return given

    def _may_show(self, now: float, speculation: Speculation, recheck: float) -> bool:
        decision = speculation.decision
        return (
            speculation is self.match(now, decision)
            and not self._attachments.was_shown(speculation)
            and attachable_text(speculation.allowed.guess.call, speculation.result) is not None
            and not self.probation.must_check(now, decision, speculation.age(now), recheck)
        )

    def _note_length(self, decision: Decision, result: JsonObject | None) -> int:
        if not self._attaches or result is None or not decision.eligible:
            return 0
        self._record.habits.returned(decision.subject, chars := len(shown_text(result)))
        return chars

    # The server, and other proxies

    def rate_limited(self, now: float, wait: float) -> None:
        self._record.rate_limited(now, wait)

    def at_the_server(self) -> list[Speculation]:
        """The speculations that the real server is working on."""
        running = (one for one in self.speculations.values() if one.sent is not None and one.ended is None)
        return [speculation for speculation in running if not speculation.sandboxed]

    @property
    def explains_questions(self) -> bool:
        """Whether a real call is in flight that never runs ahead, and so may ask the client for input."""
        return not all(call.decision.eligible for call in self.real_calls.values())

    def input_requested(self, now: float, *, is_explained: bool = False) -> None:
        """The server asks the client for input, and does not say for which call of which conversation."""
        real = [call.decision for call in self.real_calls.values()]
        suspects = self.at_the_server()
        for speculation in suspects:
            if speculation.claim is None:
                self.drop(now, speculation, "needs_input")
        if not is_explained and not self.explains_questions:
            for decision in (*real, *(speculation.decision for speculation in suspects)):
                self.distrust(now, decision, NEEDS_INPUT)

    def will_write(self, now: float, write: Decision | None = None) -> None:
        """The client's write is about to be sent. Reads that came before it must reach the server first."""
        for speculation in list(self.speculations.values()):
            if speculation.joined and speculation.elsewhere and speculation.ended is None:
                self._settle(now, speculation, "barrier")
        self.barrier(now, write)

    def make_way(self, now: float) -> None:
        """A real call would wait behind speculations on a serial server, which may honour a cancellation."""
        if self.scheduler.serial(now) and not self._record.second_instance:
            for speculation in list(self._unclaimed.values()):
                if speculation.ended is None and not speculation.sandboxed:
                    self._settle(now, speculation, "cancelled")

    def barrier(self, now: float, write: Decision | None = None) -> None:
        """Something may have changed: what this `write` bears on, or anything."""
        for real in self.real_calls.values():
            real.overtaken |= write is None or write.bears_on(real.decision)
        for speculation in list(self.speculations.values()):
            # Across a write, a comparison with the real call would prove nothing.
            survives = speculation.sandboxed or (speculation.witnessed and speculation.claim is None)
            is_reached = write is None or write.bears_on(speculation.decision)
            if is_reached and not survives and not speculation.joined:
                self._settle(now, speculation, "barrier")
        self.guesses.forgive_failures()
        if write:
            self._attachments.forget()
        self.probation.forget_answers()

    def suspend(self, now: float, why: Loss | None) -> None:
        """Launch and serve nothing, as during another proxy's write; or with None, go on again."""
        self.suspended = why
        if why == "barrier":
            self.barrier(now)
        elif why:
            self.discard_all(now, why)

    def set_policy(self, now: float, policy: Policy) -> None:
        self.policy = policy
        self.scheduler.settings = policy.settings
        self.freshness.policy = policy
        self._attaches = policy.settings.attaches and not self._shadow
        self.guesses.clear()
        self.discard_all(now, "tools_changed")

    def discard_all(self, now: float, loss: Loss) -> None:
        """Witnessed ones too; those that a real call has joined go on."""
        if loss == "closed":
            self._attachments.forget()
        for speculation in list(self.speculations.values()):
            if not speculation.joined:
                self._settle(now, speculation, loss)

    def _end_pause(self, now: float, pause: Pause) -> None:
        self._record.pauses.note(pause)
        if pause.may_hide_action:
            self._discard_unwitnessed(now, "unseen")

    def _discard_unwitnessed(self, now: float, loss: Doubt) -> None:
        for speculation in list(self._unclaimed.values()):
            if can_go_stale(speculation):
                self._settle(now, speculation, loss)

    def _drop_if_doubted(self, now: float, speculation: Speculation) -> None:
        if speculation.sent is None and is_covered(speculation.allowed):
            return
        call = speculation.allowed.guess.call
        if can_go_stale(speculation) and (
            doubt := self.freshness.doubt_about_call(now, call, speculation.decision)
        ):
            self._settle(now, speculation, doubt)

    def _launch(self, now: float) -> None:
        self._look_again = None
        self.freshness.timer.start(now)
        if self.suspended:
            return
        taken = {real.decision.key for real in self.real_calls.values()} | self._unclaimed.keys()
        guesses = {}
        for key, allowed in self.guesses.current().items():
            if key in taken or self._writing(allowed.decision):
                continue
            if doubt := self._doubt(now, allowed):
                self.guesses.refused(key, doubt)
            else:
                guesses[key] = allowed
        if guesses:
            self._look_again = self.scheduler.look_again(now)
        while best := self._best(now, guesses):
            if best.guess.gain_s and not self._free_a_fork(now):
                self.guesses.refused(best.decision.key, "busy")
                break
            number = next(self._record.speculation_ids)
            speculation = Speculation(number, best, now, self._step, best.decision.mode == "sandbox")
            self.speculations[speculation.id] = self._unclaimed[best.decision.key] = speculation
            del guesses[best.decision.key]
            self.guesses.take_fate(best.decision.key)
            self.scheduler.allowance.spend(now, best.decision, speculation.id, asked_for=False)
            if self._shadow:
                speculation.sent = now
                speculation.ended = now + self.scheduler.timings.duration(best.decision.subject)
                speculation.witnessed = False
                self._evict(now)
            else:
                self._commands.append(Launch(speculation))

    def _doubt(self, now: float, allowed: AllowedGuess) -> Doubt | None:
        """Why a guess that was launched now could not be served."""
        if is_covered(allowed):
            return None
        if doubt := self.freshness.doubt_about_call(now, allowed.guess.call, allowed.decision):
            return doubt
        return None if self.real_calls else self.freshness.doubt_about_moment(now)

    def _free_a_fork(self, now: float) -> bool:
        """Whether there is a fork for another run, if need be that of a result that nobody expects now."""
        forked = [one for one in self.speculations.values() if one.sandboxed]
        if len(forked) < self.policy.settings.sandbox.max_forks:
            return True
        current = self.guesses.current()
        spare = [one for one in forked if one.claim is None and one.decision.key not in current]
        if spare:
            self._settle(now, min(spare, key=lambda one: one.allowed.guess.probability), "evicted")
        return bool(spare)

    def _best(self, now: float, guesses: dict[str, AllowedGuess]) -> AllowedGuess | None:
        """The guess with the most to gain. Those that are refused leave `guesses`."""
        running = [
            s for s in self.speculations.values() if not s.joined and (s.ended is None or s.ended > now)
        ]
        unsent = [s.subject for s in running if s.sent is None and not s.sandboxed]
        gains = {}
        for key, allowed in list(guesses.items()):
            gain: float | Miss
            if self.probation.failure(now, allowed.decision):
                gain = "distrusted"
            elif allowed.guess.gain_s:
                is_open = self.guesses.chance(allowed) > 0
                gain = (
                    self.scheduler.admit(now, allowed.guess.gain_s, len(running)) if is_open else "not_worth"
                )
            elif not self.scheduler.pays(allowed.guess.predictor):
                gain = "not_worth"
            else:
                chance = self.guesses.chance(allowed)
                # The limit is on what may be wasted, and these are about to be needed.
                others = 0 if allowed.guess.predictor == STREAM or key in self._wanted else len(running)
                turn_s = self._attachments.turn_s if key in self._wanted else 0.0
                held_s = max(0.0, self._wanted.get(key, now) - now)
                gain = self.scheduler.weigh(
                    now, allowed.decision, chance, allowed.guess.depth, others, unsent, turn_s, held_s
                )
            if isinstance(gain, str):
                self.guesses.refused(key, gain)
                del guesses[key]
            else:
                gains[key] = gain
        return guesses[max(gains, key=gains.__getitem__)] if gains else None

    def _forward(self, now: float, real: RealCall) -> None:
        real.forwarded = now
        if real.miss != "shadow":
            self.scheduler.allowance.spend(now, real.decision, -real.id, asked_for=True)
        self.make_way(now)
        self.scheduler.contention.started(now, real, real.decision.subject, real=True, owner=self.scheduler)
        self._commands.append(Forward(real.id))

    def _why_missed(self, now: float, call: Call, decision: Decision) -> tuple[Miss, str]:
        if unusable := self._unclaimed.get(decision.key):
            is_late = unusable.sent is None or (unusable.ended is None and not unusable.decision.joinable)
            loss: Loss = "late" if is_late else self.suspended or "barrier"
            self._settle(now, unusable, loss if decision.eligible else "prepared")
        fate = self.guesses.take_fate(decision.key)
        if not decision.eligible:
            return "policy", decision.reason if decision.reason.startswith(DOUBTED) else ""
        if decision.obstacle:
            return "guarded", decision.obstacle
        if failure := self.probation.failure(now, decision):
            return "distrusted", failure
        is_unwitnessed = decision.mode == "full" and not decision.witness
        # Looking for a write at its record would delay a call that nobody has guessed anyway.
        is_known = fate[0] != "not_guessed" or self.freshness.was_asked(decision)
        if is_unwitnessed and is_known and (doubt := self.freshness.doubt_about_call(now, call, decision)):
            return doubt, ""
        return (self.suspended, "") if self.suspended else fate

    def _settle(self, now: float, speculation: Speculation, loss: Loss | None) -> None:
        """The one way out for a speculation: served if `loss` is None."""
        if self.speculations.pop(speculation.id, None) is None:
            return
        allowed = speculation.allowed
        claim = speculation.claim
        self.scheduler.contention.abandoned(now, speculation)
        if not self._shadow:
            self._commands.append(Release(speculation))
        if claim is None:
            del self._unclaimed[allowed.decision.key]
            self.guesses.lost(allowed, loss or "closed", speculation.detail)
        elif loss and claim.miss is None:
            claim.miss = loss
            claim.detail = speculation.detail
            self._forward(now, claim)
        if loss is None:
            self.scheduler.allowance.was_asked_for(speculation.id)
        if speculation.sent is None:
            self.scheduler.allowance.refund(speculation.id)
        else:
            self._commands.append(self._accounting.speculation_settled(now, speculation, loss))

    def _expire(self, now: float) -> None:
        for speculation in list(self.speculations.values()):
            if not speculation.joined and now >= self.deadline_of(speculation):
                self._settle(now, speculation, "timeout" if speculation.ended is None else "expired")

    def _prune(self, now: float, wrong: Branch) -> None:
        self.guesses.prune(wrong)
        for speculation in list(self._unclaimed.values()):
            if speculation.allowed.guess.branch == wrong and speculation.ended is None:
                self._settle(now, speculation, "pruned")

    def _evict(self, now: float) -> None:
        limits = self.policy.settings.limits
        held = [speculation for speculation in self._unclaimed.values() if speculation.ended is not None]
        while too_much(held, limits):
            held.remove(victim := least_worth_keeping(held, self.guesses.current(), self._step, limits))
            self._settle(now, victim, "evicted")

    def deadline_of(self, speculation: Speculation) -> float:
        settings = self.policy.settings
        usual = settings.sandbox.timeout if speculation.sandboxed else settings.limits.timeout
        if speculation.allowed.guess.gain_s and (
            took := self.scheduler.timings.measured(speculation.subject)
        ):
            usual = min(usual, OVERRUN_S + OVERRUN_TIMES * took)
        return speculation.deadline(speculation.decision.timeout or usual)

    def _undisturbed(self, real: RealCall) -> bool:
        return not (real.overtaken or self._writing(real.decision) or self.suspended)

    def _writing(self, read: Decision) -> bool:
        return any(real.decision.bears_on(read) for real in self.real_calls.values())
