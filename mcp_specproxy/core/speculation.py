"""A speculation's task: from its launch, through its executor, to its release."""

from collections.abc import Callable, Hashable

import anyio

from mcp_specproxy.barriers.reach import Reach
from mcp_specproxy.calls import JsonObject, Reply
from mcp_specproxy.clock import now
from mcp_specproxy.context import SpeculationEnded
from mcp_specproxy.core.connection import Connection
from mcp_specproxy.core.driver import Driver
from mcp_specproxy.core.interfaces import Execution, Observer, Refused
from mcp_specproxy.core.yielding import finish_now
from mcp_specproxy.engine.states import SpeculativeCall
from mcp_specproxy.errors import survive
from mcp_specproxy.identity import Identity

# A server may go on with a cancelled call, so its place in the budget is kept for this many usual durations.
CANCELLED_MAY_RUN = 1.5


class Launched:
    """What the core holds for one speculation."""

    def __init__(self, execution: Execution) -> None:
        self.execution = execution
        self.scope = anyio.CancelScope()
        self.released = anyio.Event()
        self.reply: Reply | None = None
        self.topics: tuple[Reach, Hashable] | None = None
        """Where `invalidates` is in use: what it depends on, and the stamp of that before it was sent."""


class Speculations:
    """Carries out the engine's commands about one conversation's speculations."""

    def __init__(
        self, connection: Connection, driver: Driver, observers: Observer, identity: Callable[[], Identity]
    ) -> None:
        self.launched: dict[SpeculativeCall, Launched] = {}
        self._connection = connection
        self._driver = driver
        self._engine = driver.engine
        self._observers = observers
        self._identity = identity

    def launch(self, speculation: SpeculativeCall) -> None:
        try:
            launched = Launched(self._create(speculation))
        except Refused as refusal:
            self._drop(speculation, refusal)
            return
        self.launched[speculation] = launched
        self._driver.start_task("speculation", self._run_until_released, speculation, launched)

    def release(self, speculation: SpeculativeCall) -> None:
        if launched := self.launched.pop(speculation, None):
            launched.scope.cancel()
            launched.released.set()

    async def promote(self, speculation: SpeculativeCall) -> Reply | None:
        """Make its effects real and return its reply; or, if that fails, drop it."""
        reply = None
        refusal = Refused("stale")
        began = now()
        with survive("promotion"):
            launched = self.launched[speculation]
            if await launched.execution.promote():
                reply = launched.reply
                speculation.detail = launched.execution.promoted
            refusal = launched.execution.refusal
        self._observers.stage(speculation, "promote", began, now())
        if reply is None:
            self._drop(speculation, refusal)
        return reply

    async def drop_if_stale(self, speculation: SpeculativeCall) -> None:
        """Drop an unclaimed speculation whose witness has changed, or whose topics have been written."""
        launched = self.launched.get(speculation)
        if launched is None:
            return
        if not await self._is_untouched(launched):
            if speculation.claim is None:
                self._drop(speculation, Refused("barrier"))
            return
        is_fresh = False
        with survive("a witness"):
            is_fresh = await launched.execution.fresh()
        if not is_fresh and speculation.claim is None:
            self._drop(speculation, launched.execution.refusal)

    async def verify(self, speculation: SpeculativeCall) -> None:
        """Drop a speculation if it is stale, and let the engine launch its guess again."""
        await self.drop_if_stale(speculation)
        if speculation not in self.launched:
            await self._driver.tick()

    def compare(self, speculation: SpeculativeCall, real: JsonObject) -> None:
        """Find out for probation whether a speculation agrees with its real call."""
        launched = self.launched.get(speculation)
        if launched and launched.execution.compares_at_once:
            finish_now(self._compare(speculation, real))
        else:
            self._driver.start_task("probation", self._compare, speculation, real)

    def _create(self, speculation: SpeculativeCall) -> Execution:
        for executor in self._connection.executors:
            if speculation.decision.mode in executor.modes:
                return executor.create(speculation.allowed, self._identity())
        raise Refused

    async def _run_until_released(self, speculation: SpeculativeCall, launched: Launched) -> None:
        try:
            with launched.scope:
                await self._execute(speculation, launched)
                await anyio.sleep_forever()
        except Exception as error:
            self._drop(speculation, error if isinstance(error, Refused) else Refused())
            self._driver.report(self._engine.tick)
            if not isinstance(error, Refused):
                raise
        finally:
            with anyio.CancelScope(shield=True):
                await launched.execution.close()

    async def _execute(self, speculation: SpeculativeCall, launched: Launched) -> None:
        engine = self._engine
        decision = speculation.decision
        execution = launched.execution
        longest_s = engine.pool.deadline_of(speculation) - speculation.launched
        await anyio.lowlevel.checkpoint_if_cancelled()
        async with self._connection.services.spending(
            engine.pool.policy, calls=1, money=decision.price, longest_s=longest_s
        ) as bill:
            bill.money = 0.0
            witnessed = await self._prepare(speculation, launched)
            await anyio.lowlevel.checkpoint_if_cancelled()

            bill.money = decision.price
            bill.running_for = CANCELLED_MAY_RUN * engine.record.timings.duration(decision.subject)
            self._driver.report(engine.sent, speculation, witnessed=witnessed)
            reply = await execution.call(self._identity().meta | self._observers.sending(speculation))
            bill.running_for = 0.0

            launched.reply = reply
            speculation.overhead = execution.overhead
            speculation.needs_comparison = execution.needs_comparison
            self._driver.report(engine.replied, speculation, reply)
            if reply.result and speculation in self.launched and not speculation.claim and decision.eligible:
                self._observers.saw(SpeculationEnded(now(), speculation.allowed.guess, reply.result))

    async def _prepare(self, speculation: SpeculativeCall, launched: Launched) -> bool:
        """Note what the result will depend on. Returns whether a witness covers all of it."""
        began = now()
        decision = speculation.decision
        witnessed = await launched.execution.prepare()
        if decision.topics is not None and decision.mode == "full" and not witnessed:
            reach = self._driver.lookout.reach(decision.topics)
            stamp = await self._driver.lookout.stamp(reach)
            if stamp is None:
                raise Refused("barrier")
            launched.topics = reach, stamp
        self._observers.stage(speculation, "prepare", began, now())
        return witnessed

    async def _is_untouched(self, launched: Launched) -> bool:
        """Whether no write that names its topics has begun since it was sent."""
        if launched.topics is None:
            return True
        reach, stamp = launched.topics
        return await self._driver.lookout.stamp(reach) == stamp

    async def _compare(self, speculation: SpeculativeCall, real: JsonObject) -> None:
        agrees = None
        with survive("probation"):
            if launched := self.launched.get(speculation):
                agrees = await launched.execution.agrees(real)
                speculation.detail = launched.execution.refusal.detail
                if not await self._is_untouched(launched):
                    agrees = None
        # Another proxy's write would explain a difference.
        await self._driver.synchronize()
        self._driver.report(self._engine.trust.compared, speculation, agrees)

    def _drop(self, speculation: SpeculativeCall, refusal: Refused) -> None:
        self._driver.report(self._engine.drop, speculation, refusal.loss, refusal.detail)
