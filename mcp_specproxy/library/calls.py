"""A real call of a decorated function: telling the core of it, and taking a guess's result if there is one.

The function always runs in its caller's own task or thread. Unless a guess with its key exists, the call does
not wait for the core, which hears of it afterwards.
"""

import asyncio
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from typing import Any, Self

from mcp_specproxy.calls import Call, JsonObject, Reply
from mcp_specproxy.clock import now
from mcp_specproxy.core.core import Core
from mcp_specproxy.core.interfaces import Caller, Forwarding
from mcp_specproxy.core.yielding import finish_now
from mcp_specproxy.errors import survive
from mcp_specproxy.library.admission import depends_on_thread
from mcp_specproxy.library.background import Background
from mcp_specproxy.library.conversation import CallScope, Conversation, current, enter_scope, inside, lender
from mcp_specproxy.library.executor import FunctionGuess
from mcp_specproxy.library.obstacles import calls_a_write
from mcp_specproxy.library.results import failure_of, reply_of
from mcp_specproxy.library.tools import Tool
from mcp_specproxy.library.writes import PublishedWrite
from mcp_specproxy.policy.decision import Decision

# A call from another thread waits this long for the loop, which may itself be waiting for that thread.
LOOP_PATIENCE_S = 0.05
# A caller that never yields to the loop does the waiting work itself after this many calls.
CATCH_UP_EVERY = 256


