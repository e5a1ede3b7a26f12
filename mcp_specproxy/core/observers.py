"""Observers follow a conversation: statistics, spans, a recording, the predictors and the executors."""

from collections.abc import Sequence

import anyio

from mcp_specproxy.calls import Call, JsonObject, Reply
from mcp_specproxy.context import Context
from mcp_specproxy.core.caller import Caller
from mcp_specproxy.engine.records import Record
from mcp_specproxy.engine.states import Speculation
from mcp_specproxy.errors import survive, surviving


class Observer:
    """Hears what happens in a conversation. Override what you need, and be quick: it is on the event loop."""

    def call_started(self, call_id: int, at: float, caller: Caller) -> JsonObject:
        """A real call has come. Returns what to add to its metadata if it is forwarded."""
        return {}

    def answered(self, call_id: int, reply: Reply) -> None:
        """A real call has its reply. Its record follows."""

    def retried(self, call_id: int, call: Call, started: float, ended: float) -> None:
        """The proxy has sent a real call again, after a rate limit refused it."""

    def sending(self, speculation: Speculation) -> JsonObject:
        """A speculation is about to be sent. Returns what to add to its metadata."""
        return {}

    def stage(self, speculation: Speculation, name: str, started: float, ended: float) -> None:
        """A speculation has passed a step: "prepare" (for a sandbox, its fork) or "promote"."""

    def saw(self, context: Context) -> None:
        """Something that a predictor can use has happened: a tool list, a prompt, a call or a result."""

    def record(self, record: Record) -> None:
        """The engine's account of a finished call, speculation, prediction or check."""

    async def run(self) -> None:
        """Background work, which is cancelled when the conversation ends."""

    async def aclose(self) -> None:
        """Finish, after the last record. A client gives its servers half a second to stop."""


class Observers(Observer):
    """Several observers as one. A failure in any of them is counted as a fault, and goes no further."""

    def __init__(self, observers: Sequence[Observer]) -> None:
        # Each event goes only to those that override it, since several events come with every call.
        self._handlers = {
            event: [
                (type(observer).__name__, getattr(observer, event))
                for observer in observers
                if getattr(type(observer), event) is not default
            ]
            for event, default in vars(Observer).items()
            if not event.startswith("_")
        }

    def call_started(self, call_id: int, at: float, caller: Caller) -> JsonObject:
        return self._tell("call_started", call_id, at, caller)

    def answered(self, call_id: int, reply: Reply) -> None:
        self._tell("answered", call_id, reply)

    def retried(self, call_id: int, call: Call, started: float, ended: float) -> None:
        self._tell("retried", call_id, call, started, ended)

    def sending(self, speculation: Speculation) -> JsonObject:
        return self._tell("sending", speculation)

    def stage(self, speculation: Speculation, name: str, started: float, ended: float) -> None:
        self._tell("stage", speculation, name, started, ended)

    def saw(self, context: Context) -> None:
        self._tell("saw", context)

    def record(self, record: Record) -> None:
        self._tell("record", record)

    async def run(self) -> None:
        await self._together("run")

    async def aclose(self) -> None:
        await self._together("aclose")

    def _tell(self, event: str, *arguments: object) -> JsonObject:
        meta: JsonObject = {}
        for name, handler in self._handlers[event]:
            with survive(name):
                meta |= handler(*arguments) or {}
        return meta

    async def _together(self, event: str) -> None:
        async with anyio.create_task_group() as tasks:
            for name, handler in self._handlers[event]:
                tasks.start_soon(surviving, name, handler)
