"""Whether running checks ahead pays, for a project and for each of its commands. Where it does not, it stops.

Each account has credit: processor time that guesses may waste. It starts with some for learning, and earns
more with each second saved. When it is used up the account rests. Its commands are then neither guessed nor
watched, until they have run so often that another short try costs little beside them. Before that, the
price of waste rises, and guesses grow more careful.
"""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass

from mcp_specproxy.bounded import remember
from mcp_specproxy.calls import JsonObject

# A saved second pays for this many wasted ones.
WASTE_ALLOWED = 3.8
PROJECT_LEARNING_S = 150.0
COMMAND_LEARNING_S = 100.0
RETRY_S = 20.0
# A long good record must not pay for a bad one without end.
MAX_CREDIT_S = 1200.0
# The runs that the first rest lasts. Each further one is twice as long.
FIRST_REST_RUNS = 40
MAX_ACCOUNTS = 64
# What each shell line pays for the hooks, and for being looked at; see `benchmarks/shell_overhead.py`.
HOOKS_COST_S = 0.003
LOOKING_COST_S = 0.005

# A wasted second costs `PRICE` saved ones while this many are wasted for each that is saved. The price falls
# fast below that ratio and rises in step above it, so a project where guessing fails gets only sure guesses.
WASTE_PER_SAVING = 2.7
PRICE = 0.22
# Once a project has shown its habits, a good record is no reason to spend it on long shots.
LEAST_PRICE = 0.12
EXPERIENCED_RUNS = 24
# A new project is priced as if it had these figures, which lets it learn. Each check moves it back to them.
FIRST_SAVED_S = 20.0
FIRST_WASTED_S = 25.0
RECENT_MEMORY = 0.993


@dataclass(slots=True)
class CreditAccount:
    """What running ahead has saved and wasted, for one project or one family of commands."""

    credit_s: float
    saved_s: float = 0.0
    """Net of the tracer, the watching and what later runs have paid back."""
    wasted_s: float = 0.0
    rest_runs: int = 0
    """How many more runs it rests for."""
    next_rest_runs: int = FIRST_REST_RUNS

    def settle(self, saved_s: float, wasted_s: float) -> None:
        self.saved_s += saved_s
        self.wasted_s += wasted_s
        self.credit_s = min(MAX_CREDIT_S, self.credit_s + WASTE_ALLOWED * saved_s - wasted_s)
        if self.credit_s == MAX_CREDIT_S:
            self.next_rest_runs = FIRST_REST_RUNS
        if self.credit_s > 0:
            self.rest_runs = 0
        elif not self.rest_runs:
            self.rest_runs = self.next_rest_runs
            self.next_rest_runs *= 2

    def count_run(self) -> None:
        """Count a run towards the end of a rest."""
        if self.rest_runs == 1:
            self.credit_s = RETRY_S
        self.rest_runs = max(0, self.rest_runs - 1)


class Payoff:
    """A project's account, one for each family of its commands, and the price that follows for waste."""

    def __init__(self, saved: JsonObject | None = None, recent: Sequence[float] = (0, 0)) -> None:
        """`recent` has the seconds saved and wasted lately. They are not part of `as_json`."""
        self.recent_saved_s, self.recent_wasted_s = map(float, recent)
        self.project = CreditAccount(**saved["project"]) if saved else CreditAccount(PROJECT_LEARNING_S)
        commands = saved["commands"] if saved else {}
        self.commands = {family: CreditAccount(**fields) for family, fields in commands.items()}
        self._may_pay_back: dict[str, float] = {}
        """By family, the saving of its last hit, if that left the real cache without the run's work."""
        self._paid_back: deque[float] = deque(maxlen=MAX_ACCOUNTS)

    def as_json(self) -> JsonObject:
        return {
            "project": asdict(self.project),
            "commands": {family: asdict(account) for family, account in self.commands.items()},
        }

    def rests(self, family: str | None = None) -> bool:
        """Whether the project rests, or this family of commands. Safe to call from any thread."""
        account = self.commands.get(family) if family else None
        return bool(self.project.rest_runs or (account and account.rest_runs))

    def price(self, runs: float) -> float:
        """What a wasted second costs now, in saved ones, in a project with so many recent runs of checks."""
        ratio = (self.recent_wasted_s + FIRST_WASTED_S) / (max(0.0, self.recent_saved_s) + FIRST_SAVED_S)
        price = PRICE * (ratio / WASTE_PER_SAVING) ** (2 if ratio < WASTE_PER_SAVING else 1)
        return max(price, LEAST_PRICE * min(1.0, runs / EXPERIENCED_RUNS) ** 2)

    def fade(self) -> None:
        """Let the figures so far count for less in the price, as another check has run."""
        self.recent_saved_s *= RECENT_MEMORY
        self.recent_wasted_s *= RECENT_MEMORY

    def settle(self, family: str, saved_s: float, wasted_s: float) -> None:
        """Enter what watching a command of this family, or running it ahead, has saved or wasted."""
        self.recent_saved_s += saved_s
        self.recent_wasted_s += wasted_s
        account = self.commands.get(family) or CreditAccount(COMMAND_LEARNING_S)
        remember(self.commands, family, account, MAX_ACCOUNTS)
        account.settle(saved_s, wasted_s)
        self.project.settle(saved_s, wasted_s)

    def line_ended(self, families: Iterable[str]) -> None:
        """Count a shell line, with the families of the checks in it."""
        if not self.rests():
            self.project.settle(-HOOKS_COST_S - LOOKING_COST_S, 0.0)
        for family in families:
            self.project.count_run()
            if family in self.commands:
                self.commands[family].count_run()

    def lost_cache(self, family: str, saved_s: float) -> None:
        """A hit has saved this much, but what its run built is not in the real cache."""
        self._may_pay_back[family] = max(0.0, saved_s)

    def paid_back(self, family: str, extra_s: float) -> float:
        """How much of the last hit's saving is lost, now that a real run has taken `extra_s` longer."""
        lost_s = min(self._may_pay_back.pop(family, 0.0), max(0.0, extra_s))
        self._paid_back.append(lost_s)
        return lost_s

    def take_paid_back(self) -> float:
        """What has been paid back since the last time. Safe to call beside the predictor's thread."""
        return sum(self._paid_back.popleft() for _ in range(len(self._paid_back)))
