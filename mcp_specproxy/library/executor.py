"""The executor for guesses at Python functions: tasks for coroutines, and a few threads for the rest."""

import asyncio
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from contextvars import Context
from typing import Any

import anyio

from mcp_specproxy.calls import JsonObject, Reply
from mcp_specproxy.engine.rate_limits import wait_asked
from mcp_specproxy.identity import Identity
from mcp_specproxy.library.conversation import Conversation, Inside, current, inside
from mcp_specproxy.library.results import failure_of, reply_of
from mcp_specproxy.library.surroundings import Surroundings
from mcp_specproxy.library.tools import Invocation, Tool
from mcp_specproxy.policy.decision import AllowedGuess
from mcp_specproxy.policy.probation import same_answer
from mcp_specproxy.policy.witnesses.files import Witness
from mcp_specproxy.runtime.executors.interface import Execution, Executor, Host, take_witness
from mcp_specproxy.runtime.services import Refused

_LOST = Reply(None, {"message": "the guess was cancelled"})


class WriteInGuess(BaseException):
    """A function that was declared read-only has called a write. `except Exception` must not swallow this."""


class FunctionExecutor(Executor):
    """Runs guesses in their conversations' contexts."""

    modes = ("full", "dry_run", "warmup")

    def __init__(
        self,
        host: Host,
        find: Callable[[Identity, str], tuple[Conversation, Tool] | None],
        guesses: "dict[Hashable, FunctionGuess]",
        threads: int,
    ) -> None:
        """It keeps `guesses` up to date, by conversation and key, for callers on any thread to look into."""
        self.host, self.guesses, self._find = host, guesses, find
        self.threads = threading.BoundedSemaphore(threads)

    def create(self, allowed: AllowedGuess, identity: Identity) -> Execution:
        if allowed.sends is None or not (found := self._find(identity, allowed.sends.tool)):
            raise Refused("late", "its conversation does not have this tool now")
        conversation, tool = found
        try:
            args, kwargs = tool.write(allowed.sends.arguments, conversation.injected)
            invocation = tool.read(args, kwargs)
        except LookupError as problem:
            raise Refused("late", str(problem)) from None
        except (TypeError, ValueError):
            raise Refused("failed", "its arguments do not fit the function") from None
        return FunctionGuess(
            self, allowed, conversation, tool, invocation, lambda: tool.function(*args, **kwargs)
        )


