"""Following what the agent does after an attachment, to find out what attaching saves.

An agent that uses an attachment never makes the call, so nothing shows whether it was right. So some are
withheld. The turns that then ask for nothing else show how far the guesses' probabilities can be believed.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, median

from mcp_specproxy.attach.habits import Habits, Withheld
from mcp_specproxy.attach.records import AttachmentRecord
from mcp_specproxy.bounded import remember
from mcp_specproxy.engine.states import SpeculativeCall
from mcp_specproxy.engine.timings import PRIOR_WINDOW_S
from mcp_specproxy.engine.track_record import TrackRecord
from mcp_specproxy.policy.decision import AllowedGuess, Decision

# Calls that come sooner than this after a reply were written before the model could have read it.
SAME_TURN_S = 0.02
# However quick the model, a turn makes it read the whole context once more.
LEAST_TURN_S = 1.0
# What was attached or withheld is followed for this many of the agent's turns.
FOLLOWED_TURNS = 8
MAX_GIVEN = 512


@dataclass(frozen=True, slots=True)
class Wanted:
    """A guess that has been chosen to be attached."""

    allowed: AllowedGuess
    turns: float
    """Its part of the turns that the chosen ones are expected to make needless."""
    is_first: bool
    """It builds on no other attachment. Only such are withheld, so the record speaks for no others."""


@dataclass(slots=True, eq=False)
class _Trial:
    """One reply's attachments, given or withheld, and the agent's turns since."""

    began: float
    waited_s: float
    wanted: Sequence[Wanted]
    chars: int = 0
    is_withheld: bool = False
    call_s: float = 0.0
    """What one of its calls would have taken."""
    turns: int = 0
    covered: Counter[str] = field(default_factory=Counter)
    """By their first tool, the turns that asked for nothing but such results."""
    covered_s: float = 0.0
    was_asked_for: bool = False


class Trials:
    """One conversation's attachments, given and withheld."""

    def __init__(
        self, record: TrackRecord, habits: Habits, report: Callable[[AttachmentRecord], None]
    ) -> None:
        """`report` is called for each reply once the turns after it have been followed."""
        self._record = record
        self._habits = habits
        self._report = report
        self._given: dict[str, _Trial] = {}
        """By key, what has been attached or withheld since the last write."""
        self._trials: list[_Trial] = []
        self._turn: list[Decision] = []
        self._thought_s = 0.0
        self._last_active = -math.inf
        self._turn_trial: _Trial | None = None

    def was_given(self, key: str) -> bool:
        return key in self._given

    @property
    def turn_s(self) -> float:
        """What a skipped turn is worth."""
        return max(LEAST_TURN_S, fmean(self._pauses() or [PRIOR_WINDOW_S]))

    def withheld(self, now: float, wanted: Sequence[Wanted]) -> None:
        self._begin(_Trial(now, 0.0, wanted, is_withheld=True))

    def attached(self, now: float, began: float, given: Mapping[SpeculativeCall, Wanted], chars: int) -> None:
        """A reply that was held from `began` goes out, with these results."""
        self._last_active = now
        if given or now > began + SAME_TURN_S:
            call_s = fmean([self._alone_s(speculation) for speculation in given] or [0.0])
            self._begin(_Trial(began, now - began, list(given.values()), chars, call_s=call_s))

    def call_started(self, now: float, decision: Decision, others_in_flight: bool) -> None:
        trial = self._given.get(decision.key)
        if others_in_flight or now - self._last_active < SAME_TURN_S:
            if not trial:
                self._turn_trial = None
        else:
            self._end_turn()
            self._turn_trial = trial
            self._thought_s = min(now - self._last_active, 2 * self.turn_s)
            if decision.eligible and self._last_active > -math.inf:
                self._habits.paused(decision.subject, self._thought_s)
            if trial:
                trial.was_asked_for = True
        self._turn.append(decision)
        self._last_active = now

    def answered(self, now: float) -> None:
        """The agent has had a reply or a prompt."""
        self._last_active = now

    def forget(self) -> None:
        """After a write, or at the end: whatever the agent asks for now, it would have asked for anyway."""
        self._end_turn()
        for trial in list(self._trials):
            self._finish(trial)
        self._given.clear()

    def _pauses(self) -> list[float]:
        return [window for window in self._record.timings.windows if window > SAME_TURN_S]

    def _alone_s(self, speculation: SpeculativeCall) -> float:
        assert speculation.run
        alone = self._record.baseline.alone_s(speculation.run)
        return speculation.run.fair_share_s if alone is None else alone

    def _begin(self, trial: _Trial) -> None:
        self._trials.append(trial)
        for wanted in trial.wanted:
            remember(self._given, wanted.allowed.decision.key, trial, MAX_GIVEN)

    def _end_turn(self) -> None:
        for decision in self._turn:
            if decision.eligible:
                self._habits.called(decision.subject, with_others=len(self._turn) > 1)
        if self._turn_trial:
            self._turn_trial.covered[self._turn[0].subject] += 1
            self._turn_trial.covered_s += self._thought_s
        # With no call since the last turn ended, there has been no new turn.
        followed = list(self._trials) if self._turn else []
        for trial in followed:
            trial.turns += 1
            is_all_asked_for = trial.is_withheld and trial.covered.total() >= len(trial.wanted)
            if trial.turns > FOLLOWED_TURNS or is_all_asked_for:
                self._finish(trial)
        self._turn = []
        self._turn_trial = None

    def _finish(self, trial: _Trial) -> None:
        self._trials.remove(trial)
        saved_s = 0.0
        unsure_s = 0.0
        for tool in {wanted.allowed.decision.subject for wanted in trial.wanted}:
            own = [wanted for wanted in trial.wanted if wanted.allowed.decision.subject == tool]
            if trial.is_withheld:
                expected = sum(wanted.turns for wanted in own)
                self._habits.withheld(tool, Withheld(len(own), expected, trial.covered[tool]))
                continue
            least_s, most_s = self._saved_s(trial, tool, own)
            saved_s += least_s
            unsure_s += most_s - least_s
        if trial.wanted and not trial.is_withheld:
            self._habits.attached(was_asked_again=trial.was_asked_for)
        self._report(
            AttachmentRecord(
                started=trial.began,
                waited_s=trial.waited_s,
                tools=[wanted.allowed.guess.call.tool for wanted in trial.wanted],
                chars=trial.chars,
                is_withheld=trial.is_withheld,
                turns=trial.covered.total(),
                turns_s=trial.covered_s,
                saved_s=saved_s,
                unsure_s=unsure_s,
            )
        )

    def _saved_s(self, trial: _Trial, tool: str, given: Sequence[Wanted]) -> tuple[float, float]:
        """What one tool's attachments have likely saved; and, with little on record, what they may have."""
        habits = self._habits
        believed = min(1.0, habits.came_true(tool, prior=1.0))
        needed = sum(
            habits.corrected(tool, wanted.turns) if wanted.is_first else believed * wanted.turns
            for wanted in given
        )
        at_most = needed
        if not habits.has_record:
            if_right = sum(wanted.turns / (wanted.allowed.guess.probability or 1.0) for wanted in given)
            at_most = max(needed, if_right)
        pause_s = habits.pause_s(tool) or median(self._pauses() or [0.0])
        asked = trial.covered[tool]
        return (
            max(0.0, needed - asked) * (pause_s + trial.call_s),
            max(0.0, at_most - asked) * ((pause_s or PRIOR_WINDOW_S) + trial.call_s),
        )
