"""The scheduler, which weighs a guess: expected seconds saved against expected cost.

A guess with chance p is launched while `p * saving > (1 - p) * cost`. The saving is as much of the call as
the agent's pause would hide. A wasted call costs about the same however long it runs, so slower tools get
more guesses.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal, TypeAlias

from mcp_specproxy.config.servers import Behaviour
from mcp_specproxy.engine.timings import PRIOR_DURATION_S, PRIOR_WINDOW_S
from mcp_specproxy.engine.track_record import TrackRecord
from mcp_specproxy.policy.decision import AllowedGuess

# Seconds of the user's time that one wasted second of upstream work is worth.
PRICE = {"cautious": 1.0, "balanced": 0.15, "eager": 0.05}
# A wasted call mostly costs by being a call. Past the usual duration, time adds only this share.
LONG_CALL_SHARE = 0.02
# At the balanced price, one unit of money is worth two minutes of waiting.
SECONDS_PER_MONEY = 800.0
# Few servers take one call at a time, and the delay that shows it is paid once.
PROBE_SHARE = 0.02
# A client that pauses for less than this share of a call has too little to gain from breadth to pay for it.
PROBE_WINDOW = 0.1
# Of the guesses that come true only in a later turn, about this share would not be launched in that turn.
NOT_GUESSED_AGAIN = 0.2
SURE_ENOUGH = 0.75
# A long shot in a sandbox takes a fork and the machine's cores from the likely run.
LEAST_SANDBOX_CHANCE = 0.3
# Only such guesses, as of a batch that the agent usually asks for whole, run beyond the default limit.
LEAST_WIDE_CHANCE = 0.3
SHORTEST_LOOK_S = 0.05
# On a serial server, a speculation starts only if this share of windows would have let it end.
MUST_FIT = 0.9


Refusal: TypeAlias = Literal["not_worth", "busy", "load", "rate_limit", "serial"]


@dataclass(frozen=True, slots=True)
class Awaited:
    """Says that somebody is waiting for a guess's result, and that the client's pause begins only then."""

    until: float
    extra_saving_s: float
    """What the result would save beyond the call's own time."""


@dataclass(frozen=True, slots=True)
class Bid:
    """A guess that is to be weighed."""

    allowed: AllowedGuess
    chance: float
    """Its probability, lowered for each time that it has lapsed."""
    awaited: Awaited | None = None

    def awaited_s(self, now: float) -> float:
        """How much longer its result may be waited for."""
        return max(0.0, self.awaited.until - now) if self.awaited else 0.0


