"""A real call of a decorated function: telling the core of it, and taking a guess's result if there is one.

The function always runs in its caller's own task or thread. Unless a guess with its key exists, the call does
not wait for the core, which hears of it afterwards.
"""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from typing import Any, Self

from mcp_specproxy.calls import Call, JsonObject, Reply
from mcp_specproxy.errors import survive
from mcp_specproxy.library.background import Background
from mcp_specproxy.library.conversation import Conversation, Inside, current, inside
from mcp_specproxy.library.executor import FunctionGuess, WriteInGuess
from mcp_specproxy.library.results import failure_of, reply_of
from mcp_specproxy.library.tools import Tool
from mcp_specproxy.policy.decision import Decision
from mcp_specproxy.runtime.barriers.domains import FileDomains
from mcp_specproxy.runtime.barriers.reach import Reach
from mcp_specproxy.runtime.barriers.requests import CANCELLED_WRITE_S
from mcp_specproxy.runtime.caller import Forwarding
from mcp_specproxy.runtime.core import Core
from mcp_specproxy.runtime.services import now

# A call from another thread waits this long for the loop, which may itself be waiting for that thread.
LOOP_PATIENCE_S = 0.05
# A caller that never yields to the loop does the waiting work itself after this many calls.
CATCH_UP_EVERY = 256


