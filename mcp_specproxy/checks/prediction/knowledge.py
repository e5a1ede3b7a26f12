"""What is known of one project's checks. It outlasts the session, as JSON in the store."""

import json
import math
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from typing import TypeAlias

from mcp_specproxy.bounded import remember
from mcp_specproxy.calls import JsonObject
from mcp_specproxy.checks.prediction.payoff import Payoff
from mcp_specproxy.checks.shell import classify

Features: TypeAlias = Mapping[str, float]
CheckId: TypeAlias = tuple[str, tuple[str, ...]]
"""A check's folder, from the workspace, and its words."""

PRIORS = Path(__file__).with_name("priors.json")
MAX_CHECKS = 64
MAX_FAMILIES = 256
LEARNING_RATE = 0.12
# The priors weigh as much as this many squared errors, so one surprise does not overturn them.
PRIOR_EVIDENCE = 2.0
# Per check that runs, so that about the last thirty count.
MEMORY = 0.97
MAX_FOLLOWERS = 8
FOLLOWER_MEMORY = 0.85
PAUSES_KEPT = 32
# Seconds from one of the agent's steps to a later one, until the project has shown its own.
USUAL_PAUSES = (3.0, 5.0, 10.0, 40.0)

# Edits must settle and a fork be synced, and observing slows the run down.
START_S = 0.6
OBSERVING_SHARE = 0.05
# A check that was quicker than this may have found everything in its cache, as it will not after an edit.
LEAST_SECONDS = 0.5

family_of = lru_cache(1024)(classify.family)


def overhead_of(seconds: float) -> float:
    """How much longer than a real run one ahead takes: for edits to settle, its fork, and being observed."""
    return START_S + OBSERVING_SHARE * seconds


@cache
def _priors() -> JsonObject:
    return dict(json.loads(PRIORS.read_bytes()))


class LogisticModel:
    """A logistic regression that learns from one example at a time, with AdaGrad."""

    def __init__(self, weights: Features, evidence: Features | None = None) -> None:
        self.weights = dict(weights)
        self.evidence = dict(evidence or {})

    def of(self, features: Features) -> float:
        """The chance that it happens, given these features."""
        weights = self.weights
        odds = sum(weights.get(name, 0.0) * value for name, value in features.items())
        return 1 / (1 + math.exp(-max(-30.0, min(30.0, odds))))

    def learn(self, features: Features, happened: bool) -> None:
        error = float(happened) - self.of(features)
        for name, value in features.items():
            evidence = self.evidence.get(name, PRIOR_EVIDENCE) + (error * value) ** 2
            self.evidence[name] = evidence
            self.weights[name] = self.weights.get(name, 0.0) + LEARNING_RATE * error * value / evidence**0.5


@dataclass(slots=True)
class Check:
    """One command that has shown itself worth running ahead."""

    folder: str
    argv: tuple[str, ...]
    environment: str | None
    """The digest of what it inherited last time. None where that cannot be had in this session."""
    seconds: float
    runs: float = 0.0
    """With older runs counting for less."""
    followers: dict[str, float] = field(default_factory=dict)
    """How often each check was the next to run after an edit, by `name`."""
    neighbours: dict[str, float] = field(default_factory=dict)
    """The same, with no edit between the two."""

    @property
    def identity(self) -> CheckId:
        return self.folder, self.argv

    @property
    def name(self) -> str:
        return " ".join((self.folder, *self.argv))

    @property
    def family(self) -> str:
        return family_of(self.argv)

    def count_follower(self, follower: "Check", *, after_edit: bool) -> None:
        """Count the check that was the next to run after this one."""
        counts = self.followers if after_edit else self.neighbours
        for name in counts:
            counts[name] *= FOLLOWER_MEMORY
        counts[follower.name] = counts.get(follower.name, 0.0) + 1
        if len(counts) > MAX_FOLLOWERS:
            del counts[min(counts, key=counts.__getitem__)]


