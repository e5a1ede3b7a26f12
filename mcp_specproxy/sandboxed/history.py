"""Whether a command can be trusted to run ahead: how its runs have compared with real ones."""

import os
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable

from rapidfuzz import fuzz

from mcp_specproxy.calls import JsonObject, as_object, result_text, texts_in
from mcp_specproxy.errors import logger
from mcp_specproxy.policy.decision import AllowedGuess, Decision
from mcp_specproxy.predict import rerun
from mcp_specproxy.predict.rules import RulePredictor

# Many shell servers report a failure only in words or in a field, and leave `isError` false.
_STATUS_NAME = r"(?:exit|return)[ _-]?(?:code|status)"
_STATUS_IN_TEXT = re.compile(rf"(?i){_STATUS_NAME}\W{{1,4}}?(-?\d+)")
_SKIPPED = re.compile(r"(?i)\bskip(?:ped)?[=: ]+(\d{1,9})\b|\b(\d{1,9}) (?:skipped|pending|ignored)\b")
# Two reports of one failure differ in timings, addresses and temporary names.
MIN_SIMILARITY = 80
COMPARED_CHARACTERS = 4000

# Once may be chance. A command that cannot be served three times running only wastes the processor.
MAX_MISHAPS = 3
MAX_COMMANDS = 1000
# Agents seldom run a command again without an edit, and a wrong guess at that costs a whole run.
SURE_OF_REPEAT = 0.5

# A run that keeps reading files as they change is not started again and again.
MAX_RESTARTS = 2


def same_ending(ahead: JsonObject, real: JsonObject) -> bool:
    """Whether a run ahead ended as the real call did.

    The exit statuses must be equal, and so must the numbers of skipped tests. For a failure the reports must
    be alike too, or a red test could hide a broken sandbox.
    """
    if _status(ahead) != _status(real) or _skipped(ahead) != _skipped(real):
        return False
    if is_success(real):
        return True
    ours = _report(ahead)
    theirs = _report(real)
    if ours.count("\n") != theirs.count("\n"):
        return False
    return fuzz.ratio(ours[-COMPARED_CHARACTERS:], theirs[-COMPARED_CHARACTERS:]) >= MIN_SIMILARITY


def is_success(result: JsonObject) -> bool:
    """Whether neither `isError` nor any exit status in the result says that the command failed."""
    return not any(_status(result))


def _status(result: JsonObject) -> list[object]:
    fields = as_object(result.get("structuredContent"))
    return [
        bool(result.get("isError")),
        *(value for name, value in sorted(fields.items()) if re.fullmatch(f"(?i){_STATUS_NAME}", name)),
        *map(int, _STATUS_IN_TEXT.findall(result_text(result))),
    ]


def _skipped(result: JsonObject) -> int:
    return sum(int(after or before) for after, before in _SKIPPED.findall(result_text(result)))


def _report(result: JsonObject) -> str:
    """The output without its numbers, and with its lines sorted: one run may have had its streams merged."""
    text = "\n".join([result_text(result), *texts_in(result.get("structuredContent"))])
    return "\n".join(sorted(re.sub(r"\d+", "0", text).split("\n")))


def _kinds(decision: Decision, paths: Iterable[str]) -> set[tuple[str, str]]:
    return {(decision.subject, os.path.splitext(path)[1]) for path in paths}


class CommandHistory:
    """What became of each command's earlier runs in this session."""

    def __init__(
        self, usual_duration: Callable[[str], float | None], distrust: Callable[[Decision, str], None]
    ) -> None:
        self.usual_duration = usual_duration
        self._distrust = distrust
        self._mishaps: Counter[str] = Counter()
        self._restarts: Counter[str] = Counter()
        self._skipped: dict[str, int] = {}
        self._last_real: dict[str, int] = {}
        self._compared: set[tuple[str, str]] = set()

    def real_ended(self, decision: Decision) -> None:
        if len(self._last_real) >= MAX_COMMANDS:
            self._last_real.clear()
            self._skipped.clear()
        del self._restarts[decision.subject]
        self._last_real[decision.subject] = time.time_ns()

    def vouches_for(self, allowed: AllowedGuess) -> bool:
        """Whether the command has really run, or a rule names it. A predictor can invent any command."""
        subject = allowed.decision.subject
        ran_before = subject in self._last_real or bool(self.usual_duration(subject))
        return ran_before or allowed.guess.predictor == RulePredictor.name

    def is_needless(self, allowed: AllowedGuess, edited: int) -> bool:
        """Whether it repeats a real run on the same files. `rerun` takes any shell command for an edit.

        File times lag the clock by up to a tick, so an edit that soon after the run is taken for the run's
        own write. That only loses a guess.
        """
        guess = allowed.guess
        last_real = self._last_real.get(allowed.decision.subject, 0)
        return edited < last_real and (guess.predictor == rerun.NAME or guess.probability < SURE_OF_REPEAT)

    def may_restart(self, decision: Decision) -> bool:
        """Count a run that went stale in flight, and say whether its command may be started again."""
        self._restarts[decision.subject] += 1
        return self._restarts[decision.subject] <= MAX_RESTARTS

    def skips_more(self, decision: Decision, result: JsonObject) -> bool:
        """Whether it skips more tests than the command's first run did, as when a test misses its service."""
        skipped = _skipped(result)
        return skipped > self._skipped.setdefault(decision.subject, skipped)

    def has_compared(self, decision: Decision, paths: Iterable[str]) -> bool:
        """Whether probation has found this command's files of these kinds equal to a real run's."""
        return _kinds(decision, paths) <= self._compared

    def compared(self, decision: Decision, paths: Iterable[str]) -> None:
        self._compared |= _kinds(decision, paths)

    def went_right(self, decision: Decision) -> None:
        del self._mishaps[decision.subject]

    def went_wrong(self, decision: Decision, why: str) -> None:
        """Count a mishap. After `MAX_MISHAPS` in a row, the command is no longer run ahead."""
        self._mishaps[decision.subject] += 1
        if self._mishaps[decision.subject] <= MAX_MISHAPS:
            logger.warning("the sandbox run of %s: not served: %s", decision.subject, why)
        if self._mishaps[decision.subject] >= MAX_MISHAPS:
            self._distrust(decision, f"in the sandbox, {why}")