async def call_async(
    background: Background, tool: Tool, args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> Any:
    call = FunctionCall(background, tool, args, kwargs)
    try:
        guess = await call.wait_for_guess()
    except asyncio.CancelledError:
        call.cancel()
        raise
    if guess:
        for effect in guess.effects:
            rest = effect(True)
            if rest is not None:
                await rest
        return guess.outcome.result().original
    with call:
        call.value = await tool.function(*args, **kwargs)
    return call.value


def call_plain(background: Background, tool: Tool, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    call = FunctionCall(background, tool, args, kwargs)
    if guess := call.block_for_guess():
        for effect in guess.effects:
            effect(False)
        return guess.outcome.result().original
    with call:
        call.value = tool.function(*args, **kwargs)
        return call.write.covering(call.value) if call.write else call.value


class FunctionCall(Caller):
    """One real call, as the core's `Caller`. The function is run in its `with` block, and sets `value`."""

    id: str | int = 0
    value: Any = None
    _guess: FunctionGuess | None = None
    _difference: str | None = None

    def __init__(
        self, background: Background, tool: Tool, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> None:
        """Raises `GuessStopped` for a write that a guess makes."""
        self.call = Call(background.server, tool.name, {})
        self.meta = JsonObject()
        self.write: PublishedWrite | None = None
        self._joined: Future[FunctionGuess | None] | None = None
        """If a guess may answer it: the guess once the core has agreed, or None once it has not."""
        self._background = background
        self._is_followed = False
        self._core: Core | None = None
        self._forwarding: Forwarding | None = None
        self._reply: Reply | None = None
        conversation = current.get()
        if conversation and not (conversation.is_open and conversation.listener is background):
            conversation = None
        background.check_running(is_in_conversation=conversation is not None)
        decision = None
        with survive("policy"):
            decision = self._follow(tool, conversation, args, kwargs)
        may_write = decision.writes if decision else not tool.is_hinted_read_only
        if may_write:
            if inside.get() is CallScope.GUESS:
                lender.get().stop(calls_a_write(tool.name))
            with survive("barriers"):
                self.write = PublishedWrite(background, conversation, decision)
        if self._is_followed and conversation and decision:
            self._is_followed = background.post(partial(self._start, conversation, decision, now()))
            if not self._is_followed:
                self._joined = None
            elif self._joined or background.waiting >= CATCH_UP_EVERY:
                background.catch_up()

    def _follow(
        self, tool: Tool, conversation: Conversation | None, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> Decision | None:
        """Policy's decision, if there is one. Also finds out whether the core is to hear of the call."""
        background = self._background
        try:
            arguments = tool.read(args, kwargs)
        except (TypeError, ValueError, RecursionError):
            return None
        if not background.knows(tool):
            background.catch_up()
        policy = background.policy
        if policy is None or not background.knows(tool):
            return None
        self.call = Call(background.server, tool.name, arguments.json)
        decision = policy.decide(self.call)
        is_nested = inside.get() in (CallScope.REAL_CALL, CallScope.GUESS)
        if conversation is None or is_nested or not background.keeps_up:
            return decision
        self._is_followed = True
        conversation.note_context()
        conversation.injected.note(tool, arguments.injected)
        offer = None
        if inside.get() is CallScope.FRAMEWORK:
            offer = (conversation.offers or {}).get(tool.name)
        else:
            conversation.tools[tool.name] = tool
            tool.is_called_directly = True
        self._find_obstacle = partial(background.admission.obstacle, tool, offer, arguments.injected)
        self._guess = background.guesses.get((conversation.identity.key, decision.key))
        if self._guess:
            is_on_its_loop = not tool.is_async or self._guess.loop is asyncio.get_running_loop()
            if offer and offer.obstacle:
                self._difference = str(offer.obstacle)
            elif depends_on_thread(tool, offer) or not is_on_its_loop:
                self._difference = "the thread was not the same"
            else:
                self._difference = self._guess.difference(tool, arguments, copy_context())
            self._joined = None if self._difference else Future()
        return decision

    async def wait_for_guess(self) -> FunctionGuess | None:
        """The finished guess that answers this call, if there is one."""
        if self._joined is None:
            return None
        if not self._joined.done():
            await asyncio.wait([asyncio.wrap_future(self._joined)], timeout=LOOP_PATIENCE_S)
        guess = None if self._joined.cancel() else self._joined.result()
        if guess and not guess.outcome.done():
            await asyncio.wrap_future(guess.outcome)
        return guess if guess and guess.is_good(guess.outcome.result()) else None

    def block_for_guess(self) -> FunctionGuess | None:
        """`wait_for_guess` for a plain function."""
        if self._joined is None:
            return None
        with suppress(TimeoutError):
            self._joined.exception(LOOP_PATIENCE_S)
        guess = None if self._joined.cancel() else self._joined.result()
        return guess if guess and guess.is_good(guess.outcome.result()) else None

    def __enter__(self) -> Self:
        self._outer = enter_scope(CallScope.REAL_CALL)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        inside.set(self._outer)
        if isinstance(error, asyncio.CancelledError):
            self.cancel()
            return
        ended = now()
        if self.write:
            self.write.end()
        if self._guess and self._forwarding and self._forwarding.is_compared and error is None:
            # Now, since the application may change the value as soon as it has it.
            with suppress(Exception):
                self._guess.real_result = reply_of(self.value, is_compared=True).result
        if self._is_followed:
            self._background.post(partial(self._end, error, ended))

    def cancel(self) -> None:
        if self._joined:
            self._joined.cancel()
        if self._is_followed:
            self._background.post(self._cancel)
        if self.write:
            self.write.end_later()

    # On the loop

    def _start(self, conversation: Conversation, decision: Decision, at: float) -> None:
        waits = self._joined is not None and self._joined.set_running_or_notify_cancel()
        try:
            core = self._background.core_of(conversation)
            if core.policy is not self._background.policy:
                decision = core.policy.decide(self.call)
            key = conversation.identity.key, decision.key
            guess = self._background.guesses.get(key)
            if guess and not (waits and guess is self._guess):
                guess.rule_out(self._difference)
            obstacle = self._find_obstacle() if decision.eligible and not waits else None
            decision = replace(decision, near=(), obstacle=str(obstacle or ""))
            finish_now(core.calls.start(self, decision, at))
            self._core = core
        finally:
            if waits and self._joined:
                self._joined.set_result(self._guess if self._core and not self._forwarding else None)

    def _end(self, error: BaseException | None, at: float) -> None:
        self._ended = at
        try:
            self._reply = failure_of(error) if error else reply_of(self.value)
        except Exception as problem:
            # The value is the application's again, and another thread may be changing it.
            self._reply = failure_of(problem)
        self._report()

    def _report(self) -> None:
        """Tell the core of the call's end, once it has been forwarded too.

        Either can come first: the caller may see a guess fail, and finish its own run, before the core does.
        """
        if self._core and self._forwarding and self._reply:
            self._forwarding.end_write()
            self._core.calls.end(self, self._reply, self._ended)

    def _cancel(self) -> None:
        if self._core:
            self._core.calls.cancel(self)
        if self._forwarding:
            self._forwarding.end_write()

    def forward(self, forwarding: Forwarding) -> None:
        self._forwarding = forwarding
        if self._reply:
            self._background.post(self._report)

    def answer(self, reply: Reply) -> None:
        """The caller has its answer from the function or the guess itself."""