class Scheduler:
    """Decides whether one conversation's guess is worth launching now."""

    def __init__(self, settings: Behaviour, record: TrackRecord) -> None:
        self.settings = settings
        self.record = record
        self.price: float | None = None
        """Overrides `eagerness`, to trace the whole curve of hits against waste."""
        self.processors: int | None = None
        """How many sandboxed runs the machine has room for at once, if that is known."""
        self._window_opened: float | None = None
        self._draws: dict[str, bool] = {}

    def open_window(self, now: float) -> None:
        self._window_opened = now

    def close_window(self, now: float) -> None:
        self._draws.clear()
        if self._window_opened is not None:
            self.record.timings.windows.append(now - self._window_opened)
        self._window_opened = None

    def serial(self, now: float) -> bool | None:
        """Whether the server takes one call at a time; None while that is not known."""
        if self.settings.blocking and not self.settings.serial:
            # Its guesses overlap on an instance of their own, where no real call could show this.
            return False
        return self.settings.serial or self.record.contention.serial(now)

    def cost(self, seconds: float, money: float) -> float:
        """What unused work costs, in seconds of the user's time."""
        # The quicker an agent thinks, the more of its time goes to tools, and the more each second matters.
        pace = min(1.0, _generous(self.record.timings.remaining(0.0)) / PRIOR_WINDOW_S)
        work = min(seconds, pace * PRIOR_DURATION_S) + LONG_CALL_SHARE * seconds + SECONDS_PER_MONEY * money
        return (self.price or PRICE[self.settings.eagerness]) * work

    def pays(self, predictor: str) -> bool:
        """Drawn once for each real call: with more draws, a bad predictor would soon win one."""
        if predictor not in self._draws:
            self._draws[predictor] = self.record.bandit.pays(predictor, self.record.timings.slowest())
        return self._draws[predictor]

    def effort(self, now: float, predictor: str) -> float:
        """How hard to ask a predictor, from 0 (not at all) to 1."""
        return self.record.load.effort(now) if now >= self.record.held_until and self.pays(predictor) else 0.0

    def weigh(self, now: float, bid: Bid, running: int, unsent: Sequence[str]) -> float | Refusal:
        """The expected gain, in seconds, of launching a guess now; or why not to.

        `running` others have been launched, and `unsent` has the subjects of those still on their way.
        """
        guess = bid.allowed.guess
        if guess.gain_s:
            if not bid.chance:
                return "not_worth"
        elif not self.pays(guess.predictor):
            return "not_worth"
        elif now < self.record.held_until or not self.record.allowance.has_room(now, bid.allowed.decision):
            return "rate_limit"
        if not self.record.load.effort(now) or guess.depth > self.record.load.depth(now):
            return "load"
        if guess.is_certain or bid.awaited:
            # The limit is on what may be wasted, and this is about to be needed.
            running = 0
        gain = guess.gain_s or self._expected_gain(now, bid, running, unsent)
        if isinstance(gain, str):
            return gain
        return "busy" if running >= self._room(now, bid) else gain

    def _expected_gain(self, now: float, bid: Bid, running: int, unsent: Sequence[str]) -> float | Refusal:
        decision = bid.allowed.decision
        duration = self.record.timings.duration(decision.subject)
        lead = self._lead(now, bid)
        serial = self.serial(now)
        harm: float | Refusal = 0.0
        if decision.mode == "sandbox":
            if bid.chance < LEAST_SANDBOX_CHANCE:
                return "not_worth"
            lead = max(lead, PRIOR_WINDOW_S)
        elif serial and self.record.second_instance:
            if running:
                return "serial"
        elif serial is not False:
            harm = self._harm_in_a_queue(now, bid, lead, unsent)
        if isinstance(harm, str):
            return harm
        saving = self._saving(bid, duration, lead)
        cost = self.cost(duration, decision.price)
        gain = bid.chance * saving - (1 - bid.chance) * (cost + harm)
        return gain if gain > 0 else "not_worth"

    def _saving(self, bid: Bid, duration: float, lead: float) -> float:
        """The seconds that launching a guess now will have saved, if it is right.

        A call that comes only in a later turn could as well be launched then. Starting it now hides only what
        one pause cannot.
        """
        hidden = min(duration, lead) - self.settings.min_duration
        if bid.awaited:
            return hidden + bid.awaited.extra_saving_s
        later = NOT_GUESSED_AGAIN * hidden + min(max(0.0, duration - lead), lead)
        share = bid.allowed.guess.next_turn_share
        return share * hidden + (1 - share) * later

    def _windows(self, now: float, bid: Bid) -> Sequence[float]:
        """Samples of what is left of the client's pause. While a guess is awaited, it has yet to begin."""
        if bid.awaited_s(now) or self._window_opened is None:
            return self.record.timings.remaining(0.0)
        return self.record.timings.remaining(now - self._window_opened)

    def _lead(self, now: float, bid: Bid) -> float:
        """How long before its real call a guess would start."""
        own_calls = self.record.contention.backlog(now, real=True, owner=self)
        # A guess stays good through several windows, so neither the short gaps within a batch of calls nor
        # the part of this window that has passed matter much.
        whole_window = _generous(self.record.timings.remaining(0.0))
        return max(own_calls, default=0.0) + max(_generous(self._windows(now, bid)), whole_window)

    def _harm_in_a_queue(self, now: float, bid: Bid, lead: float, unsent: Sequence[str]) -> float | Refusal:
        """The seconds by which a wrong guess may delay a real call, on a server that is or may be serial."""
        timings = self.record.timings
        duration = timings.duration(bid.allowed.decision.subject)
        serial = self.serial(now)
        real = self.record.contention.backlog(now, real=True)
        queued = [*self.record.contention.backlog(now, real=False), *map(timings.duration, unsent)]
        needed = sum(queued) + duration - bid.awaited_s(now)
        overruns = [max(0.0, needed - window) for window in self._windows(now, bid)]
        fits = overruns.count(0.0) >= MUST_FIT * len(overruns)
        if serial and (real or queued or not fits):
            return "serial"
        # One overlap shows how the server behaves; until then, more of them only add to the risk.
        probes = len(queued) == 1 and not real and lead >= PROBE_WINDOW * duration
        if queued and bid.chance < SURE_ENOUGH and not (timings.windows and (fits or probes)):
            return "busy"
        return fmean(overruns) if serial else PROBE_SHARE * min(fmean(overruns), lead)

    def _room(self, now: float, bid: Bid) -> float:
        """How many speculations may run at once, if this guess is one of them."""
        usual = math.ceil(self.settings.limits.concurrent * self.record.load.effort(now))
        if bid.allowed.guess.gain_s:
            return min(usual, self.processors or math.inf)
        if bid.chance >= LEAST_WIDE_CHANCE and bid.allowed.decision.mode == "full":
            return self.width(now)
        return usual

    def width(self, now: float) -> int:
        """How many likely reads may run at once. A limit that the user has set is never passed."""
        limits = self.settings.limits
        effort = self.record.load.effort(now)
        if effort == 1 and self.serial(now) is False and "concurrent" not in limits.model_fields_set:
            return limits.concurrent + self.record.width.extra
        return math.ceil(limits.concurrent * effort)

    def look_again(self, now: float) -> float | None:
        """When to weigh refused guesses again: the server may be free, or a short window prove long."""
        if self._window_opened is None:
            return None
        free = self.record.contention.abandoned_until(now)
        if free is not None and self.serial(now) is not False:
            return free
        elapsed = now - self._window_opened
        windows = self.record.timings.remaining(elapsed)
        expected = windows[0] if self.serial(now) else _generous(windows)
        return now + max(elapsed, SHORTEST_LOOK_S) if expected < self.record.timings.slowest() else None


def _generous(windows: Sequence[float]) -> float:
    """The upper quartile of samples that are in order."""
    return windows[len(windows) * 3 // 4]
