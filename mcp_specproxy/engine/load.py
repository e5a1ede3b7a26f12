"""Backing off when speculations slow real calls down."""

import math

from mcp_specproxy.engine.timings import Slowdown

# The share of the usual breadth and samples, and the deepest guess, at each level.
EFFORT = (0.0, 0.25, 0.5, 1.0)
DEPTH = (0, 0, 1, math.inf)
# The gap between these two keeps the level from flapping.
LOWER_ABOVE = math.log(1.3)
RAISE_BELOW = math.log(1.1)
SMOOTHING = 0.2
# One stall, whatever its length, is not load.
MAX_RATIO = 2.5
FIRST_REST_S = 20.0
LONGEST_REST_S = 600.0
# Whatever the level, real calls may lose only this share of the time that passes, beyond what hits have saved
# and about one call's duration.
TOLERATED_LOSS = 0.005
LEAST_ALLOWANCE_S = 0.2
# Old savings do not excuse a server that has begun to choke.
MAX_CREDIT_S = 5.0


class Load:
    """Lowers the effort spent on guessing while real calls are slowed, and raises it when they recover."""

    def __init__(self) -> None:
        self._level = len(EFFORT) - 1
        self._pressure = 0.0
        self._rest = FIRST_REST_S
        self._changed_at = -math.inf
        self._debt = 0.0
        self._debt_at = 0.0
        self._allowance = LEAST_ALLOWANCE_S

    def saved(self, now: float, seconds: float) -> None:
        """Negative for time that a real call has lost."""
        self._owe(now, -seconds)

    def saw(self, now: float, slowdown: Slowdown) -> None:
        ratio = slowdown.actual / max(slowdown.usual, 1e-6) if slowdown.seconds else 1.0
        self._allowance = max(LEAST_ALLOWANCE_S, slowdown.usual)
        self._owe(now, min(slowdown.seconds, (MAX_RATIO - 1) * slowdown.usual) / slowdown.shared_by)
        sample = math.log(min(MAX_RATIO, max(1 / MAX_RATIO, ratio)))
        self._pressure += SMOOTHING * (sample - self._pressure)
        if self._pressure > LOWER_ABOVE and self._level > 0:
            soon_again = now - self._changed_at < 2 * self._rest
            self._rest = min(LONGEST_REST_S, 2 * self._rest) if soon_again else FIRST_REST_S
            self._move(now, -1)

    def effort(self, now: float) -> float:
        return EFFORT[self._current(now)]

    def depth(self, now: float) -> float:
        return DEPTH[self._current(now)]

    def _owe(self, now: float, seconds: float) -> None:
        if self._debt > 0:
            self._debt = max(0.0, self._debt - TOLERATED_LOSS * (now - self._debt_at))
        self._debt = max(-MAX_CREDIT_S, self._debt + seconds)
        self._debt_at = now

    def _current(self, now: float) -> int:
        self._owe(now, 0.0)
        if self._debt > self._allowance:
            return 0
        if self._level < len(EFFORT) - 1 and now - self._changed_at >= self._rest:
            if self._pressure <= RAISE_BELOW:
                self._move(now, +1)
            else:
                self._pressure = self._pressure / 2
                self._changed_at = now
        return self._level

    def _move(self, now: float, step: int) -> None:
        self._level += step
        self._pressure = RAISE_BELOW
        self._changed_at = now
