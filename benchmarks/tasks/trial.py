"""A trial is one session, which every contender plays at the same time."""

from collections.abc import Callable
from dataclasses import dataclass, field

FIRST = "first session"
NEW = "new tasks"
REPEATED = "repeated tasks"
PHASES = (FIRST, NEW, REPEATED)
# Tool time over think time. The first is what has been published for real MCP tasks: 0.5 s to 3.5 s.
RATIOS = (1 / 7, 1 / 4, 1.0, 3.0)


@dataclass(frozen=True)
class Call:
    server: str
    tool: str
    arguments: dict
    may_run_ahead: bool


@dataclass(frozen=True)
class Turn:
    """After a pause, one of: calls that are issued together, the user's words, or the client's own edit."""

    calls: tuple[Call, ...] = ()
    thinks: bool = True
    prompt: str | None = None
    edit: Callable | None = None
    """Takes the contender's folder, and returns the path that it changed."""

    @property
    def is_barrier(self):
        return self.edit is not None or not all(call.may_run_ahead for call in self.calls)


@dataclass(frozen=True)
class Server:
    command: list[str]
    reads: list[str]
    """What a cache is allowed to keep."""
    settings: dict
    """For specproxy's config."""
    env: dict = field(default_factory=dict)
    cwd: str | None = None


@dataclass(eq=False)
class Trial:
    workload: object
    phase: str
    ratio: float
    turns: list[Turn]
    data: object = None
    """What the workload needs to set up its servers."""
    after: "Trial | None" = None
    """It starts from a copy of what each contender had stored after that one."""

    @property
    def think_s(self):
        """A step takes the same time at every ratio."""
        return self.workload.step_s * self.workload.scale / (1 + self.ratio)

    @property
    def tool_s(self):
        return self.think_s * self.ratio

    @property
    def calls(self):
        return sum(len(turn.calls) for turn in self.turns)


class Workload:
    name: str
    step_s: float
    """One pause and one call, before scaling."""
    scale: float
    usual_ratio: float
    """The one at which all three phases are played."""
    at_once: int
    """Trials that two cores can play side by side."""

    def trials(self, repeats):
        raise NotImplementedError

    def servers(self, trial, folder):
        """Set up one contender's servers in its folder, and return them by name."""
        raise NotImplementedError

    def upstream_calls(self, folder):
        raise NotImplementedError

    def teach(self, trial, state):
        """Put in specproxy's empty state folder what it has learned before this trial."""

    def comparable(self, text):
        return text

    def close(self):
        pass

    def chained(self, repeats, turns_of):
        """A first session; and after it new tasks at each ratio, and its own tasks again."""
        firsts = [Trial(self, FIRST, self.usual_ratio, turns_of(seed)) for seed in range(repeats)]
        news = [
            Trial(self, NEW, ratio, turns_of(repeats + seed), after=first)
            for ratio in RATIOS
            for seed, first in enumerate(firsts)
        ]
        return [
            *firsts,
            *news,
            *(Trial(self, REPEATED, first.ratio, first.turns, after=first) for first in firsts),
        ]
