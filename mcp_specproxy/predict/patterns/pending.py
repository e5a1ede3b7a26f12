"""Following each guess until it is known whether it came true, and learning from that."""

from dataclasses import dataclass

from mcp_specproxy.predict.patterns.calibration import CalibratedGuess, call_tables, timing_tables
from mcp_specproxy.predict.patterns.knowledge import Knowledge
from mcp_specproxy.predict.patterns.traits import SessionScores

# A guess comes true if its call is made within both limits, or in the very next turn. 30 s is the usual TTL.
HORIZON_S = 30
HORIZON_TURNS = 8
MAX_PENDING = 400


@dataclass(slots=True)
class _Entry:
    made_at: float
    guess: CalibratedGuess
    came_true: bool = False
    came_at_once: bool = False
    """It came true in the very next turn."""


class PendingGuesses:
    """The guesses whose outcome has not been learned from yet.

    Each waits until its horizon ends, even if it has come true: otherwise the weights would see the right
    guesses before the wrong ones. Calls that are issued together are one turn.
    """

    def __init__(self, knowledge: Knowledge) -> None:
        self._knowledge = knowledge
        self.scores = SessionScores()
        self._pending: dict[tuple[str, int], _Entry] = {}
        """By key and turn."""
        self._turn = 0

    def add(self, guess: CalibratedGuess, at: float) -> None:
        """Follow a guess that was made at this time."""
        self._pending[guess.key, self._turn] = _Entry(at, guess)
        if len(self._pending) > MAX_PENDING:
            self._learn(self._pending.pop(next(iter(self._pending))))

    def begin_turn(self, at: float) -> None:
        """Count a new turn, and learn from the guesses whose horizon has ended."""
        self._turn += 1
        for (key, turn), entry in list(self._pending.items()):
            age = self._turn - turn
            if age > HORIZON_TURNS or (age > 1 and at - entry.made_at > HORIZON_S):
                self._learn(self._pending.pop((key, turn)))

    def called(self, key: str) -> None:
        """Mark the guesses of this call as having come true."""
        for (guessed, turn), entry in self._pending.items():
            if guessed == key and not entry.came_true:
                entry.came_true = True
                entry.came_at_once = self._turn - turn <= 1
                self.scores.note(entry.guess.kinds, entry.guess.probability, came_true=True)

    def forget(self, key: str) -> None:
        """Drop the open guesses of this call unlearned, as nothing will show whether they were right."""
        self._pending = {
            place: entry
            for place, entry in self._pending.items()
            if entry.guess.key != key or entry.came_true
        }

    def settle_all(self) -> None:
        """Learn from every pending guess now, as at a write or at the end of the session."""
        for entry in self._pending.values():
            self._learn(entry)
        self._pending.clear()

    def _learn(self, entry: _Entry) -> None:
        guess = entry.guess
        self._knowledge.weights.learn_outcome(call_tables(guess.tool), guess.features, entry.came_true)
        if entry.came_true:
            tables = timing_tables(guess.tool)
            self._knowledge.weights.learn_outcome(tables, guess.timing_features, entry.came_at_once)
        if guess.habit:
            self._knowledge.count(f"habit {guess.habit}", "right" if entry.came_true else "wrong")
        if not entry.came_true:
            self.scores.note(guess.kinds, guess.probability, came_true=False)
