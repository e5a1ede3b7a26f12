"""The core: the one object that owns a conversation's engine and predictors, and carries out its commands.

An adapter, such as the MCP relay or `exec`, tells it that a call starts or ends, that context has arrived, or
that a write has happened. It knows calls and results, and nothing of messages or connections. Every event
reaches the engine through `Core._report`, which also carries out the commands that follow from it.
"""

import logging
import math
import secrets
from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Concatenate, ParamSpec, assert_never

import anyio

from mcp_specproxy.attach.choice import Hold
from mcp_specproxy.attach.holding import Holding, Steps
from mcp_specproxy.attach.wording import attachment, room_beside, shown_text
from mcp_specproxy.barriers.reach import Reach
from mcp_specproxy.barriers.writes import Write
from mcp_specproxy.calls import STREAM, Call, Guess, JsonObject, Reply
from mcp_specproxy.context import (
    CallEnded,
    CallStarted,
    ClientAction,
    Context,
    SpeculationEnded,
    ToolsListed,
    UserPrompt,
)
from mcp_specproxy.core.caller import Caller, Forwarding
from mcp_specproxy.core.executors import Execution, Executor, Host
from mcp_specproxy.core.observers import Observer, Observers
from mcp_specproxy.core.services import Refused, finish_now, now
from mcp_specproxy.core.session import Session
from mcp_specproxy.engine.engine import Engine
from mcp_specproxy.engine.forecast import HeldResult, forecast, held_results
from mcp_specproxy.engine.rate_limits import retry_delay, wait_asked
from mcp_specproxy.engine.records import (
    AttachmentRecord,
    CallRecord,
    Loss,
    Miss,
    PredictionRecord,
    SpeculationRecord,
    describe,
)
from mcp_specproxy.engine.states import Command, Compare, Forward, Join, Launch, Release, Serve, Speculation
from mcp_specproxy.errors import logger, survive
from mcp_specproxy.identity import Identity
from mcp_specproxy.policy.decision import AllowedGuess, Decision
from mcp_specproxy.policy.parts import first_items
from mcp_specproxy.policy.policy import Policy
from mcp_specproxy.policy.probation import Verdict
from mcp_specproxy.predict.loop import OpenPredictors, PredictionLoop, Proposal
from mcp_specproxy.state import pause_file

# About what the pattern predictor keeps of a conversation's results, at most.
MAX_HISTORY_BYTES = 1_500_000
# While another proxy writes, the end of its write is looked for at these intervals, doubling.
FIRST_POLL_S = 0.02
SLOWEST_POLL_S = 1.0
# A read that a rate limit refuses may have lost its turn to a guess made this recently, and is sent again.
QUOTA_WINDOW_S = 60.0
# Once for each sandboxed command, its reply waits for probation to list the paths that it changed.
SANDBOX_CHECK_S = 3.0
# A server may go on with a cancelled call, so its place in the budget is kept for this many usual durations.
CANCELLED_MAY_RUN = 1.5
# While speculations run, the timer fires this often. A much longer silence means that we were suspended.
HEARTBEAT_S = 0.25
SUSPENDED_AFTER_S = 1.0
# Two hooks may report one prompt, each to its own proxy.
SAME_PROMPT_S = 0.5

Arguments = ParamSpec("Arguments")
_UNREAD = object()


@dataclass(slots=True)
class _OpenCall:
    id: int
    caller: Caller
    decision: Decision
    forwarding: Forwarding
    forwarded: bool = False
    promoting: bool = False
    cancelled: bool = False
    ended: float | None = None


class _Running:
    """A speculation from its launch to its release."""

    def __init__(self, execution: Execution) -> None:
        self.execution = execution
        self.scope = anyio.CancelScope()
        self.released = anyio.Event()
        self.reply: Reply | None = None
        self.topics: tuple[Reach, Hashable] | None = None
        """Where `invalidates` is in use: what it depends on, and the stamp of that before it was sent."""


async def _nothing() -> None:
    pass


