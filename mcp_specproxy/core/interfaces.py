"""What the core asks of the parts that join it: callers, observers, executors and the hook before a reply.

None of them knows the others. `adapter.py` says how an adapter supplies them.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import anyio

from mcp_specproxy.barriers.writes import Write
from mcp_specproxy.calls import Call, JsonObject, Reply
from mcp_specproxy.config.tools import Mode
from mcp_specproxy.context import Context
from mcp_specproxy.engine.records import Loss, Record
from mcp_specproxy.engine.states import SpeculativeCall
from mcp_specproxy.identity import Identity
from mcp_specproxy.policy.decision import AllowedGuess, Decision
from mcp_specproxy.policy.witnesses.files import Unwitnessable, Witness


class Refused(Exception):
    """A speculation cannot run, or cannot be used. A real call that counted on it is forwarded."""

    def __init__(self, loss: Loss = "failed", detail: str = "") -> None:
        self.loss = loss
        self.detail = detail


@dataclass(slots=True)
class Forwarding:
    """What comes with the core's instruction to run a call for real."""

    meta: JsonObject
    """Metadata to add to the call, such as its trace context."""
    write: Write | None
    """For a call that may write. The adapter ends it once the server cannot be working on it any more."""
    is_compared: bool = False
    """Whether probation will compare the result with a speculation's."""

    def end_write(self) -> None:
        if self.write:
            self.write.end()


class Caller(ABC):
    """Whoever waits for one real call. The core calls `answer` once, unless the call is cancelled."""

    call: Call
    id: str | int
    """The client's own id for the call."""
    meta: JsonObject
    """The client's metadata, such as its trace context."""
    can_repeat = False
    """Whether it implements `repeat`."""
    delayed_since: float | None = None
    """When the call would have reached its server without the proxy, if that is before the core hears."""

    @property
    def may_match(self) -> bool:
        """Whether a speculation may answer it. Asked again at the moment of the match."""
        return True

    @abstractmethod
    def forward(self, forwarding: Forwarding) -> None:
        """Run the call for real, and give its reply to `RealCalls.end`."""

    @abstractmethod
    def answer(self, reply: Reply) -> None:
        """Give the client its reply."""

    async def repeat(self) -> Reply:
        """Run a read once more, after a rate limit has refused it."""
        raise NotImplementedError

    def progress(self, report: JsonObject) -> None:  # noqa: B027
        """Pass on a progress report of the speculation that the call has joined."""


class Observer:
    """Hears what happens in a conversation. Override what you need, and be quick: it is on the event loop."""

    def call_started(self, call_id: int, at: float, caller: Caller) -> JsonObject:
        """A real call has come. Returns what to add to its metadata if it is forwarded."""
        return {}

    def answered(self, call_id: int, reply: Reply) -> None:
        """A real call has its reply. Its record follows."""

    def retried(self, call_id: int, call: Call, started: float, ended: float) -> None:
        """The proxy has sent a real call again, after a rate limit refused it."""

    def sending(self, speculation: SpeculativeCall) -> JsonObject:
        """A speculation is about to be sent. Returns what to add to its metadata."""
        return {}

    def stage(self, speculation: SpeculativeCall, name: str, started: float, ended: float) -> None:
        """A speculation has passed a step: "prepare" (for a sandbox, its fork) or "promote"."""

    def saw(self, context: Context) -> None:
        """Something that a predictor can use has happened: a tool list, a prompt, a call or a result."""

    def record(self, record: Record) -> None:
        """The engine's account of a finished call, speculation, prediction or comparison."""

    async def run(self) -> None:
        """Background work, which is cancelled when the conversation ends."""

    async def aclose(self) -> None:
        """Finish, after the last record. A client gives its servers half a second to stop."""


class ReplyHook(Observer):
    """An observer that may take a reply before it goes out, in order to delay it or add to it."""

    @property
    def is_busy(self) -> bool:
        """Whether it is at work for the client. That keeps the conversation open."""
        return False

    def take(self, caller: Caller, decision: Decision, reply: Reply) -> Callable[[], None] | None:
        """Return None to let the reply go at once.

        Or return a function, which is called once the call's end is recorded, and must have it answered.
        """
        return None

    def interrupt(self) -> None:
        """The client has made another call, or has left. A delayed reply must go now."""

    def cancel(self, caller: Caller) -> None:
        """The client no longer wants this call's answer."""


class Execution(ABC):
    """The running of one speculation. `prepare` is called first, then `call`, and `close` always.

    The other methods can be called from other tasks once `call` has begun. Of them, only `promote` is sure to
    return before `close` is called.
    """

    refusal = Refused("stale")
    """Why `fresh`, `promote` or `agrees` has said no."""
    promoted = ""
    """What `promote` has changed, in words."""
    overhead = 0.0
    """The seconds by which it took longer than a real call, once `call` has returned."""
    needs_comparison = False
    """Whether, once `call` has returned, it must go through probation although its tool has passed."""
    compares_at_once = False
    """Whether `agrees` never waits. A conversation may then end as soon as its last call has."""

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
    """A place where speculations run. As an observer it follows every conversation, to get ready."""

    modes: tuple[Mode, ...]

    @abstractmethod
    def create(self, allowed: AllowedGuess, identity: Identity) -> Execution:
        """An execution that has not started. Raises `Refused` if this guess cannot run here."""


async def take_witness(decision: Decision) -> Witness | None:
    """Observe the files behind a guess, if its tool has any.

    Raises:
        Refused: no witness would notice a change in them.
    """
    if not decision.witness:
        return None
    try:
        return await anyio.to_thread.run_sync(decision.witness.take, abandon_on_cancel=True)
    except Unwitnessable:
        raise Refused from None
