"""The current guesses, what became of earlier ones, and which held result is the least likely to be used."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from mcp_specproxy.calls import Branch
from mcp_specproxy.config.servers import Limits
from mcp_specproxy.engine.records import Miss
from mcp_specproxy.engine.states import SpeculativeCall
from mcp_specproxy.policy.decision import AllowedGuess

# In a long pause a likely guess is run again when it lapses, but each time it is believed less.
REFRESH_DISCOUNT = 0.5
MAX_REFRESHES = 3
MAX_PER_PREDICTOR = 32
MAX_FATES = 512
# A guess under this is a long shot. Past it, the quick predictors have nearly nine in ten of the next reads.
LONG_SHOT = 0.5

# A guess that no predictor repeats loses this much of its chance with every real call that passes.
DECAY_PER_STEP = 0.5


class CurrentGuesses:
    """Each predictor's latest guesses, and the reason why an earlier one was not served."""

    def __init__(self) -> None:
        self._by_predictor: dict[str, list[AllowedGuess]] = {}
        self._lapses: Counter[str] = Counter()
        self._fates: dict[str, tuple[Miss, str]] = {}
        self._failed: set[str] = set()
        self._judge = ""
        self._long_shot_share = 1.0

    def defer_to(self, predictor: str, share: float) -> bool:
        """Leave others' long shots only this share of their chance, unless `predictor` makes them too.

        Returns whether that is more than they had.
        """
        has_risen = share > self._long_shot_share
        self._judge = predictor
        self._long_shot_share = share
        return has_risen

    def replace(self, predictor: str, guesses: Iterable[AllowedGuess]) -> None:
        likeliest = sorted(guesses, key=lambda allowed: -allowed.guess.probability)
        self._by_predictor[predictor] = likeliest[:MAX_PER_PREDICTOR]

    def clear(self) -> None:
        self._by_predictor.clear()
        self._lapses.clear()

    def prune(self, wrong: Branch) -> None:
        for guesses in self._by_predictor.values():
            guesses[:] = [allowed for allowed in guesses if allowed.guess.branch != wrong]

    def current(self) -> dict[str, AllowedGuess]:
        """The likeliest guess for each key."""
        best: dict[str, AllowedGuess] = {}
        for guesses in self._by_predictor.values():
            for allowed in guesses:
                rival = best.setdefault(allowed.decision.key, allowed)
                if rival is not allowed:
                    best[allowed.decision.key] = _merged(rival, allowed)
        return best

    def chance(self, allowed: AllowedGuess) -> float:
        lapses = self._lapses[allowed.decision.key]
        if lapses > MAX_REFRESHES or allowed.decision.key in self._failed:
            return 0.0
        chance = min(1.0, allowed.guess.probability) * REFRESH_DISCOUNT**lapses
        return chance * self._long_shot_share if self._is_passed_over(allowed) else chance

    def _is_passed_over(self, allowed: AllowedGuess) -> bool:
        if allowed.guess.probability >= LONG_SHOT or allowed.decision.mode != "full":
            return False
        named = self._by_predictor.get(self._judge, ())
        return all(other.decision.key != allowed.decision.key for other in named)

    def lost(self, allowed: AllowedGuess, fate: Miss, detail: str = "") -> None:
        key = allowed.decision.key
        self._fates.pop(key, None)
        self.refused(key, fate, detail)
        if fate in ("failed", "unchanged", "needs_input", "timeout"):
            self._failed.add(key)
        elif fate == "expired" and allowed.guess.gain_s:
            # Its predictor weighs it again at the agent's next step.
            for guesses in self._by_predictor.values():
                guesses[:] = [other for other in guesses if other.decision.key != key]
        elif fate in ("budget", "evicted", "guarded") or (
            fate == "expired" and allowed.decision.mode == "sandbox"
        ):
            self._lapses[key] = MAX_REFRESHES + 1
        elif allowed.decision.mode != "sandbox":
            self._lapses[key] += 1

    def refused(self, key: str, fate: Miss, detail: str = "") -> None:
        self._fates.setdefault(key, (fate, detail))
        if len(self._fates) > MAX_FATES:
            oldest = next(iter(self._fates))
            self._failed.discard(oldest)
            del self._fates[oldest]

    def forgive_failures(self) -> None:
        self._failed.clear()

    def take_fate(self, key: str) -> tuple[Miss, str]:
        return self._fates.pop(key, ("not_guessed", ""))


def _merged(first: AllowedGuess, second: AllowedGuess) -> AllowedGuess:
    """One guess for two with the same key."""
    # A certain call is exempt from some rules, so it must not pass for a guess with a probability of 1.
    likelier = max(first, second, key=lambda allowed: (allowed.guess.is_certain, allowed.guess.probability))
    branch = first.guess.branch if first.guess.branch == second.guess.branch else None
    source = likelier.guess.source or first.guess.source or second.guess.source
    if (branch, source) == (likelier.guess.branch, likelier.guess.source):
        return likelier
    return replace(likelier, guess=replace(likelier.guess, branch=branch, source=source))


def too_much(held: Sequence[SpeculativeCall], limits: Limits) -> bool:
    return len(held) > limits.held or sum(speculation.size for speculation in held) > limits.memory


def least_worth_keeping(
    held: Sequence[SpeculativeCall], standing: Mapping[str, AllowedGuess], step: int, limits: Limits
) -> SpeculativeCall:
    """By predicted reuse; and where bytes are what is short, by reuse per byte."""

    def worth(speculation: SpeculativeCall) -> float:
        if speculation.size > limits.memory:
            return -1.0
        if repeated := standing.get(speculation.decision.key):
            chance = repeated.guess.probability
        else:
            chance = speculation.allowed.guess.probability * DECAY_PER_STEP ** (step - speculation.step + 1)
        return chance if len(held) > limits.held else chance / max(speculation.size, 1)

    return min(held, key=worth)