class CheckKnowledge:
    """A project's checks, the models of when and which, and what running them ahead has come to."""

    def __init__(self, saved: JsonObject | None = None) -> None:
        saved = saved or {}
        checks = (Check(**{**fields, "argv": tuple(fields["argv"])}) for fields in saved.get("checks", ()))
        self.checks = {check.identity: check for check in checks}
        """The latest to run comes last."""
        self._runs = sum(check.runs for check in self.checks.values())
        self.quick: dict[str, int] = dict(saved.get("quick", {}))
        """How often in a row each family's commands have ended too soon to be checks."""
        self.when = LogisticModel(*saved.get("when", [_priors()["when"]]))
        """That any check runs before the next edit."""
        self.which = LogisticModel(*saved.get("which", [_priors()["which"]]))
        """That one check is among those that run."""
        self.pauses = {name: deque(kept, PAUSES_KEPT) for name, kept in saved.get("pauses", {}).items()}
        """By the kind of step and what followed, the seconds until then."""
        self.payoff = Payoff(saved.get("payoff"), saved.get("account", (0, 0)))

    def as_json(self) -> JsonObject:
        return {
            "checks": [asdict(check) for check in self.checks.values()],
            "quick": dict(self.quick),
            "when": [self.when.weights, self.when.evidence],
            "which": [self.which.weights, self.which.evidence],
            "pauses": {name: list(kept) for name, kept in self.pauses.items()},
            "account": [self.payoff.recent_saved_s, self.payoff.recent_wasted_s],
            "payoff": self.payoff.as_json(),
        }

    def ran(self, folder: str, argv: tuple[str, ...], environment: str, seconds: float) -> Check:
        """Count one run of a check."""
        self.payoff.fade()
        self._runs = self._runs * MEMORY + 1
        for check in self.checks.values():
            check.runs *= MEMORY
        check = self.checks.get((folder, argv)) or Check(folder, argv, environment, seconds)
        self.checks.pop(check.identity, None)
        check.environment = environment
        check.seconds = (check.seconds + seconds) / 2
        check.runs += 1
        self.checks[check.identity] = check
        self.quick.pop(check.family, None)
        if len(self.checks) > MAX_CHECKS:
            del self.checks[min(self.checks.values(), key=lambda known: known.runs).identity]
        return check

    def was_quick(self, family: str) -> None:
        """Count a run that ended too soon to be a check."""
        remember(self.quick, family, self.quick.get(family, 0) + 1, MAX_FAMILIES)

    def latest_of(self, family: str) -> Check | None:
        """The check of this family that ran last."""
        return next((check for check in reversed(self.checks.values()) if check.family == family), None)

    def settle(self, argv: Sequence[str], saved_s: float, wasted_s: float) -> None:
        """Enter what watching a command, or running it ahead, has saved or wasted."""
        self.payoff.settle(family_of(tuple(argv)), saved_s, wasted_s)

    def paused(self, event: str, checked: bool, seconds: float) -> None:
        """Note how long after this kind of step the next check came, or else the next edit."""
        self._pauses(event, checked).append(round(seconds, 1))

    @property
    def price(self) -> float:
        """What a wasted second costs now, in saved ones."""
        return self.payoff.price(self._runs)

    def gain(self, event: str, chance: float, seconds: float, done_s: float, ttl: float) -> float:
        """The seconds that a run ahead is expected to save, less the price of the waste that is yet to come.

        `done_s` is how long it has already run. Its result is of no use `ttl` seconds after its end.
        """
        seconds = max(seconds, LEAST_SECONDS)
        ahead = done_s - overhead_of(seconds)
        pauses = self._pauses(event, True)
        in_time = [pause for pause in pauses if pause < seconds - ahead + ttl]
        if not in_time:
            return 0.0
        chance *= len(in_time) / len(pauses)
        saving = max(0.0, ahead + _overlap(seconds - ahead, in_time))
        waste = _overlap(max(0.0, seconds - ahead), self._pauses(event, False))
        return chance * saving - (1 - chance) * self.price * waste

    def most_waste(self, event: str, seconds: float) -> float:
        """How long a wrong guess may run, before it ends or an edit ends it."""
        return min(seconds + overhead_of(seconds), max(self._pauses(event, False)))

    def _pauses(self, event: str, checked: bool) -> deque[float]:
        name = f"{event} to {'check' if checked else 'edit'}"
        if name not in self.pauses:
            self.pauses[name] = deque(USUAL_PAUSES, PAUSES_KEPT)
        return self.pauses[name]


def _overlap(seconds: float, pauses: Collection[float]) -> float:
    """How much of a run of this length fits into one of these pauses, on average."""
    return sum(min(pause, seconds) for pause in pauses) / len(pauses)