class FunctionGuess(Execution):
    """One guess. A real call that joins it waits on `outcome` itself, so it does not need the core's loop."""

    def __init__(
        self,
        executor: FunctionExecutor,
        allowed: AllowedGuess,
        conversation: Conversation,
        tool: Tool,
        invocation: Invocation,
        run: Callable[[], Any],
    ) -> None:
        self.outcome: Future[Reply] = Future()
        self.outcome.set_running_or_notify_cancel()
        self._executor, self._allowed, self._conversation = executor, allowed, conversation
        self._tool, self._invocation, self._run = tool, invocation, run
        self._key, self._loop = (conversation.identity.key, allowed.decision.key), conversation.loop
        self._context, self._ignored = conversation.context.copy(), executor.host.settings().ignore_meta
        self._surroundings: Surroundings | None = None
        self._witness: Witness | None = None
        self._task: asyncio.Task[None] | None = None
        self._has_thread = self._wrote = self._is_unfit = False

    def difference(self, tool: Tool, invocation: Invocation, context: Context) -> str | None:
        """What differs in a call that has this guess's key, if anything. JSON shows only so much."""
        ours, theirs = self._invocation.values, invocation.values
        if tool is not self._tool or self._surroundings is None:
            return "the function"
        rules = self._executor.host.settings().tools.values()
        loose = {name.partition(".")[0] for some in rules for rule in some for name in rule.keys}
        try:
            for name in (ours.keys() & theirs.keys()) - loose:
                if type(ours[name]) is not type(theirs[name]) or ours[name] != theirs[name]:
                    return f"`{name}`"
            return self._surroundings.difference(Surroundings(invocation.injected, context, self._ignored))
        except Exception:
            return "a value that cannot be compared"

    def holds_in(self, context: Context) -> bool:
        """Whether the same call, made now with the conversation's latest objects, could have this answer."""
        with suppress(LookupError, TypeError, ValueError):
            again = self._tool.read(
                *self._tool.write(self._invocation.arguments, self._conversation.injected)
            )
            return self.difference(self._tool, again, context) is None
        return False

    def rule_out(self, difference: str | None) -> None:
        """The real call differs; or, with None, it has gone ahead without this."""
        self._is_unfit = True
        self.refusal = Refused("unfit", f"{difference} was not the same") if difference else Refused("late")

    def is_good(self, reply: Reply) -> bool:
        decision = self._allowed.decision
        if reply.result is None or decision.failed(reply.result):
            return False
        return wait_asked(reply, self._allowed.sends, decision) is None

    async def prepare(self) -> bool:
        self._witness = await take_witness(self._allowed.decision)
        if not self._tool.is_async:
            # A guess that waited for a thread could make the call that joins it slower.
            if not self._executor.threads.acquire(blocking=False):
                raise Refused("budget", "every thread for guesses is in use")
            self._has_thread = True
        elif self._loop is None or not self._loop.is_running():
            raise Refused("late", "its conversation has no running event loop")
        return bool(self._witness and self._witness.complete)

    async def call(self, meta: JsonObject) -> Reply:
        self._surroundings = Surroundings(self._invocation.injected, self._context, self._ignored)
        self._executor.guesses[self._key] = self
        self._context.run(current.set, self._conversation)
        self._context.run(inside.set, Inside.GUESS)
        if self._has_thread:
            threading.Thread(target=self._in_thread, name="specproxy guess", daemon=True).start()
            self._has_thread = False
        else:
            self._on_its_loop(self._start_task)
        reply = await asyncio.wrap_future(self.outcome)
        if self._wrote:
            self._executor.host.distrust(self._allowed.decision, "it calls a tool that may write")
        return reply

    def _on_its_loop(self, work: Callable[[], object]) -> None:
        assert self._loop
        try:
            if self._loop is asyncio.get_running_loop():
                work()
            else:
                self._loop.call_soon_threadsafe(work)
        except RuntimeError:
            self._settle(_LOST)

    def _start_task(self) -> None:
        self._task = asyncio.create_task(self._in_task(), name="specproxy guess", context=self._context)
        self._task.add_done_callback(lambda _: self._settle(_LOST))

    async def _in_task(self) -> None:
        try:
            self._returned(await self._run())
        except BaseException as error:
            self._raised(error)

    def _in_thread(self) -> None:
        try:
            self._returned(self._context.run(self._run))
        except BaseException as error:
            self._raised(error)
        finally:
            self._executor.threads.release()

    def _returned(self, value: object) -> None:
        settings = self._executor.host.settings()
        is_compared = bool(self._allowed.decision.checks or settings.recheck or settings.attaches)
        self._settle(reply_of(value, is_compared=is_compared))

    def _raised(self, error: BaseException) -> None:
        self._wrote = isinstance(error, WriteInGuess)
        self._settle(failure_of(error))

    def _settle(self, reply: Reply) -> None:
        with suppress(InvalidStateError):
            self.outcome.set_result(reply)

    def join(self, on_progress: Callable[[JsonObject], None]) -> None:
        """Functions report no progress."""

    async def fresh(self) -> bool:
        return not self._is_unfit and (self._witness is None or self._witness.intact())

    async def agrees(self, real: JsonObject) -> bool | None:
        if (
            not self.outcome.done()
            or (result := self.outcome.result().result) is None
            or not await self.fresh()
        ):
            return None
        return await anyio.to_thread.run_sync(same_answer, result, real, self._allowed.decision.volatile)

    async def close(self) -> None:
        if self._executor.guesses.get(self._key) is self:
            del self._executor.guesses[self._key]
        if self._has_thread:
            self._executor.threads.release()
        if self._tool.is_async and self._surroundings and not self.outcome.done():
            self._on_its_loop(lambda: self._task and self._task.cancel())
        self._settle(_LOST)
