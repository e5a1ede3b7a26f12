"""What the connections of one process share: the config, the store, budgets and barriers."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from mcp_specproxy.barriers.domains import Domains
from mcp_specproxy.calls import JsonObject
from mcp_specproxy.clock import now
from mcp_specproxy.config.models import DEFAULT_MONEY_PER_DAY
from mcp_specproxy.config.root import Config
from mcp_specproxy.config.servers import Budget
from mcp_specproxy.context import ClientAction
from mcp_specproxy.core.directory import Directory, OtherProxies
from mcp_specproxy.core.interfaces import Observer, Refused
from mcp_specproxy.errors import survive
from mcp_specproxy.policy.policy import Policy
from mcp_specproxy.policy.probation import Verdict
from mcp_specproxy.store.lazy import Store

if TYPE_CHECKING:
    from mcp_specproxy.store.experience import Experience

# An entry in the budgets that is not settled by then lapses by itself.
STORE_PATIENCE_S = 3.0


async def _with_patience(work: Callable[[], str | None]) -> str | None:
    """Do work on the store in a thread. A cancellation waits for it, but nothing waits long for a lock."""
    with anyio.move_on_after(STORE_PATIENCE_S, shield=True):
        return await anyio.to_thread.run_sync(work, abandon_on_cancel=True)
    return None


@dataclass(slots=True)
class Bill:
    """What a piece of work leaves in the budgets. Change it once the true figures are known."""

    money: float
    running_for: float = 0.0
    """How much longer the server may be working on it."""


@dataclass(frozen=True, slots=True)
class Services:
    """What a core needs from its process. The sessions of one user or tenant share it."""

    config: Config
    state: Path
    store: Store
    domains: Domains
    scope: str = ""
    """Whose sessions these are: a tenant's name, or nothing for the local user."""
    scope_budget: Budget = field(default_factory=Budget)
    share_patterns: bool = False
    """Whether value-free patterns are exchanged with the other scopes that set this."""
    peers: OtherProxies | None = None
    directory: Directory = field(default_factory=lambda: Directory(now), compare=False)
    wait_turn: Callable[[], Awaitable[None]] = anyio.lowlevel.checkpoint
    """Comes before each round of predicting and saving. A gateway under load makes it wait."""
    shadow: bool = False
    permission_listeners: list[Callable[[ClientAction], None]] = field(default_factory=list, compare=False)
    """Told when the client asks its user about a shell command, which may yet be refused."""
    more_observers: Callable[[str], Sequence[Observer]] = field(default=lambda server: (), compare=False)
    """Observers that a command adds to each conversation, given the server's name."""

    @asynccontextmanager
    async def spending(
        self, policy: Policy, *, calls: int, money: float, longest_s: float
    ) -> AsyncIterator[Bill]:
        """Reserve room in the budgets for one piece of work, and settle its bill afterwards.

        A request to a model has no `calls`.

        Raises:
            Refused: a budget has no room, or the store cannot say whether it has.
        """
        every = [
            (policy.settings.budget, "server"),
            (self.scope_budget, "scope"),
            (self.config.budget, "all"),
        ]
        budgets = [(budget, extent) for budget, extent in every if budget.model_fields_set]
        is_for_a_model = not calls
        if is_for_a_model and all(budget.money_per_day is None for budget, _ in budgets):
            budgets.append((Budget(money_per_day=DEFAULT_MONEY_PER_DAY), "models"))
        bill = Bill(money)
        if not budgets or not (calls or money):
            yield bill
            return

        def reserve() -> str | None:
            from mcp_specproxy.store import spending

            with survive("the budget"):
                expense = spending.Expense(self.scope, policy.server, calls, money, longest_s)
                return spending.reserve(self.store.open(), expense, budgets)
            return None

        def settle(entry: str) -> None:
            from mcp_specproxy.store import spending

            with survive("the budget"):
                spending.settle(self.store.open(), entry, bill.money, bill.running_for)

        entry = await _with_patience(reserve)
        if entry is None:
            raise Refused("budget")
        try:
            yield bill
        finally:
            await _with_patience(partial(settle, entry))

    async def exchange(
        self,
        server: str,
        verdicts: list[Verdict],
        learned: JsonObject | None,
        held_until: float,
        lasting_meta: Sequence[str] = (),
    ) -> "Experience":
        """Store what a session has found out about a server, and get what other sessions have."""

        def in_thread() -> "Experience":
            from mcp_specproxy.store.experience import Experience, exchange

            ours = Experience(verdicts, learned, held_until, lasting_meta)
            return exchange(self.store.open(), self.scope, server, ours)

        return await anyio.to_thread.run_sync(in_thread, abandon_on_cancel=True)
