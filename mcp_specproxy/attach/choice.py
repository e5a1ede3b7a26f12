"""Choosing the results to attach to a reply, and finding out what attaching saves.

An agent that uses an attachment never makes the call, so nothing shows whether it was right. A share of
attachments is therefore withheld. In both groups the agent's later turns are counted that ask for nothing
else: the difference is the number of turns that attaching skips.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from mcp_specproxy.attach.habits import Habits
from mcp_specproxy.attach.records import AttachmentRecord
from mcp_specproxy.attach.wording import length_of, shown_text
from mcp_specproxy.config.servers import AttachmentSettings
from mcp_specproxy.engine.states import SpeculativeCall
from mcp_specproxy.engine.timings import PRIOR_WINDOW_S, Timings
from mcp_specproxy.policy.decision import AllowedGuess, Decision

# Calls that come sooner than this after a reply were written before the model could have read it.
SAME_TURN_S = 0.02
# However quick the model, a turn makes it read the whole context once more.
LEAST_TURN_S = 1.0
# What text that the agent did not need costs, in the seconds that it adds to later turns and in money.
SECONDS_PER_CHAR = 0.15 / 4000
# As the added text nears its share, that price rises steeply.
# At that share, a wrong result of the usual length costs this many turns. Soon after, the rise ends.
STEEPNESS = 8
TURNS_PER_RESULT = 3.0
MOST_OVER = 1.25
# About the length of the line that names an attachment.
HEADING_CHARS = 100
# What was attached or withheld is followed for this many of the agent's turns.
FOLLOWED_TURNS = 8
MAX_GIVEN = 512


@dataclass(frozen=True, slots=True)
class Offer:
    """A guess that may be attached."""

    allowed: AllowedGuess
    wait_s: float
    """Until its result is expected."""
    size: float


@dataclass(slots=True)
class Hold:
    """A reply that is held back while results are found for it."""

    began: float
    deadline: float
    room: int
    """In characters."""
    certainty: float = 1.0
    """The chance that the agent wanted what has been taken so far, on which later guesses build."""
    wanted: list[AllowedGuess] = field(default_factory=list)
    taken: list[SpeculativeCall] = field(default_factory=list)
    chances: dict[int, float] = field(default_factory=dict)
    """By speculation, the chance that the agent wants it and all before it. Added text is judged by this."""


@dataclass(slots=True, eq=False)
class _Trial:
    """One reply's attachments, given or withheld, and the agent's turns since."""

    began: float
    waited_s: float
    tools: list[str]
    chars: int
    is_withheld: bool
    turns: int = 0
    covered: int = 0
    covered_s: float = 0.0
    was_asked_for: bool = False


class Attachments:
    """One conversation's attachments."""

    def __init__(self, timings: Timings, habits: Habits, record: Callable[[AttachmentRecord], None]) -> None:
        """`record` is called for each reply once the turns after it have been followed."""
        self._timings = timings
        self._habits = habits
        self._record = record
        self._given: dict[str, _Trial] = {}
        """By key, what has been attached or withheld since the last write."""
        self._shown: dict[int, None] = {}
        self._trials: list[_Trial] = []
        self._turn: list[Decision] = []
        self._thought_s = 0.0
        self._last_active = -math.inf
        self._turn_trial: _Trial | None = None

    def was_given(self, key: str) -> bool:
        return key in self._given

    def was_shown(self, speculation: SpeculativeCall) -> bool:
        """Whether the model has had this very result attached, however long ago."""
        return _content(speculation) in self._shown

    @property
    def turn_s(self) -> float:
        """What a skipped turn saves."""
        windows = [window for window in self._timings.windows if window > SAME_TURN_S]
        return max(LEAST_TURN_S, fmean(windows) if windows else PRIOR_WINDOW_S)

    def choose(
        self, now: float, hold: Hold, offers: Sequence[Offer], settings: AttachmentSettings
    ) -> list[AllowedGuess]:
        """The likeliest few offers that gain the most together, or none. They may be withheld."""
        offers = sorted(offers, key=lambda offer: -offer.allowed.guess.probability)
        pressure = min(MOST_OVER, self._habits.added_share / settings.text) ** STEEPNESS
        price = max(SECONDS_PER_CHAR, pressure * TURNS_PER_RESULT * self.turn_s / self._habits.usual_chars)
        chosen: list[Offer] = []
        best = 0
        best_gain = 0.0
        room = float(hold.room)
        for offer in offers:
            is_likely = hold.certainty * offer.allowed.guess.probability >= settings.probability
            fits = offer.size + HEADING_CHARS <= room and now + offer.wait_s <= hold.deadline
            if is_likely and fits and len(chosen) + len(hold.taken) < settings.count:
                chosen.append(offer)
                room -= offer.size + HEADING_CHARS
                gain = self._gain(hold, chosen, offers, price)
                if gain > best_gain:
                    best = len(chosen)
                    best_gain = gain
        wanted = [offer.allowed for offer in chosen[:best]]
        if not wanted or hold.taken:
            return wanted
        if self._habits.ignores_attachments():
            return []
        if self._habits.is_control(settings.control):
            self._begin(_Trial(now, 0.0, _tools(wanted), 0, is_withheld=True), wanted)
            return []
        return wanted

    def _gain(self, hold: Hold, chosen: list[Offer], offers: Sequence[Offer], price: float) -> float:
        """In seconds. An agent that asks for several results in one turn skips it only if it has them all."""
        turns = 0.0
        for tool in {offer.allowed.guess.call.tool for offer in chosen}:
            own = [offer for offer in offers if offer.allowed.guess.call.tool == tool]
            chances = [offer.allowed.guess.probability for offer in own if offer in chosen]
            # The calls of a batch come together or not at all, so the likeliest one left out says enough.
            missing = max(
                (offer.allowed.guess.probability for offer in own if offer not in chosen), default=0
            )
            together = self._habits.together(tool)
            turns += (1 - together) * sum(chances) + together * max(0.0, max(chances) - missing)
        unwanted = sum(
            (1 - hold.certainty * offer.allowed.guess.probability) * offer.size for offer in chosen
        )
        text = price * unwanted + SECONDS_PER_CHAR * HEADING_CHARS * len(chosen)
        return hold.certainty * turns * self.turn_s - max(offer.wait_s for offer in chosen) - text

    def held(self, now: float, hold: Hold, given: Sequence[SpeculativeCall]) -> None:
        """The reply goes out, with these results."""
        self._last_active = now
        chars = 0
        for speculation in given:
            chance = hold.chances[speculation.id]
            length = length_of(speculation)
            self._habits.shown(needed=chance * length, added=(1 - chance) * length + HEADING_CHARS)
            chars += length + HEADING_CHARS
        self._shown = dict.fromkeys([*self._shown, *map(_content, given)][-MAX_GIVEN:])
        if given or now > hold.began + SAME_TURN_S:
            guesses = [speculation.allowed for speculation in given]
            self._begin(
                _Trial(hold.began, now - hold.began, _tools(guesses), chars, is_withheld=False), guesses
            )

    def call_started(self, now: float, decision: Decision, others_in_flight: bool) -> None:
        trial = self._given.get(decision.key)
        if others_in_flight or now - self._last_active < SAME_TURN_S:
            if not trial:
                self._turn_trial = None
        else:
            self._end_turn()
            self._turn_trial = trial
            self._thought_s = min(now - self._last_active, 2 * self.turn_s)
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

    def _begin(self, trial: _Trial, guesses: Sequence[AllowedGuess]) -> None:
        self._trials.append(trial)
        self._given |= dict.fromkeys((allowed.decision.key for allowed in guesses), trial)
        while len(self._given) > MAX_GIVEN:
            del self._given[next(iter(self._given))]

    def _end_turn(self) -> None:
        for decision in self._turn:
            if decision.eligible:
                self._habits.called(decision.subject, with_others=len(self._turn) > 1)
        if self._turn_trial:
            self._turn_trial.covered += 1
            self._turn_trial.covered_s += self._thought_s
        # With no call since the last turn ended, there has been no new turn.
        followed = list(self._trials) if self._turn else []
        for trial in followed:
            trial.turns += 1
            if trial.turns > FOLLOWED_TURNS:
                self._finish(trial)
        self._turn = []
        self._turn_trial = None

    def _finish(self, trial: _Trial) -> None:
        self._trials.remove(trial)
        if trial.tools and not trial.is_withheld:
            self._habits.attached(was_asked_again=trial.was_asked_for)
        self._record(
            AttachmentRecord(
                trial.began,
                trial.waited_s,
                trial.tools,
                trial.chars,
                trial.is_withheld,
                trial.covered,
                trial.covered_s,
            )
        )


def _tools(guesses: Sequence[AllowedGuess]) -> list[str]:
    return [allowed.guess.call.tool for allowed in guesses]


def _content(speculation: SpeculativeCall) -> int:
    return hash((speculation.decision.key, shown_text(speculation.result or {})))
