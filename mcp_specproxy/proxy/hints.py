"""Hints for an inference engine: results of speculations, pushed into its tool cache."""

import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import quote

import anyio

from mcp_specproxy.calls import JsonObject, as_object, result_text
from mcp_specproxy.clock import now
from mcp_specproxy.config.models import PushSettings
from mcp_specproxy.context import Context
from mcp_specproxy.core.core import Core
from mcp_specproxy.core.interfaces import Observer
from mcp_specproxy.engine.records import Record
from mcp_specproxy.errors import warn_once
from mcp_specproxy.predict.model.connection import ModelClient, RequestFailed, api_key
from mcp_specproxy.proxy.forecast import HeldResult, held_results
from mcp_specproxy.redaction import Redactor

# A push that takes longer has missed its window, and holds up the withdrawals behind it.
PUSH_TIMEOUT_S = 2.0
RESPONSE_FINISHED = 404

RESPONSE_ID_META = "specproxy/responseId"
# Nothing announces another proxy's write, so it is looked for this often while the engine holds a result.
BARRIER_POLL_S = 0.05
# Larger results would fill an engine's context, and take long to encode.
MAX_PUSHED_BYTES = 2**20

# It goes into a URL's path, where `.` and `..` would name another route.
_RESPONSE_ID = re.compile(r"(?!\.+$)[ -~]{1,256}")


@dataclass(frozen=True, slots=True)
class Output:
    """A tool's result as the inference engine's cache takes it."""

    name: str
    params: JsonObject
    text: str
    expires: float

    def entry(self, keep_alive: int) -> JsonObject:
        return {"name": self.name, "params": self.params, "output": self.text, "keep_alive": keep_alive}


class Pusher:
    """Pushes results to an inference engine's tool cache, and withdraws those that are no longer wanted."""

    def __init__(self, settings: PushSettings, clock: Callable[[], float]) -> None:
        self._settings = settings
        self._clock = clock
        self._connection = ModelClient(settings.base_url, clock)
        self._wanted: dict[tuple[str, int], Output] = {}
        self._pushed: dict[tuple[str, int], Output] = {}
        self._changed = anyio.Event()

    def want(self, response_id: str, outputs: Mapping[int, Output]) -> None:
        """Set all that the engine should hold now, by speculation id."""
        self._wanted = {(response_id, number): output for number, output in outputs.items()}
        if self._wanted.keys() != self._pushed.keys():
            self._changed.set()

    async def run(self) -> None:
        while True:
            await self._changed.wait()
            self._changed = anyio.Event()
            await self._withdraw()
            await self._push()

    async def aclose(self) -> None:
        """Withdraw everything: once the session has ended, no write is noticed any more."""
        self._wanted = {}
        try:
            await self._withdraw()
        finally:
            await self._connection.aclose()

    async def _withdraw(self) -> None:
        """The contract has no removal, so an entry is replaced by one that expires at once."""
        batches: dict[str, list[JsonObject]] = {}
        unwanted = {key: output for key, output in self._pushed.items() if key not in self._wanted}
        for key, output in unwanted.items():
            if output.expires > self._clock():
                batches.setdefault(key[0], []).append(output.entry(keep_alive=0))
        for response_id, entries in batches.items():
            await self._send(response_id, entries)
        # Only now, so that a withdrawal which the session's end cuts off is sent again by `aclose`.
        for key in unwanted:
            del self._pushed[key]

    async def _push(self) -> None:
        # Opening takes time, in which what is wanted can change. A failure is reported when sending.
        with suppress(RequestFailed):
            await self._connection.open()
        if self._connection.paused:
            return
        new = {key: output for key, output in self._wanted.items() if key not in self._pushed}
        # A push whose reply is lost may have arrived, and is withdrawn like any other.
        self._pushed |= new
        lives = [(output, math.floor(output.expires - self._clock())) for output in new.values()]
        if entries := [output.entry(seconds) for output, seconds in lives if seconds > 0]:
            await self._send(next(iter(new))[0], entries)

    async def _send(self, response_id: str, entries: list[JsonObject]) -> None:
        variable = self._settings.api_key_env
        try:
            headers = {"Authorization": f"Bearer {api_key(variable)}"} if variable else {}
            path = f"/cache-tool-output/{quote(response_id, safe='')}"
            reply = await self._connection.post(path, headers, entries, PUSH_TIMEOUT_S)
            if not (isinstance(reply, dict) and isinstance(reply.get("cached"), int)):
                raise RequestFailed('the reply is not {"cached": n}')
        except RequestFailed as failure:
            if failure.status != RESPONSE_FINISHED:
                self._connection.pause(failure)
            warn_once(f"hints to {self._settings.base_url}", Redactor(variables=[variable])(str(failure)))
        else:
            self._connection.recovered()


class Hints(Observer):
    """Follows a conversation, and has the results that it holds pushed to the inference engine."""

    def __init__(self, core: Core, settings: PushSettings) -> None:
        self._core = core
        self._settings = settings
        self._pusher = Pusher(settings, now)
        self._response_id: str | None = None
        self._news = anyio.Event()

    def saw_meta(self, meta: JsonObject) -> None:
        """Take the id of the engine's current response from a call's `_meta`, if it is there."""
        given = meta.get(RESPONSE_ID_META)
        if isinstance(given, str) and _RESPONSE_ID.fullmatch(given):
            self._response_id = given
            self._news.set()

    def saw(self, context: Context) -> None:
        self._news.set()

    def record(self, record: Record) -> None:
        self._news.set()

    async def run(self) -> None:
        self._core.driver.start_task("hints", self._offer_results)
        await self._pusher.run()

    async def aclose(self) -> None:
        await self._pusher.aclose()

    async def _offer_results(self) -> None:
        """Keep the engine's cache equal to the plain text results among those that the core holds."""
        offered: dict[int, Output] = {}
        while True:
            with anyio.move_on_after(BARRIER_POLL_S if offered else None):
                await self._news.wait()
            self._news = anyio.Event()
            if self._response_id is not None:
                results = await held_results(self._core)
                offered = {held.id: self._output(held) for held in results if _can_push(held)}
                self._pusher.want(self._response_id, offered)

    def _output(self, held: HeldResult) -> Output:
        call = held.call
        name = self._settings.tool_name.replace("{server}", call.server).replace("{tool}", call.tool)
        return Output(name, call.arguments, result_text(held.result), held.expires)


def _can_push(held: HeldResult) -> bool:
    blocks = held.result.get("content")
    if (
        held.size > MAX_PUSHED_BYTES
        or held.result.get("isError")
        or not isinstance(blocks, list)
        or not blocks
    ):
        return False
    return all(as_object(block).get("type") == "text" for block in blocks)
