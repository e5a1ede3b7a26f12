"""The executor for guesses at Python functions: tasks for coroutines, and a few threads for the rest."""

import asyncio
import glob
import inspect
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from contextvars import Context, copy_context
from dataclasses import dataclass
from typing import Any

from mcp_specproxy.calls import JsonObject, Reply
from mcp_specproxy.clock import now
from mcp_specproxy.core.connection import Connection
from mcp_specproxy.core.interfaces import Execution, Executor, Refused, take_witness
from mcp_specproxy.engine.rate_limits import wait_asked
from mcp_specproxy.identity import Identity
from mcp_specproxy.library.admission import Admission, OfferedTool
from mcp_specproxy.library.conversation import CallScope, Conversation, current, inside, lender
from mcp_specproxy.library.obstacles import CHANGES_ARGUMENT, RETURNS_AWAITABLE, Obstacle
from mcp_specproxy.library.results import failure_of, reply_of
from mcp_specproxy.library.stand_ins import Effect
from mcp_specproxy.library.surroundings import Surroundings
from mcp_specproxy.library.tools import CallArguments, Tool
from mcp_specproxy.policy.decision import AllowedGuess
from mcp_specproxy.policy.probation import same_answer
from mcp_specproxy.policy.witnesses.files import Witness

NAME = "specproxy guess"
_LOST = Reply(None, {"message": "the guess was cancelled"})


@dataclass(frozen=True, slots=True)
class GuessTarget:
    """The function that a tool's name stands for in one conversation."""

    conversation: Conversation
    tool: Tool
    offer: OfferedTool | None


class FunctionExecutor(Executor):
    """Runs guesses in their conversations' contexts."""

    modes = ("full", "dry_run", "warmup")

    def __init__(
        self,
        connection: Connection,
        find: Callable[[Identity, str], GuessTarget | None],
        guesses: "dict[Hashable, FunctionGuess]",
        admission: Admission,
        threads: int,
    ) -> None:
        """It keeps `guesses` up to date, by conversation and key, for callers on any thread to look into."""
        self.connection = connection
        self.guesses = guesses
        self.admission = admission
        self._find = find
        self.threads = threading.BoundedSemaphore(threads)

    def create(self, allowed: AllowedGuess, identity: Identity) -> Execution:
        target = self._find(identity, allowed.sends.tool) if allowed.sends else None
        if allowed.sends is None or target is None:
            raise Refused("late", "its conversation does not have this tool now")
        try:
            bound = target.tool.write(allowed.sends.arguments, target.conversation.injected)
            arguments = target.tool.read(bound.args, bound.kwargs)
        except LookupError as problem:
            raise Refused("late", str(problem)) from None
        except Exception:
            # A type's validator is the application's code, and may raise anything.
            raise Refused("failed", "its arguments do not fit the function") from None
        if obstacle := self.admission.obstacle(target.tool, target.offer, arguments.injected):
            raise Refused("guarded", str(obstacle))
        return FunctionGuess(self, allowed, target, arguments, bound)


