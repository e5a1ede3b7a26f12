"""How widely to guess: how unlikely a guess may be, and how many may run at once."""

import math

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.engine.timings import NOISE_S

# Each read allows this many unused speculations: the least where nothing hits, and more with the hit rate.
LEAST_UNUSED = 0.2
MOST_UNUSED = 0.9
UNUSED_PER_HIT = 5.0
# A hit rate up to this may be luck.
LUCK = 0.04
# Per read, so that about the last fifty count.
STEP = 0.02
# The price of waste changes by a factor of e for this many unused speculations over or under the allowance.
SCALE = 8.0
LOWEST_FACTOR = 0.3
HIGHEST_FACTOR = 2.5
FEW_HITS = 0.1
FEW_READS = 10
# Sessions differ much, so a thrifty one may pay for a wasteful one, and the other way round.
MAX_BALANCE = 20.0
# Waste comes before the hits that it is for, so the price rises only this far over the allowance.
GRACE = 4.0

MAX_EXTRA_WIDTH = 12
# The server keeps up while a speculation takes at most this many times as long as usual.
KEEPS_UP = 1.3


class Breadth:
    """Follows one server's record of hits and waste, and how well it takes many speculations at once."""

    def __init__(self) -> None:
        self._balance = 0.0
        """How many more unused speculations the reads so far allow."""
        self._hit_rate = 0.0
        self._reads = 0
        self.unsettled: set[int] = set()
        """The ids of speculations that have been sent, and are neither used nor lost yet."""
        self.extra_width = 0
        """How many speculations may run beyond the default limit."""

    @property
    def price_factor(self) -> float:
        if self._hit_rate > FEW_HITS or self._reads < FEW_READS:
            return min(HIGHEST_FACTOR, _factor(self._balance))
        # Next to nothing hits, so what is still open is as good as wasted. The price must rise far enough
        # to stop rules too, whose probabilities learn nothing.
        return _factor(max(-MAX_BALANCE, self._balance - len(self.unsettled)))

    def read(self, *, was_guessed: bool) -> None:
        self._reads += 1
        self._hit_rate += max(STEP, 1 / (self._reads + 2)) * (was_guessed - self._hit_rate)
        allowed = min(MOST_UNUSED, LEAST_UNUSED + UNUSED_PER_HIT * max(0.0, self._hit_rate - LUCK))
        self._balance = min(MAX_BALANCE, self._balance + allowed)

    def unused(self) -> None:
        self._balance = max(-MAX_BALANCE, self._balance - 1)

    def ran(self, seconds: float, usual: float, *, at_the_limit: bool) -> None:
        """A speculation has ended."""
        if seconds > KEEPS_UP * usual + NOISE_S:
            self.extra_width //= 2
        elif at_the_limit:
            self.extra_width = min(MAX_EXTRA_WIDTH, self.extra_width + 2)

    def experience(self) -> JsonObject:
        return {"waste": [self._balance, self._hit_rate, self._reads], "extra_width": self.extra_width}

    def recall(self, experience: JsonObject) -> None:
        if not self._reads:
            self._balance, self._hit_rate, self._reads = experience.get("waste", (self._balance, 0.0, 0))
            self.extra_width = experience.get("extra_width", 0)


def _factor(balance: float) -> float:
    return max(LOWEST_FACTOR, math.exp(-(balance if balance > 0 else min(0.0, balance + GRACE)) / SCALE))
