"""The rerun predictor: after an edit, it guesses that a tool with `mode: sandbox` runs the same test again.

It learns which command follows an edit, and which follows another command, as in lint and then test. It
makes one guess at a time: two runs would share the processor, and promoting one makes the other stale.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mcp_specproxy.calls import Call, Guess
from mcp_specproxy.context import CallEnded, CallStarted, ClientAction, Context

NAME = "rerun"
# An agent that moves to another test command stays with it, so the last choice outweighs all before it.
DECAY = 0.5
# The weight reserved for a next step that has not been seen yet.
UNSEEN_WEIGHT = 0.4
MIN_PROBABILITY = 0.3
MAX_COMMANDS = 16
# Forking and checking take about this long, so a quicker command has nothing to gain.
MIN_DURATION_S = 0.05
# Stands for an edit where a command's key would be.
_EDIT = ""


@dataclass(slots=True)
class _Command:
    call: Call
    edited_since: bool = False


class RerunPredictor:
    """Guesses the sandboxed command that most often came next, among those with an edit since they ran."""

    name = NAME

    def __init__(self, sandboxed: Callable[[Call], bool]) -> None:
        """`sandboxed` says whether a call is one of this server's that may run in a fork."""
        self._sandboxed = sandboxed
        self._commands: dict[str, _Command] = {}
        self._followers: dict[str, dict[str, float]] = {}
        self._writes: dict[int, float] = {}
        self._last = _EDIT

    def observe(self, context: Context) -> None:
        match context:
            case ClientAction(writes=True):
                self._edited()
            case CallStarted(writes=True):
                self._writes[context.call_id] = context.at
            case CallEnded() if context.call_id in self._writes:
                self._ended(context, context.at - self._writes.pop(context.call_id))

    def predict(self) -> Sequence[Guess]:
        followers = self._followers.get(self._last, {})
        due = [
            key for key in reversed(self._commands) if key in followers and self._commands[key].edited_since
        ]
        if not due:
            return []
        best = max(due, key=followers.__getitem__)
        probability = followers[best] / (sum(followers.values()) + UNSEEN_WEIGHT)
        if probability < MIN_PROBABILITY:
            return []
        return [Guess(self._commands[best].call, probability, self.name)]

    def save(self) -> None:
        """Save nothing, as a session's first run of a command teaches it."""

    def finish(self) -> None:
        """Do nothing, as nothing outlasts the session."""

    def _ended(self, ended: CallEnded, duration: float) -> None:
        key = json.dumps([ended.call.tool, ended.call.arguments], sort_keys=True)
        known = key in self._commands
        if not self._sandboxed(ended.call) or (not known and duration < MIN_DURATION_S):
            self._edited()
            return
        if not known and self._last != _EDIT:
            self._count_transition(_EDIT, key)
        self._count_transition(self._last, key)
        self._last = key
        self._commands.pop(key, None)
        self._commands[key] = _Command(ended.call)
        if len(self._commands) > MAX_COMMANDS:
            oldest = next(iter(self._commands))
            del self._commands[oldest]
            self._followers.pop(oldest, None)

    def _edited(self) -> None:
        if self._last != _EDIT:
            self._count_transition(self._last, _EDIT)
        self._last = _EDIT
        for command in self._commands.values():
            command.edited_since = True

    def _count_transition(self, before: str, after: str) -> None:
        """Count that one step followed another, and decay the earlier followers."""
        old = self._followers.get(before, {})
        weights = {
            key: weight * DECAY for key, weight in old.items() if key == _EDIT or key in self._commands
        }
        weights[after] = weights.get(after, 0.0) + 1
        self._followers[before] = weights