class FunctionGuess(Execution):
    """One guess. A real call that joins it waits on `outcome` itself, so it does not need the core's loop."""

    compares_at_once = True

    _surroundings: Surroundings
    """Set once it is called."""

    def __init__(
        self,
        executor: FunctionExecutor,
        allowed: AllowedGuess,
        target: GuessTarget,
        arguments: CallArguments,
        bound: inspect.BoundArguments,
    ) -> None:
        self.outcome: Future[Reply] = Future()
        self.outcome.set_running_or_notify_cancel()
        self.loop = target.conversation.loop
        self.real_result: JsonObject | None = None
        """The whole result of the real call that probation compares it with."""
        self._executor = executor
        self._allowed = allowed
        self._target = target
        self._tool = target.tool
        self._arguments = arguments
        self._bound = bound
        self._values_at_start = target.tool.as_json(arguments.values)
        self._key = target.conversation.identity.key, allowed.decision.key
        self._witness: Witness | None = None
        self._task: asyncio.Task[None] | None = None
        self._has_thread = False
        self._is_unfit = False
        self._started: float | None = None

    @property
    def effects(self) -> list[Effect]:
        """What it has put off, such as its events. The call that it answers must do these."""
        return self._surroundings.effects

    def difference(self, tool: Tool, arguments: CallArguments, context: Context) -> str | None:
        """Why it cannot answer this call, or None. The two have one key, but that covers only their JSON."""
        ours = self._arguments.values
        theirs = arguments.values
        if tool is not self._tool or self._started is None:
            return "the function was not the same"
        rules = self._executor.connection.settings.tools.values()
        # A key rule says that two spellings of these arguments mean the same.
        loose = {name.partition(".")[0] for tool_rules in rules for rule in tool_rules for name in rule.keys}
        try:
            for name in (ours.keys() & theirs.keys()) - loose:
                if type(ours[name]) is not type(theirs[name]) or ours[name] != theirs[name]:
                    return f"`{name}` was not the same"
            differing = self._surroundings.difference(self._surroundings_of(arguments, context))
        except Exception:
            return "a value could not be compared"
        if differing is None:
            return None
        fix = f"if that cannot change an answer, `ignore_meta: [{glob.escape(differing)!r}]` in the config"
        return str(Obstacle(f"`{differing}` was not the same", fix))

    def _surroundings_of(self, arguments: CallArguments, context: Context) -> Surroundings:
        sharing = self._executor.admission.sharing
        ignored = self._executor.connection.settings.ignore_meta
        return Surroundings(self._tool, arguments.injected, context, sharing, ignored)

    def holds_in(self, context: Context) -> bool:
        """Whether the same call, made now with the conversation's latest objects, could have this answer."""
        with suppress(LookupError, TypeError, ValueError):
            bound = self._tool.write(self._arguments.json, self._target.conversation.injected)
            again = self._tool.read(bound.args, bound.kwargs)
            return self.difference(self._tool, again, context) is None
        return False

    def rule_out(self, difference: str | None) -> None:
        """Keep it from being served: the real call differs, or with None has gone ahead without it."""
        self._is_unfit = True
        self.refusal = Refused("unfit", difference) if difference else Refused("late")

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
        elif self.loop is None or not self.loop.is_running():
            raise Refused("late", "its conversation has no running event loop")
        return bool(self._witness and self._witness.complete)

    async def call(self, meta: JsonObject) -> Reply:
        conversation = self._target.conversation
        self._surroundings = self._surroundings_of(self._arguments, conversation.context)
        self._bound.arguments.update(self._surroundings.injected)
        context = self._surroundings.context_for_guess()
        context.run(current.set, conversation)
        context.run(inside.set, CallScope.GUESS)
        context.run(lender.set, self._surroundings)
        self._started = now()
        self._executor.guesses[self._key] = self
        if self._has_thread:
            threading.Thread(target=context.run, args=[self._in_thread], name=NAME, daemon=True).start()
            self._has_thread = False
        else:
            self._on_its_loop(lambda: self._start_task(context))
        reply = await asyncio.wrap_future(self.outcome)
        if obstacle := self._surroundings.obstacle:
            raise Refused("guarded", str(obstacle))
        return reply

    def _on_its_loop(self, work: Callable[[], object]) -> None:
        assert self.loop
        try:
            if self.loop is asyncio.get_running_loop():
                work()
            else:
                self.loop.call_soon_threadsafe(work)
        except RuntimeError:
            self._settle(_LOST)

    def _start_task(self, context: Context) -> None:
        self._task = asyncio.create_task(self._in_task(), name=NAME, context=context)
        self._task.add_done_callback(lambda _: self._settle(_LOST))

    async def _in_task(self) -> None:
        before = copy_context()
        try:
            self._returned(await self._run(), before)
        except BaseException as error:
            self._settle(failure_of(error))

    def _in_thread(self) -> None:
        before = copy_context()
        try:
            self._returned(self._run(), before)
        except BaseException as error:
            self._settle(failure_of(error))
        finally:
            self._executor.threads.release()

    def _run(self) -> Any:
        return self._tool.function(*self._bound.args, **self._bound.kwargs)

    def _returned(self, value: object, before: Context) -> None:
        if inspect.iscoroutine(value):
            value.close()
        if inspect.iscoroutine(value) or isinstance(value, Future | asyncio.Future):
            self._surroundings.stop(RETURNS_AWAITABLE)
        if self._tool.as_json(self._arguments.values) != self._values_at_start:
            self._surroundings.stop(CHANGES_ARGUMENT)
        offer = self._target.offer
        if offer and offer.timeout_s is not None and now() - (self._started or 0) > offer.timeout_s:
            raise TimeoutError
        self._surroundings.keep_variables(before, copy_context())
        self._settle(reply_of(value, is_compared=self._executor.connection.settings.attaches))

    def _settle(self, reply: Reply) -> None:
        obstacle = None if self._started is None else self._surroundings.obstacle
        if obstacle:
            self._executor.admission.met[self._tool.name] = obstacle
            reply = _LOST
        with suppress(InvalidStateError):
            self.outcome.set_result(reply)

    def join(self, on_progress: Callable[[JsonObject], None]) -> None:
        """Functions report no progress."""

    async def fresh(self) -> bool:
        return not self._is_unfit and (self._witness is None or self._witness.intact())

    async def agrees(self, real: JsonObject) -> bool | None:
        """Compares whole values. `real` is only the beginning of one, as predictors read it."""
        theirs = self.real_result
        if theirs is None or not self.outcome.done() or not await self.fresh():
            return None
        ours = reply_of(self.outcome.result().original, is_compared=True).result or {}
        return same_answer(ours, theirs, self._allowed.decision.volatile)

    async def close(self) -> None:
        if self._executor.guesses.get(self._key) is self:
            del self._executor.guesses[self._key]
        if self._has_thread:
            self._executor.threads.release()
        if self._tool.is_async and self._started is not None and not self.outcome.done():
            self._on_its_loop(lambda: self._task and self._task.cancel())
        self._settle(_LOST)
