"""What the conversations on one connection have found out about their server, and about the predictors."""

import itertools
import math
from dataclasses import astuple, dataclass
from random import Random
from typing import Protocol

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.engine.baseline import Baseline
from mcp_specproxy.engine.load import Load
from mcp_specproxy.engine.pauses import UsualPauses
from mcp_specproxy.engine.rate_limits import Allowance
from mcp_specproxy.engine.timings import Contention, Timings
from mcp_specproxy.engine.width import Width
from mcp_specproxy.policy.probation import Verdict

# The benefit of the doubt, in hits.
PRIOR_HITS = 5.0
# Per outcome, so that about the last hundred count.
MEMORY = 0.99

LIMIT_REMEMBERED_S = 900.0


@dataclass(slots=True)
class Account:
    """A predictor's running totals: its hits, the seconds they saved, and its cost in seconds."""

    hits: float = 0.0
    saved: float = 0.0
    cost: float = 0.0
    """In seconds of the user's time, at the scheduler's price."""


class Bandit:
    """Judges from past outcomes whether each predictor saves more than it costs."""

    def __init__(self, random: Random) -> None:
        self.accounts: dict[str, Account] = {}
        self._random = random

    def pays(self, predictor: str, usual_saving: float) -> bool:
        """Draw a plausible number of hits for the cost so far, and compare what they would have saved."""
        account = self.accounts.setdefault(predictor, Account())
        per_hit = (account.saved + usual_saving) / (account.hits + 1)
        if self._random.gammavariate(account.hits + PRIOR_HITS, 1) * per_hit >= account.cost:
            return True
        # Without outcomes only this lets it be tried again.
        account.cost *= MEMORY**0.25
        return False

    def note(self, predictor: str, *, saved: float | None = None, cost: float = 0.0) -> None:
        account = self.accounts.setdefault(predictor, Account())
        account.hits = account.hits * MEMORY + (saved is not None)
        account.saved = account.saved * MEMORY + (saved or 0.0)
        account.cost = account.cost * MEMORY + cost


class Remembered(Protocol):
    """Something that is learned about a server, and passed on to later sessions."""

    def experience(self) -> JsonObject: ...

    def recall(self, experience: JsonObject) -> None: ...


class TrackRecord:
    """The state that the engines of several conversations share. It holds no argument and no result."""

    def __init__(self, seed: int | None = None) -> None:
        self.seed = seed
        self.random = Random(seed)
        self.timings = Timings()
        self.baseline = Baseline()
        self.pauses = UsualPauses()
        self.contention = Contention(self.timings)
        self.load = Load()
        self.width = Width()
        self.allowance = Allowance()
        self.bandit = Bandit(self.random)
        self.features: dict[str, Remembered] = {}
        """What the engine's followers have learned, by the name under which it is stored."""
        self.model_outcomes: dict[str, tuple[float, float]] = {}
        """How each kind of the model predictor's answers has turned out. It writes this from threads."""
        self.verdicts: dict[tuple[str, str], Verdict] = {}
        self.speculation_ids = itertools.count(1)
        self.second_instance = False
        """Speculations go to an instance of their own, where they cannot hold up a real call."""
        self.held_until = 0.0
        """The end of the wait that a rate-limit reply asked for."""
        self.last_guess_sent = -math.inf
        self._limits_met = 0

    def rate_limited(self, now: float, wait: float) -> None:
        """Stop for the time asked; and for four times as long each time that it happens again soon."""
        if now >= self.held_until:
            soon_again = self.held_until and now - self.held_until < LIMIT_REMEMBERED_S
            self._limits_met = self._limits_met + 1 if soon_again else 0
        if self._limits_met:
            longer = max(wait, 1.0) * 4 ** min(self._limits_met, 8)
            wait = max(wait, min(LIMIT_REMEMBERED_S, longer))
        self.held_until = max(self.held_until, now + wait)

    def experience(self) -> JsonObject:
        """What a later session on this server should start from. It holds no arguments or results."""
        return {
            "durations": {subject: list(samples) for subject, samples in self.timings.durations.items()},
            "windows": list(self.timings.windows)[-4:],
            "baseline": self.baseline.experience(),
            "pauses": self.pauses.experience(),
            "serial": [self.contention.evidence, self.contention.serial_until],
            "breadth": {"extra_width": self.width.extra},
            "model_outcomes": self.model_outcomes.copy(),
            "accounts": {name: astuple(account) for name, account in self.bandit.accounts.items()},
            **{name: feature.experience() for name, feature in self.features.items()},
        }

    def recall(self, experience: JsonObject) -> None:
        """What this session has seen for itself is newer, and stays."""
        for subject, samples in experience.get("durations", {}).items():
            if subject not in self.timings.durations:
                for seconds in samples:
                    self.timings.took(subject, seconds)
        if not self.timings.windows:
            self.timings.windows.extend(experience.get("windows", ()))
        if not self.contention.evidence:
            self.contention.evidence, self.contention.serial_until = experience.get("serial", (0.0, 0.0))
        self.baseline.recall(experience.get("baseline", {}))
        self.pauses.recall(experience.get("pauses", {}))
        for name, feature in self.features.items():
            feature.recall(experience.get(name, {}))
        self.width.extra = self.width.extra or experience.get("breadth", {}).get("extra_width", 0)
        for kind, (gained, possible) in experience.get("model_outcomes", {}).items():
            self.model_outcomes[kind] = gained, possible
        for name, account in experience.get("accounts", {}).items():
            self.bandit.accounts[name] = Account(*account)
