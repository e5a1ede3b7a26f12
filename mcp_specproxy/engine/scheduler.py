"""The scheduler, which weighs a guess: expected seconds saved against expected cost."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Literal, TypeAlias

from mcp_specproxy.config.servers import Behaviour
from mcp_specproxy.engine.timings import PRIOR_DURATION_S, PRIOR_WINDOW_S
from mcp_specproxy.engine.track_record import TrackRecord
from mcp_specproxy.policy.decision import Decision

# Seconds of the user's time that one wasted second of upstream work is worth.
PRICE = {"cautious": 1.0, "balanced": 0.2, "eager": 0.05}
# A wasted call mostly costs by being a call. Past the usual duration, time adds only this share.
LONG_CALL_SHARE = 0.02
# At the balanced price, one unit of money is worth two minutes of waiting.
SECONDS_PER_MONEY = 600.0
# Few servers take one call at a time, and the delay that shows it is paid once.
PROBE_SHARE = 0.02
# A client that pauses for less than this share of a call has too little to gain from breadth to pay for it.
PROBE_WINDOW = 0.1
SURE_ENOUGH = 0.75
# A long shot in a sandbox takes a fork and the machine's cores from the likely run.
LEAST_SANDBOX_CHANCE = 0.3
# Only such guesses, as of a batch that the agent usually asks for whole, run beyond the default limit.
LEAST_WIDE_CHANCE = 0.3
SHORTEST_LOOK_S = 0.05
# On a serial server, a speculation starts only if this share of windows would have let it end.
MUST_FIT = 0.9


Refusal: TypeAlias = Literal["not_worth", "busy", "load", "rate_limit", "serial"]


class Scheduler:
    """Decides whether one conversation's guess is worth launching now."""

    def __init__(self, settings: Behaviour, record: TrackRecord) -> None:
        self.settings = settings
        self.record = record
        self.timings = record.timings
        self.contention = record.contention
        self.load = record.load
        self.allowance = record.allowance
        self.bandit = record.bandit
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
            self.timings.windows.append(now - self._window_opened)
        self._window_opened = None

    def serial(self, now: float) -> bool | None:
        """Whether the server takes one call at a time; None while that is not known."""
        if self.settings.blocking and not self.settings.serial:
            # Its guesses overlap on an instance of their own, where no real call could show this.
            return False
        return self.settings.serial or self.contention.serial(now)

    def cost(self, seconds: float, money: float) -> float:
        """What unused work costs, in seconds of the user's time."""
        work = min(seconds, PRIOR_DURATION_S) + LONG_CALL_SHARE * seconds + SECONDS_PER_MONEY * money
        return (self.price or PRICE[self.settings.eagerness]) * work

    def pays(self, predictor: str) -> bool:
        """Drawn once for each real call: with more draws, a bad predictor would soon win one."""
        if predictor not in self._draws:
            self._draws[predictor] = self.bandit.pays(predictor, self.timings.slowest())
        return self._draws[predictor]

    def effort(self, now: float, predictor: str) -> float:
        """How hard to ask a predictor, from 0 (not at all) to 1."""
        return self.load.effort(now) if now >= self.record.held_until and self.pays(predictor) else 0.0

    def weigh(
        self,
        now: float,
        decision: Decision,
        chance: float,
        depth: int,
        running: int,
        unsent: Sequence[str],
        turn_s: float = 0.0,
        held_s: float = 0.0,
    ) -> float | Refusal:
        """The expected gain, in seconds, of launching now; or why not to.

        `running` others have been launched, and `unsent` has the subjects of those still on their way.
        `turn_s` is for a guess that is wanted as an attachment: the model's time that it would save too.
        `held_s` is how much longer a reply may be held for it. The client's pause begins only after that.
        """
        effort = self.load.effort(now)
        if now < self.record.held_until or not self.allowance.has_room(now, decision):
            return "rate_limit"
        if not effort or depth > self.load.depth(now):
            return "load"
        duration = self.timings.duration(decision.subject)
        paused_s = 0.0 if held_s or self._window_opened is None else now - self._window_opened
        windows = self.timings.remaining(paused_s)
        own = self.contention.backlog(now, real=True, owner=self)
        # A guess stays good through several windows, so neither the short gaps within a batch of calls nor
        # the part of this window that has passed matter much.
        lead = max(own, default=0.0) + max(_generous(windows), _generous(self.timings.remaining(0.0)))
        serial = self.serial(now)
        harm = 0.0
        if decision.mode == "sandbox":
            if chance < LEAST_SANDBOX_CHANCE:
                return "not_worth"
            lead = max(lead, PRIOR_WINDOW_S)
        elif serial and self.record.second_instance:
            if running:
                return "serial"
        elif serial is not False:
            real = self.contention.backlog(now, real=True)
            queued = [*self.contention.backlog(now, real=False), *map(self.timings.duration, unsent)]
            overruns = [max(0.0, sum(queued) + duration - held_s - window) for window in windows]
            fits = overruns.count(0.0) >= MUST_FIT * len(overruns)
            if serial and (real or queued or not fits):
                return "serial"
            # One overlap shows how the server behaves; until then, more of them only add to the risk.
            probes = len(queued) == 1 and not real and lead >= PROBE_WINDOW * duration
            if queued and chance < SURE_ENOUGH and not (self.timings.windows and (fits or probes)):
                return "busy"
            harm = fmean(overruns) if serial else PROBE_SHARE * min(fmean(overruns), lead)
        saving = min(duration, lead) - self.settings.min_duration + turn_s
        cost = self._price_factor(decision) * self.cost(duration, decision.price)
        gain = chance * saving - (1 - chance) * (cost + harm)
        if gain <= 0:
            return "not_worth"
        is_likely = chance >= LEAST_WIDE_CHANCE and decision.mode == "full"
        width = self.width(now) if is_likely else math.ceil(self.settings.limits.concurrent * effort)
        return "busy" if running >= width else gain

    def width(self, now: float) -> int:
        """How many likely reads may run at once. A limit that the user has set is never passed."""
        limits = self.settings.limits
        effort = self.load.effort(now)
        widens = effort == 1 and self.serial(now) is False and "concurrent" not in limits.model_fields_set
        return math.ceil(limits.concurrent * effort) + widens * self.record.breadth.extra_width

    def _price_factor(self, decision: Decision) -> float:
        """The balanced price follows the server's record, but never falls for a call that costs money."""
        if self.price or self.settings.eagerness != "balanced" or decision.mode != "full":
            return 1.0
        return max(self.record.breadth.price_factor, decision.price > 0)

    def admit(self, now: float, gain: float, running: int) -> float | Refusal:
        """As `weigh`, for a guess whose predictor has already found this `gain`."""
        effort = self.load.effort(now)
        if not effort:
            return "load"
        room = min(math.ceil(self.settings.limits.concurrent * effort), self.processors or math.inf)
        return "busy" if running >= room else gain

    def look_again(self, now: float) -> float | None:
        """When to weigh refused guesses again: a window that was expected to be short may prove long."""
        if self._window_opened is None:
            return None
        elapsed = now - self._window_opened
        windows = self.timings.remaining(elapsed)
        expected = windows[0] if self.serial(now) else _generous(windows)
        return now + max(elapsed, SHORTEST_LOOK_S) if expected < self.timings.slowest() else None


def _generous(windows: Sequence[float]) -> float:
    """The upper quartile of samples that are in order."""
    return windows[len(windows) * 3 // 4]