async def call_async(
    background: Background, tool: Tool, args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> Any:
    call = FunctionCall(background, tool, args, kwargs)
    try:
        if call.joined is not None:
            guess = call.joined.result() if call.joined.done() else await call.wait_for_core()
            if guess:
                reply = (
                    guess.outcome.result()
                    if guess.outcome.done()
                    else await asyncio.wrap_future(guess.outcome)
                )
                if guess.is_good(reply):
                    return reply.original
    except asyncio.CancelledError:
        call.cancel()
        raise
    with call:
        call.value = await tool.function(*args, **kwargs)
    return call.value


def call_plain(background: Background, tool: Tool, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    call = FunctionCall(background, tool, args, kwargs)
    if call.joined is not None:
        with suppress(TimeoutError):
            call.joined.exception(LOOP_PATIENCE_S)
        if (
            not call.joined.cancel()
            and (guess := call.joined.result())
            and guess.is_good(guess.outcome.result())
        ):
            return guess.outcome.result().original
    with call:
        call.value = tool.function(*args, **kwargs)
    return call.value


class FunctionCall:
    """One real call, as the core's `Caller`. The function is run in its `with` block, and sets `value`."""

    id: str | int = 0
    may_match = True
    value: Any = None
    _guess: FunctionGuess | None = None
    _difference: str | None = None

    def __init__(
        self, background: Background, tool: Tool, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> None:
        """Raises `WriteInGuess` for a write that a guess makes."""
        self.call, self.meta = Call(background.server, tool.name, {}), JsonObject()
        self.joined: Future[FunctionGuess | None] | None = None
        """If a guess may answer it: the guess once the core has agreed, or None once it has not."""
        self._background, self._is_followed = background, False
        self._write: Callable[[], None] | None = None
        self._core: Core | None = None
        self._forwarding: Forwarding | None = None
        self._reply: Reply | None = None
        self._is_compared, decision, conversation = False, None, current.get()
        if conversation and not (conversation.is_open and conversation.listener is background):
            conversation = None
        with survive("policy"):
            decision = self._follow(tool, conversation, args, kwargs)
        if not tool.is_hinted_read_only if decision is None else decision.writes:
            if inside.get() is Inside.GUESS:
                raise WriteInGuess(tool.name)
            with survive("barriers"):
                self._publish(conversation, decision)
        if self._is_followed and conversation and decision:
            self._is_followed = background.post(partial(self._start, conversation, decision, now()))
            if not self._is_followed:
                self.joined = None
            elif self.joined or background.waiting >= CATCH_UP_EVERY:
                background.catch_up()

    def _follow(
        self, tool: Tool, conversation: Conversation | None, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> Decision | None:
        """Policy's decision, if there is one. Also finds out whether the core is to hear of the call."""
        background = self._background
        try:
            invocation = tool.read(args, kwargs)
        except (TypeError, ValueError, RecursionError):
            return None
        if not background.knows(tool):
            background.catch_up()
        if (policy := background.policy) is None or not background.knows(tool):
            return None
        self.call = Call(background.server, tool.name, invocation.arguments)
        decision = policy.decide(self.call)
        if conversation is None or inside.get() is not Inside.NOTHING or not background.keeps_up:
            return decision
        self._is_followed, self._is_compared = True, bool(decision.checks or policy.settings.recheck)
        conversation.note_context()
        conversation.injected.note(tool, invocation.injected)
        if conversation.offers_all_tools:
            conversation.tools[tool.name] = tool
        self._guess = background.guesses.get((conversation.identity.key, decision.key))
        if self._guess:
            self._difference = self._guess.difference(tool, invocation, copy_context())
            self.joined = None if self._difference else Future()
        return decision

    def _publish(self, conversation: Conversation | None, decision: Decision | None) -> None:
        """Make the write known to every process before it runs, without waiting for the loop."""
        settings, domains = self._background.settings, self._background.services.domains
        assert isinstance(domains, FileDomains)
        own = (
            conversation.identity.name if conversation and settings.barrier_scope == "conversation" else None
        )
        self._write = partial(
            domains.end, domains.begin(settings.domain, Reach(own, decision.topics if decision else None))
        )

    async def wait_for_core(self) -> FunctionGuess | None:
        assert self.joined
        await asyncio.wait([asyncio.wrap_future(self.joined)], timeout=LOOP_PATIENCE_S)
        return None if self.joined.cancel() else self.joined.result()

    def __enter__(self) -> Self:
        self._outer = inside.get()
        if self._outer is Inside.NOTHING:
            inside.set(Inside.REAL_CALL)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        inside.set(self._outer)
        if isinstance(error, asyncio.CancelledError):
            self.cancel()
            return
        is_posted = self._is_followed and self._background.post(partial(self._end, error, now()))
        if not is_posted:
            self._end_write()

    def cancel(self) -> None:
        if self.joined:
            self.joined.cancel()
        if self._is_followed:
            self._background.post(self._cancel)
        if self._write:
            # What the function had set going, such as a request or a thread, may go on.
            timer = threading.Timer(CANCELLED_WRITE_S, self._end_write)
            timer.daemon = True
            timer.start()

    def _end_write(self) -> None:
        end, self._write = self._write, None
        if end:
            end()

    # On the loop

    def _start(self, conversation: Conversation, decision: Decision, at: float) -> None:
        waits = self.joined is not None and self.joined.set_running_or_notify_cancel()
        try:
            core = self._background.core_of(conversation)
            if core.policy is not self._background.policy:
                decision = core.policy.decide(self.call)
            key = conversation.identity.key, decision.key
            guess = self._background.guesses.get(key)
            if guess and not (waits and guess is self._guess):
                guess.rule_out(self._difference)
            _finish_now(core.start_call(self, replace(decision, fuzzy=False), at))
            self._core = core
        finally:
            if waits and self.joined:
                self.joined.set_result(self._guess if self._core and not self._forwarding else None)

    def _end(self, error: BaseException | None, at: float) -> None:
        self._ended = at
        self._end_write()
        try:
            self._reply = failure_of(error) if error else reply_of(self.value, is_compared=self._is_compared)
        except Exception as problem:
            # The value is the application's again, and another thread may be changing it.
            self._reply = failure_of(problem)
        self._report()

    def _report(self) -> None:
        """The caller may find that a guess has failed, and finish its own run, before the core finds that."""
        if self._core and self._forwarding and self._reply:
            self._forwarding.end_write()
            self._core.end_call(self, self._reply, self._ended)

    def _cancel(self) -> None:
        if self._core:
            self._core.cancel_call(self)
        if self._forwarding:
            self._forwarding.end_write()

    def forward(self, forwarding: Forwarding) -> None:
        self._forwarding = forwarding
        if self._reply:
            self._background.post(self._report)

    async def repeat(self) -> Reply:
        raise AssertionError("the caller has had its answer, so the call is never repeated")

    def progress(self, report: JsonObject) -> None:
        """Functions report none."""

    def answer(self, reply: Reply, similar: Call | None) -> None:
        """The caller has its answer from the function or the guess itself."""


def _finish_now(work: Coroutine[Any, Any, None]) -> None:
    """Run a coroutine that has nothing to wait for, as starting a call has not when barriers are in files."""
    try:
        work.send(None)
    except StopIteration:
        return
    work.close()
    raise RuntimeError("the start of a call had to wait")
