"""A real call: from its arrival, through its match or the server, to its answer."""

from collections.abc import Callable
from dataclasses import dataclass

import anyio

from mcp_specproxy.barriers.writes import Write
from mcp_specproxy.calls import JsonObject, Reply
from mcp_specproxy.clock import now
from mcp_specproxy.context import CallEnded, CallStarted
from mcp_specproxy.core.connection import Connection
from mcp_specproxy.core.driver import Driver
from mcp_specproxy.core.interfaces import Caller, Forwarding, Observer, ReplyHook
from mcp_specproxy.core.speculation import Launched, Speculations
from mcp_specproxy.engine.matching import NearSearch
from mcp_specproxy.engine.states import Match, SpeculativeCall
from mcp_specproxy.errors import survive
from mcp_specproxy.policy.decision import Decision

# Once for each sandboxed command, its reply waits for probation to list the paths that it changed.
SANDBOX_COMPARISON_S = 3.0


@dataclass(slots=True)
class _OpenCall:
    id: int
    caller: Caller
    decision: Decision
    forwarding: Forwarding
    is_forwarded: bool = False
    is_promoting: bool = False
    is_cancelled: bool = False
    ended: float | None = None


class RealCalls:
    """One conversation's real calls. An adapter reports them with `start`, `end` and `cancel`."""

    def __init__(
        self,
        connection: Connection,
        driver: Driver,
        speculations: Speculations,
        observers: Observer,
        tell: Callable[[CallStarted | CallEnded], None],
    ) -> None:
        """`tell` shows a call to the predictors, here and at the conversation's other servers."""
        self.hook = ReplyHook()
        self.waiting = 0
        """The adapter's count of the calls that it has yet to start. They keep the conversation open."""
        self.result_bytes = 0
        self._connection = connection
        self._driver = driver
        self._engine = driver.engine
        self._speculations = speculations
        self._observers = observers
        self._tell = tell
        self._by_id: dict[int, _OpenCall] = {}
        self._by_caller: dict[Caller, _OpenCall] = {}

    @property
    def is_busy(self) -> bool:
        return bool(self._by_id or self.waiting or self.hook.is_busy)

    @property
    def may_wait(self) -> bool:
        """Whether `start` could take a while now, to look at a witness or to publish a write."""
        return bool(self._engine.pool.speculations) or self._connection.services.domains.may_wait

    def client_ids(self) -> dict[int, str | int]:
        """The client's own id for each call in flight."""
        return {call.id: call.caller.id for call in self._by_id.values()}

    # The adapter's events

    async def start(self, caller: Caller, decision: Decision, at: float | None = None) -> None:
        """A real call has come. When this returns it has been forwarded, or has joined a speculation.

        `decision` is what the policy says of the call. If this raises, the core has done neither. `at` is
        when it came, for an adapter that reports calls afterwards.
        """
        delayed_since = caller.delayed_since or at or now()
        self.hook.interrupt()
        match = await self._fresh_match(decision) if caller.may_match else None
        write = None
        if decision.writes:
            write = await self._begin_write(decision)
        elif not match or decision.topics is not None:
            await self._before_reading(decision)

        call_id = next(self._connection.call_ids)
        started = at or now()
        overhead_s = started - delayed_since
        forwarding = Forwarding(self._observers.call_started(call_id, started, caller), write)
        call = _OpenCall(call_id, caller, decision, forwarding)
        self._by_id[call_id] = call
        self._by_caller[caller] = call
        try:
            if not caller.may_match:
                match = None
            self._driver.report(
                lambda _: self._engine.real_call(started, call_id, caller.call, decision, match, overhead_s)
            )
        except Exception:
            del self._by_id[call_id], self._by_caller[caller]
            forwarding.end_write()
            raise
        self._tell(CallStarted(started, call_id, caller.call, decision.writes))

    def end(self, caller: Caller, reply: Reply, at: float | None = None) -> None:
        """A forwarded call has its reply. The core passes it to `caller.answer`, or first tries again."""
        call = self._by_caller.get(caller)
        if call is None:
            return
        call.ended = at
        if delay := self._engine.real_replied(now(), call.id, reply, can_repeat=caller.can_repeat):
            self._driver.start_task("a retry", self._retry, call, reply, delay)
        else:
            self._answer(call, reply)

    def cancel(self, caller: Caller) -> None:
        """The client no longer wants the answer. Nothing happens if the call has ended."""
        self.hook.cancel(caller)
        if call := self._by_caller.get(caller):
            call.is_cancelled = True
            if not call.is_promoting:
                self._close(call, None)

    def close_all(self) -> None:
        for call in list(self._by_id.values()):
            self._close(call, None)

    # The engine's commands

    def forward(self, call_id: int) -> None:
        call = self._by_id[call_id]
        call.is_promoting = False
        if call.is_cancelled:
            self._close(call, None)
            return
        call.forwarding.is_compared = self._compared_with(call) is not None
        call.is_forwarded = True
        self._connection.make_way()
        call.caller.forward(call.forwarding)

    def join(self, call_id: int, speculation: SpeculativeCall) -> None:
        self._speculations.launched[speculation].execution.join(self._by_id[call_id].caller.progress)

    def serve(self, call_id: int, match: Match) -> None:
        call = self._by_id[call_id]
        call.is_promoting = True
        self._driver.start_task("speculation", self._promote_and_answer, call, match)

    # Before the engine hears of a call

    async def _fresh_match(self, decision: Decision) -> Match | None:
        """The engine's match for a call. If it proves stale it is dropped, and the engine ignores it."""
        if not self._engine.pool.speculations:
            return None
        await self._driver.synchronize()
        found = self._engine.matcher.search(now(), decision)
        match = None
        if isinstance(found, NearSearch):
            with survive("fuzzy matching"):
                match = await anyio.to_thread.run_sync(found.run)
        else:
            match = found
        if match is None:
            return None
        launched = self._speculations.launched.get(match.speculation)
        if launched and not launched.execution.is_ahead():
            self._driver.report(self._engine.drop, match.speculation, "late")
        else:
            await self._speculations.drop_if_stale(match.speculation)
        return match

    async def _begin_write(self, decision: Decision) -> Write:
        """Publish a write, and tell the connection's other conversations if it reaches them."""
        lookout = self._driver.lookout
        reaches_others = lookout.reach().conversation is None
        write = await lookout.begin_write(decision.topics, self._driver.look_again)
        if reaches_others:
            for driver in list(self._connection.drivers):
                if driver is not self._driver:
                    driver.on_other_write(decision)
        return write

    async def _before_reading(self, decision: Decision) -> None:
        """Look for other proxies' writes: two answers to one key count against a tool only without one."""
        probation = self._engine.pool.probation
        has_topics = decision.topics is not None
        if has_topics and decision.comparisons and await self._driver.lookout.any_topic_was_written():
            probation.forget_answers()
        if probation.has_answer(decision):
            await self._driver.synchronize()

    # The answer

    async def _promote_and_answer(self, call: _OpenCall, match: Match) -> None:
        if reply := await self._speculations.promote(match.speculation):
            self._answer(call, match.answer(reply))

    async def _retry(self, call: _OpenCall, reply: Reply, delay: float | None) -> None:
        """Send a read that a rate limit has refused again, for as long as the engine says."""
        real = self._engine.pool.real_calls.get(call.id)
        while real and delay:
            await anyio.sleep(delay)
            if call.is_cancelled or real.overtaken:
                break
            sent = now()
            reply = await call.caller.repeat()
            self._observers.retried(call.id, call.caller.call, sent, now())
            if call.is_cancelled:
                break
            delay = self._engine.real_replied(now(), call.id, reply, can_repeat=True)
        if not call.is_cancelled:
            self._answer(call, reply)

    def _answer(self, call: _OpenCall, reply: Reply) -> None:
        if call.decision.mode == "sandbox":
            self._answer_sandboxed(call, reply)
        elif call.is_cancelled:
            self._record_end(call, reply)
        elif send_later := self.hook.take(call.caller, call.decision, reply):
            self._record_end(call, reply)
            send_later()
        else:
            call.caller.answer(reply)  # First, since the client is waiting.
            self._record_end(call, reply)

    def _answer_sandboxed(self, call: _OpenCall, reply: Reply) -> None:
        """Answer last: a sandbox must look at the workspace before the client edits it again."""
        compared = self._compared_with(call)
        self._record_end(call, reply)
        if compared:
            # Not earlier: until now the real call needed the processors.
            compared.execution.hurry()
            self._driver.start_task("probation", self._answer_after, compared.released, call.caller, reply)
        elif not call.is_cancelled:
            call.caller.answer(reply)

    async def _answer_after(self, comparison: anyio.Event, caller: Caller, reply: Reply) -> None:
        began = now()
        try:
            with anyio.move_on_after(SANDBOX_COMPARISON_S):
                await comparison.wait()
        finally:
            caller.answer(reply)
        self._driver.report(self._engine.delayed, now() - began)

    def _compared_with(self, call: _OpenCall) -> Launched | None:
        """The speculation that probation will compare with this call."""
        real = self._engine.pool.real_calls[call.id]
        if real.speculation is None or not real.is_compared:
            return None
        return self._speculations.launched.get(real.speculation)

    def _record_end(self, call: _OpenCall, reply: Reply) -> None:
        self.result_bytes += reply.size
        with survive("speculation"):
            self._observers.answered(call.id, reply)
            self._close(call, reply.result if reply.is_final else None)

    def _close(self, call: _OpenCall, result: JsonObject | None) -> None:
        del self._by_id[call.id], self._by_caller[call.caller]
        if not call.is_forwarded:
            call.forwarding.end_write()
        cancelled = result is None and (call.is_cancelled or self._driver.is_stopped)
        ended = call.ended or now()
        self._driver.report(lambda _: self._engine.real_ended(ended, call.id, result, cancelled=cancelled))
        self._tell(CallEnded(ended, call.id, call.caller.call, result))
        if result is not None:
            self._engine.pool.policy.observe(result, call.decision.writes)
