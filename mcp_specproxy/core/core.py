"""A core: speculation for one conversation with one server.

It joins an engine, which decides, to the parts that act: `driver` for time and events, `calls` for real calls
and `speculations` for guesses. It knows calls and results, and nothing of messages or of any feature.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from mcp_specproxy.barriers.lookout import Lookout
from mcp_specproxy.calls import Call
from mcp_specproxy.context import CallEnded, CallStarted, ClientAction, Context, ToolsListed, UserPrompt
from mcp_specproxy.core.connection import Connection
from mcp_specproxy.core.driver import Driver
from mcp_specproxy.core.interfaces import Observer, ReplyHook
from mcp_specproxy.core.observers import Observers
from mcp_specproxy.core.real_call import RealCalls
from mcp_specproxy.core.speculation import Speculations
from mcp_specproxy.engine.engine import Engine
from mcp_specproxy.engine.records import CallRecord, Miss, Record, describe
from mcp_specproxy.engine.states import Command, Compare, Forward, Join, Launch, Release, Serve, Verify
from mcp_specproxy.errors import logger
from mcp_specproxy.identity import Identity
from mcp_specproxy.policy.differences import nearest_difference
from mcp_specproxy.policy.policy import Policy
from mcp_specproxy.policy.probation import Verdict
from mcp_specproxy.state import pause_file

# About what the pattern predictor keeps of a conversation's results, at most.
MAX_HISTORY_BYTES = 1_500_000
# Two hooks may report one prompt, each to its own proxy.
SAME_PROMPT_S = 0.5

Kind = TypeVar("Kind", bound=Observer)


class Core:
    """One conversation with one server. `Conversations` makes, starts and closes it."""

    def __init__(
        self,
        connection: Connection,
        identity: Identity,
        share: Callable[[Context], None],
        why_not_guessed: Callable[[Call], tuple[Miss, str] | None],
    ) -> None:
        """`share` tells the conversation's cores at other servers what happens here."""
        self.connection = connection
        self.identity = identity
        self.has_hooks = False
        """Whether the client's hooks report every tool that the agent uses."""
        self._share = share
        self._why_not_guessed = why_not_guessed
        self._last_prompt: UserPrompt | None = None
        self._own_observers = Observers()
        self._observers = Observers()
        """Its own observers, and the connection's executors."""

        services = connection.services
        policy = connection.policy.for_conversation(None)
        self.engine = Engine(policy, shadow=services.shadow, record=connection.record)
        lookout = Lookout(connection.writes, lambda: self.policy, lambda: self.identity)
        self.driver = Driver(
            self.engine, lookout, pause_file(services.state), connection.start_task, self._carry_out
        )
        self.speculations = Speculations(connection, self.driver, self._observers, lambda: self.identity)
        self.calls = RealCalls(connection, self.driver, self.speculations, self._observers, self.tell)

    def start(self, observers: Sequence[Observer]) -> None:
        self._own_observers.add(observers)
        self._observers.add([*observers, *self.connection.executors])
        self.calls.hook = self.find(ReplyHook) or self.calls.hook
        self.connection.drivers.append(self.driver)
        self.driver.start_task("observers", self._own_observers.run)
        self.driver.start_task("speculation", self.driver.keep_time)
        if self.policy.tools:
            self._observers.saw(ToolsListed(self.policy.tools, self.policy.eligible))
        if self.connection.is_stopped:
            self.stop()

    @property
    def policy(self) -> Policy:
        return self.engine.pool.policy

    @property
    def size(self) -> int:
        """About how many bytes of results its predictors and speculations hold."""
        held = sum(speculation.size for speculation in self.speculations.launched)
        return held + min(self.calls.result_bytes, MAX_HISTORY_BYTES)

    def find(self, kind: type[Kind]) -> Kind | None:
        """The observer of this kind that the adapter has given the conversation, if any."""
        return next((member for member in self._own_observers.members if isinstance(member, kind)), None)

    def identify(self, identity: Identity) -> None:
        """Take the conversation's latest name and `_meta`. A guess that carries another `_meta` is lost."""
        if not identity.asks_like(self.identity):
            self.driver.report(self.engine.discard_all, "barrier")
        self.identity = identity

    def policy_changed(self) -> None:
        """Adopt the connection's new policy, which discards every speculation."""
        self.driver.report(self.engine.set_policy, self.connection.policy.for_conversation(self.policy))
        self._observers.saw(ToolsListed(self.policy.tools, self.policy.eligible))

    # Context

    def observe(self, context: Context, *, shared: bool = True) -> None:
        """Take a report of a prompt, or of something that the client did. If `shared`, pass it on."""
        self.hear(context)
        if isinstance(context, UserPrompt | ClientAction):
            if watch := self.connection.writes.watch:
                watch.reported(context)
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
            self.driver.report(self.engine.prompted)
        elif isinstance(context, CallStarted | CallEnded | ClientAction):
            self.driver.report(self.engine.saw, context)
        self._observers.saw(context)

    def tell(self, context: CallStarted | CallEnded) -> None:
        """Show one of this conversation's calls to its observers, here and at its other servers."""
        self._observers.saw(context)
        self._share(context)

    def set_sight(self, sees_agent: bool) -> None:
        """Say whether all of the agent's actions are seen from now on. If not, a long pause may hide one."""
        self.engine.pool.freshness.set_sight(sees_agent)

    def on_write_to_other_server(self) -> None:
        """Discard speculations after this conversation has written through another server.

        Only an unnamed conversation needs this. Any other learns of the write from the shared counters.
        """
        if self.driver.lookout.is_on_its_own:
            self.driver.report(self.engine.barrier)

    # The end

    def stop(self) -> None:
        """The client has left: launch nothing more. Calls in flight are still answered."""
        self.calls.hook.interrupt()
        self.driver.stop()

    def close(self) -> None:
        """End the conversation's calls and tasks. `aclose` follows."""
        self.connection.drivers.remove(self.driver)
        self.stop()
        self.calls.close_all()
        self.driver.close()

    async def aclose(self) -> None:
        """Let the predictors and observers finish."""
        await self._own_observers.aclose()

    # The engine's commands

    def _carry_out(self, command: Command) -> None:
        match command:
            case Forward(call_id):
                self.calls.forward(call_id)
            case Join(call_id, speculation):
                self.calls.join(call_id, speculation)
            case Serve(call_id, found):
                self.calls.serve(call_id, found)
            case Launch(speculation):
                self.speculations.launch(speculation)
            case Release(speculation):
                self.speculations.release(speculation)
            case Compare(speculation, real):
                self.speculations.compare(speculation, real)
            case Verify(speculation):
                self.driver.start_task("speculation", self.speculations.verify, speculation)
            case _:
                self._record(command)

    def _record(self, record: Record) -> None:
        if isinstance(record, Verdict):
            self.connection.keep_verdict(record)
        elif isinstance(record, CallRecord) and record.miss == "not_guessed":
            record = self._explained(record)
        if logger.isEnabledFor(logging.DEBUG):
            logger.debug("%s", describe(record))
        self._observers.record(record)

    def _explained(self, record: CallRecord) -> CallRecord:
        """Tell a call that could not have been launched from one that nobody thought of, or not quite."""
        if guard := self.policy.guard(record.call):
            return replace(record, miss="guarded", detail=guard)
        if found := self._why_not_guessed(record.call):
            miss, detail = found
            return replace(record, miss=miss, detail=detail)
        return replace(record, detail=nearest_difference(self.policy, record.call, record.other_guesses))
