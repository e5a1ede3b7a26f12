"""What the core and its executors know of each other."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import anyio

from mcp_specproxy.calls import JsonObject, Reply
from mcp_specproxy.config.servers import ServerSettings
from mcp_specproxy.config.tools import Mode
from mcp_specproxy.core.observers import Observer
from mcp_specproxy.core.services import Refused, Services
from mcp_specproxy.identity import Identity
from mcp_specproxy.policy.decision import AllowedGuess, Decision
from mcp_specproxy.policy.witnesses.files import Unwitnessable, Witness


@dataclass(frozen=True, slots=True)
class Host:
    """What an executor may ask of the session that owns it."""

    server: str
    services: Services
    settings: Callable[[], ServerSettings]
    """The server's settings now. Its profile adds to them once its tools are known."""
    start_task: Callable[..., None]
    is_stopping: Callable[[], bool]
    is_serial: Callable[[], bool]
    """Whether the server is known to take one call at a time."""
    usual_duration: Callable[[str], float | None]
    """How long a tool or command takes, if it has been timed in this session or an earlier one."""
    use_second_instance: Callable[[bool], None]
    distrust: Callable[[Decision, str], None]
    """Stop guessing a tool or command for a long while, with the reason."""


class Execution(ABC):
    """The running of one speculation. `prepare` is called first, then `call`, and `close` always.

    The other methods can be called from other tasks once `call` has begun. Of them, only `promote` is sure to
    return before `close` is called.
    """

    refusal = Refused("stale")
    """Why `fresh`, `promote` or `agrees` has said no."""
    overhead = 0.0
    """The seconds by which it took longer than a real call, once `call` has returned."""
    needs_comparison = False
    """Whether, once `call` has returned, it must go through probation although its tool has passed."""

    @abstractmethod
    async def prepare(self) -> bool:
        """Do what must come before the call. Returns whether `fresh` covers all that the result depends on.

        A real call that arrives meanwhile does not wait: the execution is closed.

        Raises:
            Refused: the call must not be made.
        """

    @abstractmethod
    async def call(self, meta: JsonObject) -> Reply:
        """Make the call, with `meta` as its metadata.

        Raises:
            Refused: there is no reply that could be served.
        """

    @abstractmethod
    def join(self, on_progress: Callable[[JsonObject], None]) -> None:
        """A real call waits for this one from now on, and wants its progress reports."""

    def is_ahead(self) -> bool:
        """Whether a real call that joined it now would be answered no later than one that ran by itself."""
        return True

    def hurry(self) -> None:  # noqa: B027
        """Stop giving way to other work: a real call's reply will wait for the comparison with this one."""

    @abstractmethod
    async def fresh(self) -> bool:
        """Whether the result still holds. Asked before a real call may match it, and after each barrier."""

    async def promote(self) -> bool:
        """Make its effects real, whole or not at all, and say which."""
        return True

    @abstractmethod
    async def agrees(self, real: JsonObject) -> bool | None:
        """For probation: whether it matches the real call, which has just ended. None gives no verdict."""

    @abstractmethod
    async def close(self) -> None:
        """Cancel it if it still runs, and free what it holds."""


class Executor(Observer, ABC):
    """A place where speculations run. As an observer it also follows the session, to get ready for them."""

    modes: tuple[Mode, ...]

    @abstractmethod
    def create(self, allowed: AllowedGuess, identity: Identity) -> Execution:
        """An execution that has not started. Raises `Refused` if this guess cannot run here."""


async def take_witness(decision: Decision) -> Witness | None:
    """Observe the files behind a guess, if its tool has any.

    Raises:
        Refused: no cheap check would notice a change in them.
    """
    if not decision.witness:
        return None
    try:
        return await anyio.to_thread.run_sync(decision.witness.take, abandon_on_cancel=True)
    except Unwitnessable:
        raise Refused from None
