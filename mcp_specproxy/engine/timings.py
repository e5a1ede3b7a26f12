"""How long tools and the client's pauses take, and how calls that overlap slow each other."""

from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from statistics import median

from mcp_specproxy.bounded import remember

# About what has been published for real MCP tasks; used until this server has shown its own.
PRIOR_DURATION_S = 0.5
PRIOR_WINDOW_S = 3.5
DURATIONS_KEPT = 9
WINDOWS_KEPT = 24
MAX_SUBJECTS = 1000

# Differences below this are the operating system's scheduling, not the server's.
NOISE_S = 0.015
MAX_EVIDENCE = 3.0
# A server that is treated as serial gets no overlapping calls, so nothing could ever correct a mistake.
# One vote stands for a hundred calls' time, so that probing again costs about 1%. More stand for an hour.
ONE_VOTE_CALLS = 100
SERIAL_FOR_S = 3600.0


class Timings:
    """The recent durations of each tool."""

    def __init__(self) -> None:
        self.durations: dict[str, deque[float]] = {}
        self.windows: deque[float] = deque(maxlen=WINDOWS_KEPT)

    def took(self, subject: str, seconds: float) -> None:
        samples = self.durations.get(subject) or deque(maxlen=DURATIONS_KEPT)
        samples.append(seconds)
        remember(self.durations, subject, samples, MAX_SUBJECTS)

    def measured(self, subject: str) -> float | None:
        samples = self.durations.get(subject)
        return median(samples) if samples else None

    def duration(self, subject: str) -> float:
        measured = self.measured(subject)
        return PRIOR_DURATION_S if measured is None else measured

    def slowest(self) -> float:
        return max(map(median, self.durations.values()), default=PRIOR_DURATION_S)

    def remaining(self, elapsed: float) -> Sequence[float]:
        """Samples, in order, of what is left of a window that has already lasted `elapsed`."""
        longer = sorted(window - elapsed for window in self.windows or [PRIOR_WINDOW_S] if window > elapsed)
        # A pause that has outlasted all others is likely to go on for as long again.
        return longer or [elapsed]

    def patience(self) -> float:
        """How long guesses may wait for a model. The rest of the usual pause is for running them."""
        return median(self.remaining(0.0)) / 2


@dataclass(slots=True, eq=False)
class _Flight:
    subject: str
    started: float
    real: bool
    owner: object
    ahead: list["_Flight"] = field(default_factory=list)
    ended: float | None = None
    crowded: bool = False
    """It overlapped another call of its conversation, and one of the two was a speculation."""
    among_others: int = 0
    """How many speculations of other conversations it overlapped."""


@dataclass(frozen=True, slots=True)
class Slowdown:
    """How long a real call took, against how long it usually takes."""

    usual: float
    actual: float
    shared_by: int = 1
    """About how many conversations were at work, each of which may lose its own share of time."""

    @property
    def seconds(self) -> float:
        return self.actual - self.usual if abs(self.actual - self.usual) > NOISE_S else 0.0


class Contention:
    """Follows calls that overlap, to learn whether the server handles only one at a time."""

    def __init__(self, timings: Timings) -> None:
        self.evidence = 0.0
        """Above zero for a server that takes one call at a time, below for one that takes many."""
        self.serial_until = 0.0
        self._timings = timings
        self._flights: dict[Hashable, _Flight] = {}
        self._abandoned: list[_Flight] = []
        self._calm = Timings()
        """Durations that no speculation can have lengthened."""

    def serial(self, now: float) -> bool | None:
        """None while nothing has shown it either way."""
        if self.evidence < 0:
            return False
        return True if self.evidence > 0 and now < self.serial_until else None

    def backlog(self, now: float, *, real: bool, owner: object = None) -> list[float]:
        """The expected remaining time of each real call, or each speculation, of one conversation or all."""
        every = (*self._flights.values(), *self._lingering(now))
        flights = [flight for flight in every if flight.real == real and owner in (None, flight.owner)]
        return [max(0.0, self._expected_end(flight) - now) for flight in flights]

    def abandoned_until(self, now: float) -> float | None:
        """When the next of the cancelled calls is expected to end. No event will say so."""
        return min((flight.ended for flight in self._lingering(now) if flight.ended), default=None)

    def started(self, now: float, token: Hashable, subject: str, *, real: bool, owner: object) -> None:
        ahead = [*self._flights.values(), *self._lingering(now)]
        flight = self._flights[token] = _Flight(subject, now, real, owner, ahead)
        for other in ahead:
            if other.owner is not owner:
                flight.among_others += not other.real
                other.among_others += not real
            elif not (real and other.real):
                flight.crowded = True
                other.crowded = True

    def abandoned(self, now: float, token: Hashable) -> None:
        """A cancelled call gives no timing, and many servers go on working on it."""
        if flight := self._flights.pop(token, None):
            flight.ahead = []
            flight.ended = max(now, self._expected_end(flight))
            self._abandoned = [*self._lingering(now), flight]

    def ended(self, now: float, token: Hashable) -> Slowdown | None:
        """For a real call that shared the upstream with a speculation, its time against its usual one."""
        flight = self._flights.pop(token, None)
        if flight is None:
            return None
        ahead = flight.ahead
        flight.ahead = []
        flight.ended = now
        usual = self._timings.measured(flight.subject)
        actual = now - flight.started
        if ahead:
            self._weigh(now, flight, ahead, usual)
        # A delay of our own making must not become the usual time, or it could never be noticed.
        ours = flight.crowded and usual is not None and actual > usual + NOISE_S
        if not ours and (not ahead or self.serial(now) is False):
            self._timings.took(flight.subject, actual)
            if not flight.crowded and not flight.among_others:
                self._calm.took(flight.subject, actual)
        if not flight.real or usual is None:
            return None
        if flight.among_others:
            # On a busy connection this is every call, so a tool's own spread must not pass for load.
            calm = self._calm.durations.get(flight.subject) or [usual]
            longest = max(calm) * (1 + 1 / len(calm))
            return Slowdown(longest, max(actual, longest), 1 + flight.among_others)
        return Slowdown(usual, actual) if flight.crowded else None

    def _weigh(self, now: float, flight: _Flight, ahead: list[_Flight], usual: float | None) -> None:
        freed = max(now if other.ended is None else other.ended for other in ahead)
        overlap = min(freed, now) - flight.started
        tail = now - freed
        if overlap < NOISE_S:
            return
        if any(other.ended is None for other in ahead):
            self._vote(now, -1)
        elif usual is not None and overlap > usual / 3 and tail >= 0:
            # In a queue its own work would have begun only when the others ended.
            delay = now - flight.started - usual
            if delay > 0.7 * overlap and 0.7 * usual < tail < 1.5 * usual:
                self._vote(now, +1, usual)
            elif delay < 0.3 * overlap and not any(other in self._abandoned for other in ahead):
                self._vote(now, -1)

    def _vote(self, now: float, vote: int, usual: float = 0.0) -> None:
        self.evidence = max(-MAX_EVIDENCE, min(MAX_EVIDENCE, self.evidence + vote))
        self.serial_until = now + (
            SERIAL_FOR_S if self.evidence > 1 else min(SERIAL_FOR_S, ONE_VOTE_CALLS * usual)
        )

    def _lingering(self, now: float) -> list[_Flight]:
        return [flight for flight in self._abandoned if flight.ended and flight.ended > now]

    def _expected_end(self, flight: _Flight) -> float:
        return flight.started + self._timings.duration(flight.subject)
