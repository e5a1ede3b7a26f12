"""Holding a live reply while the results that go with it are found."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from functools import partial

import anyio

from mcp_specproxy.attach.attacher import Attacher
from mcp_specproxy.attach.choice import Hold
from mcp_specproxy.attach.wording import as_context, attachment, room_beside
from mcp_specproxy.calls import Reply
from mcp_specproxy.clock import now
from mcp_specproxy.core.core import Core
from mcp_specproxy.core.interfaces import Caller, Execution, ReplyHook
from mcp_specproxy.engine.states import SpeculativeCall
from mcp_specproxy.errors import survive
from mcp_specproxy.policy.decision import Decision

# A prediction takes some milliseconds, unless the process is starting or overloaded.
PREDICTION_S = 0.15
# Under a longer `attachments.wait` than the default, a slow prediction may take this share of it.
PREDICTION_SHARE = 0.075


@dataclass(slots=True)
class _Holding:
    hold: Hold
    caller: Caller | None
    accepts: Callable[[Execution], bool]
    is_cancelled: bool = False
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)


class AttachingHook(ReplyHook):
    """Holds one reply at a time for its attachments. Anything that the client does next lets it go."""

    def __init__(
        self, core: Core, predicted: Callable[[], Awaitable[object]], mark: str, *, to_replies: bool
    ) -> None:
        """`predicted` returns once the predictors have taken in all. The model has been told of `mark`.

        Without `to_replies`, as where a result is the application's own object, only `texts` gives any.
        """
        self._core = core
        self._attacher = Attacher(core.engine)
        self._predicted = predicted
        self._mark = mark
        self._to_replies = to_replies
        self._holding: _Holding | None = None

    async def texts(self, room: int, accepts: Callable[[Execution], bool] = lambda _: True) -> list[str]:
        """Wait for the results that are worth showing the model now, and return their texts.

        Call it right after a prompt or a read. `room` is in characters, and `accepts` may rule a result out.
        """
        holding = self._begin(room, None, accepts)
        return await self._gather(holding) if holding else []

    @property
    def is_busy(self) -> bool:
        return self._holding is not None

    def take(self, caller: Caller, decision: Decision, reply: Reply) -> Callable[[], None] | None:
        if not (self._to_replies and self._attacher.is_on and reply.result and reply.is_final):
            return None
        if len(self._core.engine.pool.real_calls) > 1 or not caller.may_match:
            return None
        room = room_beside(reply.result, decision, self._core.policy)
        return partial(self._answer, caller, reply, room) if room else None

    def interrupt(self) -> None:
        if self._holding:
            self._holding.scope.cancel()

    def cancel(self, caller: Caller) -> None:
        if self._holding and self._holding.caller is caller:
            self._holding.is_cancelled = True
            self.interrupt()

    def _answer(self, caller: Caller, reply: Reply, room: int) -> None:
        if holding := self._begin(room, caller, lambda _: True):
            self._core.driver.start_task("attaching", self._answer_with_attachments, holding, caller, reply)
        else:
            caller.answer(reply)

    async def _answer_with_attachments(self, holding: _Holding, caller: Caller, reply: Reply) -> None:
        try:
            reply = replace(reply, attached=await self._gather(holding))
        finally:
            caller.answer(reply)

    def _begin(
        self, room: int, caller: Caller | None, accepts: Callable[[Execution], bool]
    ) -> _Holding | None:
        identity = self._core.identity
        # Without a name, several agents may be using one HTTP session.
        may_be_shared = identity.origin is not None and not identity.is_named
        if self._holding or self._core.driver.is_stopped or may_be_shared:
            return None
        if hold := self._attacher.hold(now(), room):
            self._holding = _Holding(hold, caller, accepts)
        return self._holding

    async def _gather(self, holding: _Holding) -> list[str]:
        given: list[SpeculativeCall] = []
        is_sent = False
        try:
            with survive("attaching"):
                with holding.scope:
                    while await self._take_round(holding):
                        pass
                await self._drop_unfit(holding, list(holding.hold.taken))
                is_sent = not holding.is_cancelled
        finally:
            self._holding = None
            self._core.driver.report(
                lambda at: given.extend(self._attacher.release(at, holding.hold, is_sent=is_sent))
            )
        return [attachment(speculation, self._mark, now()) for speculation in given]

    async def _take_round(self, holding: _Holding) -> bool:
        """Wait for one round of guesses and their results. Returns whether any was taken."""
        core = self._core
        hold = holding.hold
        with anyio.move_on_after(time_for_predictors(hold, now())):
            await self._predicted()
        core.driver.report(self._attacher.plan, hold)
        if not hold.wanted:
            return False
        with anyio.move_on_after(hold.worth_until - now()):
            while not self._attacher.is_ready(hold):
                await core.driver.next_event()
        await self._drop_unfit(holding, self._attacher.wanted(hold))
        taken = self._attacher.take(now(), hold)
        for speculation in taken:
            for context in as_context(now(), next(core.connection.call_ids), speculation):
                core.tell(context)
        return bool(taken)

    async def _drop_unfit(self, holding: _Holding, speculations: list[SpeculativeCall]) -> None:
        """Drop the finished speculations that are stale, or that the holder does not accept."""
        core = self._core
        for speculation in speculations:
            launched = core.speculations.launched.get(speculation)
            if launched is None or speculation.ended is None:
                continue
            if holding.accepts(launched.execution):
                await core.speculations.drop_if_stale(speculation)
            else:
                core.driver.report(core.engine.drop, speculation, "unfit")
        await core.driver.synchronize()


def time_for_predictors(hold: Hold, at: float) -> float:
    """How long a held reply may wait, from the time `at`, for the next round of guesses."""
    allowed = max(PREDICTION_S, PREDICTION_SHARE * (hold.deadline - hold.began))
    return min(allowed, hold.deadline - at)