@dataclass(frozen=True, slots=True)
class Setup:
    """What an adapter puts into its session and its cores."""

    executors: Callable[[Host], Sequence[Executor]]
    observers: "Callable[[Core], Sequence[Observer]]"
    predictors: OpenPredictors
    flush: Callable[[], Awaitable[None]] = _nothing
    """Waits for the records of all conversations to be written, as the session ends."""
    asks_model: bool = True
    repeats_calls: bool = True
    """Whether a read that a rate limit has refused can be sent again."""
    cuts_replies: bool = True
    """Whether a caller can be given a part of a reply."""
    attaches_to_replies: bool = True
    """False where a result is the application's own object, to which nothing can be added."""
    compares_at_once: bool = False
    """Whether probation has nothing to wait for. A conversation may then end as soon as its last call has."""
    is_single: bool = False
    """Whether there is one conversation, which lasts, whatever names other servers' calls bear."""
    lasting_meta: set[str] = field(default_factory=set)
    """The `_meta` keys whose values have repeated. They are shared with later sessions."""
    adapt: Callable[[Identity], Identity] = lambda identity: identity
    """Makes the identity of a conversation that has not called this server fit for calls to it."""
    processors: Callable[[], int] | None = None
    """Says how many sandboxed runs the machine has room for."""
    why_not_guessed: Callable[[Call], tuple[Miss, str] | None] = lambda call: None
    """What the adapter knows of why nobody guessed a call."""


