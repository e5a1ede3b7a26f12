"""Holding a reply while the results that go with it are found."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import anyio

from mcp_specproxy.attach.choice import Hold
from mcp_specproxy.core.services import now
from mcp_specproxy.engine.states import Speculation

# A prediction takes some milliseconds, unless the process is starting or overloaded.
PREDICTION_S = 0.15
# Under a longer `attachments.wait` than the default, a slow prediction may take this share of it.
PREDICTION_SHARE = 0.075


@dataclass(frozen=True, slots=True)
class Steps:
    """What a core does for a held reply."""

    predicted: Callable[[], Awaitable[object]]
    """Returns once the predictors' guesses take in all that has happened."""
    plan: Callable[[Hold], None]
    is_ready: Callable[[Hold], bool]
    take: Callable[[Hold], Awaitable[list[Speculation]]]
    """Takes the wanted results that pass every check, and shows them to the predictors."""


class Holding:
    """One held reply. Anything that the client does next lets it go."""

    def __init__(self, hold: Hold, caller: Any) -> None:
        self.hold = hold
        self.caller = caller
        self.is_cancelled = False
        self._scope = anyio.CancelScope()
        self._changed = anyio.Event()

    def notify(self) -> None:
        """The engine's state has changed."""
        self._changed.set()

    def let_go(self) -> None:
        self._scope.cancel()

    async def gather(self, steps: Steps) -> None:
        """Fill the hold, one round of guesses after another, until none is worth the wait."""
        hold = self.hold
        prediction_s = max(PREDICTION_S, PREDICTION_SHARE * (hold.deadline - hold.began))
        with self._scope:
            while True:
                with anyio.move_on_after(min(prediction_s, hold.deadline - now())):
                    await steps.predicted()
                steps.plan(hold)
                with anyio.move_on_after(hold.deadline - now()):
                    while not steps.is_ready(hold):
                        self._changed = anyio.Event()
                        await self._changed.wait()
                if not hold.wanted or not await steps.take(hold):
                    return
