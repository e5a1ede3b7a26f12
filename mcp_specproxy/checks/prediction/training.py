"""Keeps what the two models were asked until the outcome is known, and then teaches them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from mcp_specproxy.checks.prediction.knowledge import Check, CheckId, CheckKnowledge, Features

MAX_EXAMPLES = 32


@dataclass(frozen=True, slots=True)
class CheckCandidate:
    """A command that may be among the next checks."""

    identity: CheckId
    like: Check
    """The check itself, or the one that it is a variant of."""
    features: Features


@dataclass(frozen=True, slots=True)
class _Moment:
    """An example for the model of when a check runs."""

    at: float
    event: str
    features: Features


@dataclass(slots=True)
class _Choice:
    """An example for the model of which checks run: the candidates at one moment, and what has run since."""

    candidates: Sequence[CheckCandidate]
    ran: set[CheckId] = field(default_factory=set)


class Trainer:
    """The examples of one session since its last edit."""

    def __init__(self, knowledge: CheckKnowledge) -> None:
        self._knowledge = knowledge
        self._moments: list[_Moment] = []
        self._choices: list[_Choice] = []

    def add_moment(self, at: float, event: str, features: Features) -> None:
        """Note a moment after which a check or an edit will come."""
        is_new = all(features != moment.features for moment in self._moments)
        if is_new and len(self._moments) < MAX_EXAMPLES:
            self._moments.append(_Moment(at, event, features))

    def add_choice(self, candidates: Sequence[CheckCandidate]) -> None:
        """Note the candidates for the checks before the next edit."""
        self._choices = [*self._choices[-MAX_EXAMPLES:], _Choice(candidates)]

    def on_check(self, identity: CheckId, started: float) -> None:
        self._teach_moments(started, checked=True)
        for choice in self._choices:
            choice.ran.add(identity)

    def on_edit(self, at: float) -> None:
        """An edit has come, or the session's end, so the outcome of every example is known."""
        self._teach_moments(at, checked=False)
        for choice in self._choices:
            if not choice.ran:
                continue
            for candidate in choice.candidates:
                self._knowledge.which.learn(candidate.features, candidate.identity in choice.ran)
        self._choices = []

    def forget(self) -> None:
        """Drop the examples, whose outcome will not be seen."""
        self._moments = []
        self._choices = []

    def _teach_moments(self, at: float, *, checked: bool) -> None:
        for moment in self._moments:
            self._knowledge.when.learn(moment.features, checked)
            self._knowledge.paused(moment.event, checked, at - moment.at)
        self._moments = []