class Core:
    """Speculation for one conversation with one server. `Conversations` makes and ends it."""

    def __init__(
        self, session: Session, setup: Setup, identity: Identity, share: Callable[[Context], None]
    ) -> None:
        """`share` tells the conversation's cores at other servers what happens here."""
        self.identity = identity
        self.calls_waiting = 0
        """The adapter's count of the calls that it has yet to start. They keep the conversation open."""
        self.has_hooks = False
        """Whether the client's hooks report every tool that the agent uses."""
        self._session = session
        self._services = session.services
        self._setup = setup
        self._share = share
        policy = session.policy.for_conversation(None)
        shadow = session.services.shadow
        self._engine = Engine(policy, shadow=shadow, record=session.record)
        self._calls: dict[int, _OpenCall] = {}
        self._call_of: dict[Caller, _OpenCall] = {}
        self._running: dict[Speculation, _Running] = {}
        self._scopes: set[anyio.CancelScope] = set()
        self._holding: Holding | None = None
        self._last_prompt: UserPrompt | None = None
        self._expected: Sequence[AllowedGuess] = ()
        self._last_event = now()
        self._result_bytes = 0
        self._stopped = self._closed = False
        self._pause_file = pause_file(self._services.state)
        self._own_name = secrets.token_hex(8)
        self._stamp: Hashable | None = _UNREAD
        self._stamp_of_all: Hashable | None = None
        self._poll = FIRST_POLL_S
        self._timer = anyio.CancelScope()

        own = [*setup.observers(self), *self._prediction_loops()]
        self._own_observers, self._observers = Observers(own), Observers([*own, *session.executors])
        session.cores.add(self)
        self.start_task("observers", self._own_observers.run)
        self.start_task("speculation", self._keep_time)
        if policy.tools:
            self._observers.saw(ToolsListed(policy.tools, policy.eligible))
        if session.is_stopped:
            self.stop()

    @property
    def policy(self) -> Policy:
        return self._engine.policy

    @property
    def is_busy(self) -> bool:
        return bool(self._calls or self.calls_waiting or self._holding)

    @property
    def size(self) -> int:
        """About how many bytes of results its predictors and speculations hold."""
        return min(self._result_bytes, MAX_HISTORY_BYTES) + sum(one.size for one in self._running)

    def identify(self, identity: Identity) -> None:
        """The conversation's latest name and `_meta`. A guess that carries another `_meta` is lost."""
        if not identity.asks_like(self.identity):
            self.discard_speculations()
        self.identity = identity

    def start_task(self, part: str, work: Callable[..., Awaitable[object]], *arguments: Any) -> None:
        """Run a task that ends with the conversation at the latest. A failure in it is a fault of `part`."""
        if not self._closed:
            self._scopes.add(scope := anyio.CancelScope())
            self._session.start_task(part, self._run_in, scope, work, arguments)

    async def _run_in(
        self, scope: anyio.CancelScope, work: Callable[..., Awaitable[object]], arguments: Sequence[Any]
    ) -> None:
        try:
            with scope:
                await work(*arguments)
        finally:
            self._scopes.remove(scope)

    # Calls

    @property
    def may_wait(self) -> bool:
        """Whether `start_call` could take a while now, to check a match or to publish a write."""
        return bool(self._engine.speculations) or self._services.domains.may_wait

    async def start_call(self, caller: Caller, decision: Decision, at: float | None = None) -> None:
        """A real call has come. When this returns it has been forwarded, or has joined a speculation.

        `decision` is what `policy` says of the call. If this raises, the core has done neither. `at` is when
        it came, for an adapter that reports calls afterwards.
        """
        if self._holding:
            self._holding.let_go()
        match = await self._fresh_match(caller.call, decision) if caller.may_match else None
        write = await self._begin_write(decision) if decision.writes else None
        if not write and (not match or decision.topics is not None):
            await self._before_reading(decision)
        call_id = next(self._session.call_ids)
        at = at or now()
        self._expected = ()
        forwarding = Forwarding(self._observers.call_started(call_id, at, caller), write)
        self._calls[call_id] = self._call_of[caller] = _OpenCall(call_id, caller, decision, forwarding)
        try:
            match = match if caller.may_match else None
            self._report(lambda _: self._engine.real_call(at, call_id, caller.call, decision, match))
        except Exception:
            del self._calls[call_id], self._call_of[caller]
            forwarding.end_write()
            raise
        self._tell(CallStarted(at, call_id, caller.call, decision.writes))

    def end_call(self, caller: Caller, reply: Reply, at: float | None = None) -> None:
        """A forwarded call has its reply. The core passes it to `caller.answer`, or first tries again."""
        opened = self._call_of.get(caller)
        if opened is None:
            return
        opened.ended = at
        wait = wait_asked(reply, caller.call, opened.decision)
        if wait is not None:
            self._report(self._engine.rate_limited, wait.seconds)
            may_repeat = self._setup.repeats_calls and not opened.decision.writes
            if may_repeat and now() - self._session.last_guess_sent < QUOTA_WINDOW_S:
                self.start_task("a retry", self._retry, opened, reply)
                return
        self._answer(opened, reply)

    def cancel_call(self, caller: Caller) -> None:
        """The client no longer wants the answer. Nothing happens if the call has ended."""
        if self._holding and self._holding.caller is caller:
            self._holding.is_cancelled = True
            self._holding.let_go()
        if opened := self._call_of.get(caller):
            opened.cancelled = True
            if not opened.promoting:
                self._end(opened, None)

    # Context

    def observe(self, context: Context, *, shared: bool = True) -> None:
        """A prompt, or something that the client did elsewhere. If `shared`, its other servers hear of it."""
        self.hear(context)
        if isinstance(context, UserPrompt | ClientAction):
            if self._session.watch:
                self._session.watch.reported(context)
            if context.sees_agent:
                self.has_hooks = True
                self.set_sight(True)
        if shared:
            self._share(context)

    def hear(self, context: Context) -> None:
        """Take in context that this proxy has found out by itself, and that proves nothing about hooks."""
        if isinstance(context, UserPrompt):
            last = self._last_prompt
            self._last_prompt = context
            if last and last.text == context.text and abs(context.at - last.at) < SAME_PROMPT_S:
                return
            self._report(self._engine.prompted)
        elif isinstance(context, CallStarted | CallEnded | ClientAction):
            self._report(self._engine.saw, context)
        self._observers.saw(context)

    def set_sight(self, sees_agent: bool) -> None:
        """Say whether all of the agent's actions are seen from now on. If not, a long pause may hide one."""
        self._engine.freshness.set_sight(sees_agent)

    def expect(self, call: Call) -> None:
        """The model has written this call, and will make it when it has written the rest of its turn."""
        if allowed := self.policy.candidates([Guess(call, 1.0, STREAM)]):
            self._expected, policy = [*self._expected, *allowed], self.policy
            self.start_task(
                "speculation",
                self._propose,
                Proposal(policy, {STREAM: self._expected}),
                partial(self._still_expects, self._expected),
            )

    def _still_expects(self, expected: Sequence[AllowedGuess]) -> bool:
        return self._expected is expected

    def policy_changed(self) -> None:
        """The session has a new policy, so every speculation is discarded."""
        self._report(self._engine.set_policy, self._session.policy.for_conversation(self.policy))
        self._observers.saw(ToolsListed(self.policy.tools, self.policy.eligible))

    @property
    def explains_questions(self) -> bool:
        return self._engine.explains_questions

    def input_requested(self, *, is_explained: bool) -> bool:
        """The server asks the client for input. Returns whether a speculation may be the cause."""
        suspected = bool(self._engine.at_the_server())
        self._report(self._engine.input_requested, is_explained=is_explained)
        return suspected

    def make_way(self) -> None:
        if self._running:
            self._report(self._engine.make_way)

    def distrust(self, decision: Decision, why: str) -> None:
        self._report(self._engine.distrust, decision, why)

    # Barriers

    def will_write(self, write: Decision | None) -> None:
        if self._calls or self._engine.speculations:
            self._report(self._engine.will_write, write)
            self._timer.cancel()

    def write_ended(self) -> None:
        """The end of a write has been published, so what it discarded may be guessed again."""
        if self._engine.suspended or self._engine.speculations:
            self._timer.cancel()

    def wrote_elsewhere(self) -> None:
        """The conversation writes through another server. Without a name, the counters cannot show that."""
        if self._reach().conversation == self._own_name:
            self.barrier()

    def barrier(self) -> None:
        """Something may have changed."""
        self._report(self._engine.barrier)

    def discard_speculations(self, why: Loss = "barrier") -> None:
        """Something has changed that no witness covers, such as the client's roots."""
        self._report(self._engine.discard_all, why)

    def _reach(self, topics: frozenset[str] | None = None) -> Reach:
        if self.policy.settings.barrier_scope == "domain":
            return Reach(None, topics)
        return Reach(self.identity.name if self.identity.is_named else self._own_name, topics)

    async def _stamp_of(self, reach: Reach) -> Hashable | None:
        with survive("barriers"):
            return await self._services.domains.stamp(self.policy.settings.domain, reach)
        return None

    async def _begin_write(self, decision: Decision) -> Write:
        reach = self._reach(decision.topics)
        write = await self._session.writes.begin(self.policy.settings.domain, reach, self.write_ended)
        for sibling in list(self._session.cores) if reach.conversation is None else ():
            if sibling is not self:
                sibling.will_write(decision)
        return write

    async def _before_reading(self, decision: Decision) -> None:
        """Two answers to one key count against a tool only if no proxy wrote between them."""
        if decision.topics is not None and decision.checks:
            before, self._stamp_of_all = self._stamp_of_all, await self._stamp_of(self._reach())
            if before is None or before != self._stamp_of_all:
                self._engine.probation.forget_answers()
        if self._engine.probation.has_answer(decision):
            await self._synchronize()

    # Attachments

    async def attachments(
        self, room: int, accepts: Callable[[Execution], bool] = lambda _: True
    ) -> list[str]:
        """Wait for the results that are worth showing the model now, and return their texts.

        Call it right after a prompt or a read. `room` is in characters, and `accepts` is one more check.
        """
        holding = self._begin_hold(room, None)
        return await self._gather(holding, accepts) if holding else []

    def _begin_hold(self, room: int, caller: Caller | None) -> Holding | None:
        # Without a name, several agents may be using one HTTP session.
        may_be_shared = self.identity.origin is not None and not self.identity.is_named
        room = min(room, self.policy.settings.attachments.size)
        if self._holding or self._stopped or may_be_shared or not (hold := self._engine.hold(now(), room)):
            return None
        self._holding = Holding(hold, caller)
        return self._holding

    async def _gather(self, holding: Holding, accepts: Callable[[Execution], bool]) -> list[str]:
        engine = self._engine
        given = list[Speculation]()

        async def check(speculations: list[Speculation]) -> None:
            for speculation in speculations:
                running = self._running.get(speculation)
                if running and speculation.ended is not None:
                    if accepts(running.execution):
                        await self._drop_if_stale(speculation)
                    else:
                        self._report(engine.drop, speculation, "unfit")
            await self._synchronize()

        async def take(hold: Hold) -> list[Speculation]:
            await check(engine.wanted(hold))
            for speculation in (taken := engine.take(now(), hold)):
                number = next(self._session.call_ids)
                call = speculation.allowed.guess.call
                self._tell(CallStarted(now(), number, call, False, is_attached=True))
                self._tell(CallEnded(now(), number, call, speculation.result))
            return taken

        def plan(hold: Hold) -> None:
            self._report(engine.plan, hold)

        def is_ready(hold: Hold) -> bool:
            return all(speculation.ended is not None for speculation in engine.wanted(hold))

        is_checked = False
        try:
            with survive("attaching"):
                await holding.gather(Steps(self._loop.caught_up, plan, is_ready, take))
                await check(holding.hold.taken)
                is_checked = not holding.is_cancelled
        finally:
            self._holding = None
            self._report(lambda at: given.extend(engine.release(at, holding.hold, is_sent=is_checked)))
        return [attachment(one.allowed.guess.call, shown_text(one.result or {})) for one in given]

    async def _answer_with_attachments(
        self, holding: Holding, caller: Caller, reply: Reply, similar: Call | None
    ) -> None:
        try:
            reply = replace(reply, attached=await self._gather(holding, lambda _: True))
        finally:
            caller.answer(reply, similar)

    def _room_beside(self, opened: _OpenCall, reply: Reply) -> int:
        """How many characters may be attached to this reply."""
        settings = self.policy.settings
        if not (settings.attaches and self._setup.attaches_to_replies and reply.result and reply.is_final):
            return 0
        is_last = len(self._calls) == 1 and opened.caller.may_match
        return room_beside(reply.result, opened.decision, self.policy) if is_last else 0

    # Hints for an inference engine

    def forecast(self) -> JsonObject:
        """The calls in flight and the likely next ones, with their expected times."""
        request_ids = {opened.id: opened.caller.id for opened in self._calls.values()}
        return forecast(self._engine, now(), request_ids)

    async def held_results(self) -> list[HeldResult]:
        """The results that could be served now with no further check."""
        await self._synchronize()
        for speculation in [one for one, running in self._running.items() if running.topics]:
            await self._drop_if_stale(speculation)
        return held_results(self._engine, now())

    # The end

    def stop(self) -> None:
        """The client has left: launch nothing more. Calls in flight are still answered."""
        self._stopped = True
        if self._holding:
            self._holding.let_go()
        self._report(self._engine.suspend, "closed")

    def close(self) -> None:
        """End the conversation's calls and tasks. `aclose` follows."""
        self._session.cores.discard(self)
        self.stop()
        for opened in list(self._calls.values()):
            self._end(opened, None)
        self._closed = True
        for scope in self._scopes:
            scope.cancel()

    async def aclose(self) -> None:
        """Let the predictors and observers finish."""
        await self._own_observers.aclose()

    # The engine's events and commands

    def _report(
        self,
        event: Callable[Concatenate[float, Arguments], None],
        *arguments: Arguments.args,
        **options: Arguments.kwargs,
    ) -> None:
        """Give the engine an event and the time, carry out its commands, and set the timer."""
        at = now()
        silence = at - self._last_event
        self._last_event = at
        if silence > SUSPENDED_AFTER_S:
            self._engine.woke(at, silence)
        event(at, *arguments, **options)
        for command in self._engine.commands():
            with survive("speculation"):
                self._carry_out(command)
        if self._holding:
            self._holding.notify()
        deadline = self._engine.deadline()
        wait = math.inf if deadline is None else deadline - now()
        if self._engine.suspended and not self._stopped:
            wait = min(wait, self._poll)
        if any(speculation.ended is None for speculation in self._running):
            wait = min(wait, HEARTBEAT_S)
        if wait < math.inf and (due := anyio.current_time() + wait) < self._timer.deadline:
            self._timer.deadline = due

    def _carry_out(self, command: Command) -> None:
        match command:
            case Forward(call_id):
                self._forward(self._calls[call_id])
            case Join(call_id, speculation):
                self._running[speculation].execution.join(self._calls[call_id].caller.progress)
            case Serve(call_id, speculation):
                self._calls[call_id].promoting = True
                self.start_task("speculation", self._serve, self._calls[call_id], speculation)
            case Launch(speculation):
                self._launch(speculation)
            case Release(speculation):
                if running := self._running.pop(speculation, None):
                    running.scope.cancel()
                    running.released.set()
            case Compare(speculation, real) if self._setup.compares_at_once:
                finish_now(self._compare(speculation, real))
            case Compare(speculation, real):
                self.start_task("probation", self._compare, speculation, real)
            case CallRecord() | SpeculationRecord() | PredictionRecord() | AttachmentRecord() | Verdict():
                if isinstance(command, Verdict):
                    self._session.keep_verdict(command)
                elif isinstance(command, CallRecord) and command.miss == "not_guessed":
                    command = self._explained(command)
                if logger.isEnabledFor(logging.DEBUG):
                    logger.debug("%s", describe(command))
                self._observers.record(command)
            case _:
                assert_never(command)

    def _explained(self, record: CallRecord) -> CallRecord:
        """Tell a call that could not have been launched from one that nobody thought of."""
        if guard := self.policy.guard(record.call):
            return replace(record, miss="guarded", detail=guard)
        found = self._setup.why_not_guessed(record.call)
        return replace(record, miss=found[0], detail=found[1]) if found else record

    async def _keep_time(self) -> None:
        await self._synchronize()
        while True:
            with self._timer:
                await anyio.sleep_forever()
            self._timer = anyio.CancelScope()
            self._poll = min(SLOWEST_POLL_S, 2 * self._poll)
            await self._synchronize()
            self._report(self._engine.tick)

    async def _synchronize(self) -> None:
        """Tell the engine of every write in its domains so far, and of a pause. Comes before any match."""
        by_topic = self.policy.sources.invalidations is not None
        stamp = await self._stamp_of(self._reach(frozenset() if by_topic else None))
        stamp = self._with_client_stamp(stamp)
        changed = self._stamp not in (stamp, _UNREAD)
        self._stamp = stamp
        if self._stopped:
            return
        if self._pause_file.exists():
            self._report(self._engine.suspend, "paused")
        elif stamp is None:
            self._report(self._engine.suspend, "barrier")
        else:
            self._poll = FIRST_POLL_S
            self._report(self._engine.suspend, None)
            if changed:
                self._report(self._engine.barrier)
                for speculation in self._running:
                    if speculation.witnessed and speculation.sent is not None and speculation.claim is None:
                        self.start_task("speculation", self._guess_again_if_stale, speculation)

    def _with_client_stamp(self, stamp: Hashable | None) -> Hashable | None:
        if self._session.watch is None:
            return stamp
        of_client = None
        with survive("watching the client"):
            of_client = self._session.watch.stamp()
        return None if stamp is None or of_client is None else (stamp, of_client)

    # A real call, from its match to its answer

    async def _fresh_match(self, call: Call, decision: Decision) -> Speculation | None:
        engine = self._engine
        if not engine.speculations:
            return None
        await self._synchronize()
        match = engine.match(now(), decision)
        if match is None and self._setup.cuts_replies:
            match = engine.containing(now(), decision)
        if match is None and decision.fuzzy and (held := engine.servable(now(), decision)):
            with survive("fuzzy matching"):
                guesses = [speculation.allowed for speculation in held]
                nearest = await anyio.to_thread.run_sync(self.policy.nearest, call, guesses)
                match = next((speculation for speculation in held if speculation.allowed is nearest), None)
        if match and (running := self._running.get(match)) and not running.execution.is_ahead():
            self._report(engine.drop, match, "late")
        elif match:
            await self._drop_if_stale(match)
        return match

    def _forward(self, opened: _OpenCall) -> None:
        opened.promoting = False
        if opened.cancelled:
            self._end(opened, None)
            return
        opened.forwarding.is_compared = self._compared_with(opened) is not None
        opened.forwarded = True
        if len(self._session.cores) > 1 and self._session.is_serial:
            for sibling in list(self._session.cores):
                sibling.make_way()
        opened.caller.forward(opened.forwarding)

    def _compared_with(self, opened: _OpenCall) -> _Running | None:
        """The speculation that probation will compare with this call."""
        real = self._engine.real_calls[opened.id]
        return self._running.get(real.speculation) if real.speculation and real.is_compared else None

    async def _serve(self, opened: _OpenCall, speculation: Speculation) -> None:
        reply = None
        before = now()
        refusal = Refused("stale")
        with survive("promotion"):
            running = self._running[speculation]
            reply = running.reply if await running.execution.promote() else None
            refusal = running.execution.refusal
        self._observers.stage(speculation, "promote", before, now())
        if reply is None:
            self._report(self._engine.drop, speculation, refusal.loss, refusal.detail)
        elif (page := opened.decision.page) and speculation.has_more_than(opened.decision):
            if part := first_items(reply.result, page.size):
                self._answer(opened, replace(reply, result=part, is_cut=True))
            else:
                self._report(self._engine.drop, speculation, "failed")
        else:
            is_lossy = speculation.decision.key != opened.decision.key
            self._answer(opened, reply, speculation.allowed.guess.call if is_lossy else None)

    async def _retry(self, opened: _OpenCall, reply: Reply) -> None:
        """Send a read again that a rate limit has refused, since our guesses may have used up its turn."""
        real = self._engine.real_calls[opened.id]
        began = now()
        tries = 0
        while delay := retry_delay(wait_asked(reply, real.call, real.decision), tries, now() - began):
            self._report(self._engine.delayed, delay)
            await anyio.sleep(delay)
            if opened.cancelled or real.overtaken:
                break
            tries = tries + 1
            sent = now()
            reply = await opened.caller.repeat()
            self._observers.retried(opened.id, opened.caller.call, sent, now())
        if not opened.cancelled:
            self._answer(opened, reply)

    def _answer(self, opened: _OpenCall, reply: Reply, similar: Call | None = None) -> None:
        # A sandbox must look at the workspace before the client, once it has its reply, edits again.
        sandboxed = opened.decision.mode == "sandbox"
        compared = self._compared_with(opened) if sandboxed else None
        room = 0 if sandboxed or opened.cancelled else self._room_beside(opened, reply)
        if not sandboxed and not opened.cancelled and not room:
            opened.caller.answer(reply, similar)
        self._result_bytes += reply.size
        with survive("speculation"):
            self._observers.answered(opened.id, reply)
            self._end(opened, reply.result if reply.is_final else None)
        if compared:
            # Not earlier: until now the real call needed the processors.
            compared.execution.hurry()
            self.start_task("probation", self._answer_after, compared.released, opened.caller, reply)
        elif room and (holding := self._begin_hold(room, opened.caller)):
            self.start_task(
                "attaching", self._answer_with_attachments, holding, opened.caller, reply, similar
            )
        elif room or (sandboxed and not opened.cancelled):
            opened.caller.answer(reply, similar)

    async def _answer_after(self, compared: anyio.Event, caller: Caller, reply: Reply) -> None:
        try:
            with anyio.move_on_after(SANDBOX_CHECK_S):
                await compared.wait()
        finally:
            caller.answer(reply, None)

    def _end(self, opened: _OpenCall, result: JsonObject | None) -> None:
        del self._calls[opened.id], self._call_of[opened.caller]
        if not opened.forwarded:
            opened.forwarding.end_write()
        cancelled = result is None and (opened.cancelled or self._stopped)
        at = opened.ended or now()
        self._report(lambda _: self._engine.real_ended(at, opened.id, result, cancelled=cancelled))
        self._tell(CallEnded(at, opened.id, opened.caller.call, result))
        if result is not None:
            self.policy.observe(result, opened.decision.writes)

    # A speculation, from its launch to its release

    def _launch(self, speculation: Speculation) -> None:
        try:
            executors = self._session.executors
            executor = next((one for one in executors if speculation.decision.mode in one.modes), None)
            if executor is None:
                raise Refused
            running = self._running[speculation] = _Running(
                executor.create(speculation.allowed, self.identity)
            )
        except Refused as refused:
            self._report(self._engine.drop, speculation, refused.loss, refused.detail)
        else:
            self.start_task("speculation", self._hold, speculation, running)

    async def _hold(self, speculation: Speculation, running: _Running) -> None:
        try:
            with running.scope:
                await self._execute(speculation, running)
                await anyio.sleep_forever()
        except Exception as error:
            refusal = error if isinstance(error, Refused) else Refused()
            self._report(self._engine.drop, speculation, refusal.loss, refusal.detail)
            self._report(self._engine.tick)
            if not isinstance(error, Refused):
                raise
        finally:
            with anyio.CancelScope(shield=True):
                await running.execution.close()

    async def _execute(self, speculation: Speculation, running: _Running) -> None:
        engine = self._engine
        decision = speculation.decision
        longest = engine.deadline_of(speculation) - speculation.launched
        await anyio.lowlevel.checkpoint_if_cancelled()
        async with self._services.spending(
            self.policy, calls=1, money=decision.price, longest_s=longest
        ) as bill:
            bill.money = 0.0
            before = now()
            witnessed = await running.execution.prepare()
            if decision.topics is not None and decision.mode == "full" and not witnessed:
                reach = self._reach(decision.topics)
                stamp = await self._stamp_of(reach)
                if stamp is None:
                    raise Refused("barrier")
                running.topics = reach, stamp
            self._observers.stage(speculation, "prepare", before, now())
            await anyio.lowlevel.checkpoint_if_cancelled()

            bill.money = decision.price
            bill.running_for = CANCELLED_MAY_RUN * engine.scheduler.timings.duration(decision.subject)
            self._session.last_guess_sent = now()
            self._report(engine.sent, speculation, witnessed=witnessed)
            meta = self.identity.meta | self._observers.sending(speculation)
            reply = running.reply = await running.execution.call(meta)
            bill.running_for = 0.0
            speculation.overhead = running.execution.overhead
            speculation.needs_comparison = running.execution.needs_comparison

            self._report(engine.replied, speculation, reply)
            if reply.result and speculation in self._running and not speculation.claim and decision.eligible:
                self._observers.saw(SpeculationEnded(now(), speculation.allowed.guess, reply.result))

    async def _drop_if_stale(self, speculation: Speculation) -> None:
        running = self._running.get(speculation)
        if running is None:
            return
        if not await self._is_untouched(running):
            if speculation.claim is None:
                self._report(self._engine.drop, speculation, "barrier")
            return
        fresh = False
        with survive("a witness"):
            fresh = await running.execution.fresh()
        if not fresh and speculation.claim is None:
            refusal = running.execution.refusal
            self._report(self._engine.drop, speculation, refusal.loss, refusal.detail)

    async def _is_untouched(self, running: _Running) -> bool:
        """Whether no write that names its topics has begun since it was sent."""
        return running.topics is None or await self._stamp_of(running.topics[0]) == running.topics[1]

    async def _guess_again_if_stale(self, speculation: Speculation) -> None:
        await self._drop_if_stale(speculation)
        if speculation not in self._running:
            await self._synchronize()
            self._report(self._engine.tick)

    async def _compare(self, speculation: Speculation, real: JsonObject) -> None:
        agrees = None
        with survive("probation"):
            if running := self._running.get(speculation):
                agrees = await running.execution.agrees(real)
                speculation.detail = running.execution.refusal.detail
                agrees = agrees if await self._is_untouched(running) else None
        # Another proxy's write would explain a difference.
        await self._synchronize()
        self._report(self._engine.compared, speculation, agrees)

    # Prediction, and what is learned

    def _prediction_loops(self) -> list[Observer]:
        engine = self._engine
        self._loop = PredictionLoop(
            self._services,
            self._session.learning,
            self.identity.user,
            policy=lambda: engine.policy,
            could_pay=engine.could_pay,
            propose=self._propose,
        )
        loops: list[Observer] = [self._loop]
        if self._setup.asks_model and self._services.config.speculator:
            with survive("the model predictor"):
                from mcp_specproxy.predict.model.loop import ModelLoop

                loops.append(
                    ModelLoop(
                        self._services,
                        self._session.record.model_outcomes,
                        policy=lambda: engine.policy,
                        standing=self._loop.standing,
                        usual_wait=engine.usual_wait,
                        effort=self._effort,
                        propose=self._propose,
                        account=lambda record: self._report(engine.predicted, record),
                    )
                )
        return loops

    def _tell(self, context: CallStarted | CallEnded) -> None:
        self._observers.saw(context)
        self._share(context)

    async def _effort(self, predictor: str) -> float:
        await self._synchronize()
        return self._engine.effort(now(), predictor)

    async def _propose(self, proposal: Proposal, is_current: Callable[[], bool]) -> None:
        if proposal.records or any(proposal.guesses.values()) or self._engine.speculations:
            await self._synchronize()
        if is_current() and proposal.policy is self.policy:
            if self._setup.processors:
                self._engine.scheduler.processors = self._setup.processors()
            for record in proposal.records:
                self._report(self._engine.predicted, record)
            self._report(self._engine.propose, proposal.guesses)
