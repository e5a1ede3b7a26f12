"""Whether running checks ahead pays, for a project and for each of its commands. Where it does not, it stops.

Each account has credit: processor time that guesses may waste. It starts with some for learning, and earns
more with each second saved. When it is used up the account rests. Its commands are then neither guessed nor
watched, until they have run so often that another short try costs little beside them.
"""

from collections.abc import Iterable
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
        if self.rest_runs == 1:
            self.credit_s = RETRY_S
        self.rest_runs = max(0, self.rest_runs - 1)


class Payoff:
    """A project's account, and one for each family of its commands."""

    def __init__(self, saved: JsonObject | None = None) -> None:
        self.project = CreditAccount(**saved["project"]) if saved else CreditAccount(PROJECT_LEARNING_S)
        self.commands = {
            name: CreditAccount(**one) for name, one in (saved["commands"] if saved else {}).items()
        }
        self._may_pay_back: dict[str, float] = {}
        """By family, the saving of its last hit, if that left the real cache without the run's work."""

    def as_json(self) -> JsonObject:
        return {
            "project": asdict(self.project),
            "commands": {family: asdict(account) for family, account in self.commands.items()},
        }

    def rests(self, family: str | None = None) -> bool:
        """Whether the project rests, or this family of commands. Safe to call from any thread."""
        account = self.commands.get(family) if family else None
        return bool(self.project.rest_runs or (account and account.rest_runs))

    def settle(self, family: str, saved_s: float, wasted_s: float) -> None:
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
        return min(self._may_pay_back.pop(family, 0.0), max(0.0, extra_s))
