"""Choosing the results to attach to a reply, and how long the reply may wait for them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from mcp_specproxy.attach.habits import Habits
from mcp_specproxy.attach.trials import Trials, Wanted
from mcp_specproxy.config.servers import AttachmentSettings
from mcp_specproxy.engine.states import SpeculativeCall
from mcp_specproxy.policy.decision import AllowedGuess

# What text that the agent did not need costs, in the seconds that it adds to later turns and in money.
SECONDS_PER_CHAR = 0.15 / 4000
# As the added text nears its share, that price rises steeply.
# At that share, a wrong result of the usual length costs this many turns. Soon after, the rise ends.
STEEPNESS = 8
TURNS_PER_RESULT = 1.0
MOST_OVER = 1.25
# About the length of the lines around an attachment.
HEADING_CHARS = 130
# Until a tool's withheld results have been asked for, a reply waits for only this share of what they promise.
UNPROVEN_SHARE = 1 / 3
# Or for this long, which is a little over a usual call and is hardly noticed.
SHORT_WAIT_S = 0.6
# Attaching all but stops the learning of probabilities, so on a new server that comes first.
CALLS_TO_LEARN = 36


@dataclass(frozen=True, slots=True)
class Offer:
    """A guess that may be attached."""

    allowed: AllowedGuess
    wait_s: float
    """Until its result is expected."""
    size: float

    @property
    def probability(self) -> float:
        return self.allowed.guess.probability


@dataclass(slots=True)
class Hold:
    """A reply that is held back while results are found for it."""

    began: float
    deadline: float
    room: int
    """In characters."""
    worth_until: float = 0.0
    """Until when the results that are wanted now are worth waiting for."""
    certainty: float = 1.0
    """The chance that the agent wanted what has been taken so far, on which later guesses build."""
    wanted: dict[str, Wanted] = field(default_factory=dict)
    """By key."""
    taken: dict[SpeculativeCall, Wanted] = field(default_factory=dict)
    chances: dict[int, float] = field(default_factory=dict)
    """By speculation, the chance that the agent wants it and all before it. Added text is judged by this."""


class Chooser:
    """Weighs the turns that results would skip against the wait for them and their text."""

    def __init__(self, habits: Habits, trials: Trials) -> None:
        self._habits = habits
        self._trials = trials

    def choose(self, now: float, hold: Hold, offers: Sequence[Offer], settings: AttachmentSettings) -> None:
        """Set what a hold wants: the likeliest few offers that gain the most together, or none."""
        offers = sorted(offers, key=lambda offer: -offer.probability)
        fitting = _fitting(now, hold, offers, settings)
        choices = [fitting[:count] for count in range(1, len(fitting) + 1)]
        price = self._price_of_text(settings)

        def gain(chosen: list[Offer]) -> float:
            return self._gain(hold, chosen, self._wanted(hold, chosen, offers), price)

        def wait_is_proven(chosen: list[Offer]) -> bool:
            return _wait_s(chosen) <= self._proven_s(self._wanted(hold, chosen, offers))

        wanted = self._wanted(hold, _best(list(filter(wait_is_proven, choices)), gain), offers)
        if not hold.taken and (promising := wanted or self._wanted(hold, _best(choices, gain), offers)):
            if self._habits.ignores_attachments() or (settings.control and _is_new(promising)):
                wanted = []
            elif not wanted:
                # What the agent does without them makes the record.
                self._trials.withheld(now, promising)
                self._habits.was_withheld_anyway()
            elif self._habits.is_control(settings.control):
                self._trials.withheld(now, promising)
                wanted = []
        hold.wanted = {one.allowed.decision.key: one for one in wanted}
        # A result may be later than expected. Whoever has set `wait` has said how late.
        is_wait_set = "wait" in settings.model_fields_set
        hold.worth_until = hold.deadline if is_wait_set else min(hold.deadline, now + self._proven_s(wanted))

    def _price_of_text(self, settings: AttachmentSettings) -> float:
        """In seconds for each character that the agent does not need."""
        pressure = min(MOST_OVER, self._habits.added_share / settings.text) ** STEEPNESS
        return max(
            SECONDS_PER_CHAR, pressure * TURNS_PER_RESULT * self._trials.turn_s / self._habits.usual_chars
        )

    def _wanted(self, hold: Hold, chosen: list[Offer], offers: Sequence[Offer]) -> list[Wanted]:
        """An agent that asks for several results in one turn skips that turn only if it has them all."""
        turns_per_chance = {}
        for tool in {offer.allowed.guess.call.tool for offer in chosen}:
            own = [offer for offer in offers if offer.allowed.guess.call.tool == tool]
            chances = [offer.probability for offer in own if offer in chosen]
            # The calls of a batch come together or not at all, so the likeliest one left out says enough.
            missing = max((offer.probability for offer in own if offer not in chosen), default=0)
            together = self._habits.together(tool)
            turns = (1 - together) * sum(chances) + together * max(0.0, max(chances) - missing)
            turns_per_chance[tool] = hold.certainty * turns / (sum(chances) or 1.0)
        return [
            Wanted(
                offer.allowed,
                offer.probability * turns_per_chance[offer.allowed.guess.call.tool],
                is_first=not hold.taken,
            )
            for offer in chosen
        ]

    def _gain(self, hold: Hold, chosen: list[Offer], wanted: list[Wanted], price: float) -> float:
        """In seconds, if the guesses' probabilities are right."""
        unneeded = sum((1 - hold.certainty * offer.probability) * offer.size for offer in chosen)
        text = price * unneeded + SECONDS_PER_CHAR * HEADING_CHARS * len(chosen)
        return sum(one.turns for one in wanted) * self._trials.turn_s - _wait_s(chosen) - text

    def _proven_s(self, wanted: list[Wanted]) -> float:
        """What these results would save, judging by the record of their tools."""
        turn_s = self._trials.turn_s
        promised_s = turn_s * sum(one.turns for one in wanted)
        prior = max(UNPROVEN_SHARE, SHORT_WAIT_S / max(SHORT_WAIT_S, promised_s))
        came_true = self._habits.came_true
        return turn_s * sum(one.turns * came_true(one.allowed.decision.subject, prior) for one in wanted)


def _fitting(now: float, hold: Hold, offers: Sequence[Offer], settings: AttachmentSettings) -> list[Offer]:
    """The offers that are within the limits, taken in their order."""
    fitting: list[Offer] = []
    room = float(hold.room)
    for offer in offers:
        is_likely = hold.certainty * offer.probability >= settings.probability
        fits = offer.size + HEADING_CHARS <= room and now + offer.wait_s <= hold.deadline
        if is_likely and fits and len(fitting) + len(hold.taken) < settings.count:
            fitting.append(offer)
            room -= offer.size + HEADING_CHARS
    return fitting


def _is_new(wanted: list[Wanted]) -> bool:
    return all(one.allowed.guess.calls_seen < CALLS_TO_LEARN for one in wanted)


def _best(choices: list[list[Offer]], gain: Callable[[list[Offer]], float]) -> list[Offer]:
    """The choice with the most to gain, or none if none gains anything."""
    return max([[], *choices], key=gain)


def _wait_s(chosen: list[Offer]) -> float:
    return max((offer.wait_s for offer in chosen), default=0.0)
