"""Passing a conversation's events to all of its observers."""

from collections.abc import Callable, Sequence
from typing import Any

import anyio

from mcp_specproxy.calls import Call, JsonObject, Reply
from mcp_specproxy.context import Context
from mcp_specproxy.core.interfaces import Caller, Observer
from mcp_specproxy.engine.records import Record
from mcp_specproxy.engine.states import SpeculativeCall
from mcp_specproxy.errors import survive, surviving

_EVENTS = {name: method for name, method in vars(Observer).items() if not name.startswith("_")}


class Observers(Observer):
    """Several observers as one. A failure in any of them is counted as a fault, and goes no further."""

    def __init__(self) -> None:
        self.members: list[Observer] = []
        self._handlers: dict[str, list[tuple[str, Callable[..., Any]]]] = {event: [] for event in _EVENTS}

    def add(self, observers: Sequence[Observer]) -> None:
        self.members += observers
        for observer in observers:
            # Each event goes only to those that override it, since several events come with every call.
            for event, default in _EVENTS.items():
                if getattr(type(observer), event) is not default:
                    self._handlers[event].append((type(observer).__name__, getattr(observer, event)))

    def call_started(self, call_id: int, at: float, caller: Caller) -> JsonObject:
        return self._tell("call_started", call_id, at, caller)

    def answered(self, call_id: int, reply: Reply) -> None:
        self._tell("answered", call_id, reply)

    def retried(self, call_id: int, call: Call, started: float, ended: float) -> None:
        self._tell("retried", call_id, call, started, ended)

    def sending(self, speculation: SpeculativeCall) -> JsonObject:
        return self._tell("sending", speculation)

    def stage(self, speculation: SpeculativeCall, name: str, started: float, ended: float) -> None:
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
