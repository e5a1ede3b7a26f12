"""The executor for speculations that run on the real server: reads, dry runs and warm-ups."""

import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass

import anyio

from mcp_specproxy.calls import JsonObject, Reply, result_text, texts_in
from mcp_specproxy.clients.hooks import is_known_only_from_reports
from mcp_specproxy.context import CallStarted, Context
from mcp_specproxy.core.connection import Connection
from mcp_specproxy.core.interfaces import Execution, Executor, Refused, take_witness
from mcp_specproxy.engine.records import Record
from mcp_specproxy.errors import UserError, warn_once
from mcp_specproxy.identity import Identity
from mcp_specproxy.policy.decision import AllowedGuess
from mcp_specproxy.policy.probation import same_answer
from mcp_specproxy.policy.witnesses.files import Witness
from mcp_specproxy.regexes import TooSlow, matches_start
from mcp_specproxy.wire.handshake import Handshake
from mcp_specproxy.wire.process import Program
from mcp_specproxy.wire.protocol import reply_of, task_of
from mcp_specproxy.wire.stdio import open_stdio
from mcp_specproxy.wire.upstream import Request, Upstream, own_connection

# Many a joined speculation is about to end. This wait spares the server a second call for those.
JOINED_GRACE_S = 0.05
# A server that blocks reads no cancellation, and none is ever answered.
ABANDONED_MAY_RUN_S = 30.0
SESSION_CHANGED = "an earlier call changed the server's session, which a guess would not see"


@dataclass(frozen=True, slots=True)
class ServerLink:
    """The client's own link to the real server."""

    upstream: Upstream
    handshake: Handshake
    program: Program | None
    """How a stdio server was started."""
    pid: int | None


class UpstreamExecutor(Executor):
    """Sends speculations on the client's own connection.

    If the server takes one call at a time and is declared `stateless`, they go to a second instance of it.
    With `separate_instance` or `blocking` they go nowhere else.
    """

    modes = ("full", "dry_run", "warmup")

    def __init__(self, connection: Connection, link: ServerLink) -> None:
        self._connection = connection
        self._link = link
        self._second: Upstream | None = None
        self._second_scope: anyio.CancelScope | None = None
        self._second_revision = 0
        self._second_settled = anyio.Event()
        self._one_at_a_time = anyio.Lock()
        self._session_changed = False

    def create(self, allowed: AllowedGuess, identity: Identity) -> Execution:
        if self._session_changed:
            raise Refused(detail=SESSION_CHANGED)
        if is_known_only_from_reports(self._link.handshake.client_name, identity):
            raise Refused("unfit", "the client had not yet shown the `_meta` of its calls")
        self._keep_current()
        settings = self._connection.settings
        fallback = self._link.upstream if settings.blocking else None
        return _UpstreamCall(allowed, self._instance, identity, settings.cancel, fallback)

    def saw(self, context: Context) -> None:
        if (
            isinstance(context, CallStarted)
            and context.writes
            and context.call.server == self._connection.server
        ):
            self._session_changed |= _any_begins(
                self._connection.settings.stop_after, texts_in(context.call.arguments)
            )
        self._keep_current()

    def record(self, record: Record) -> None:
        self._keep_current()

    async def _instance(self, held: ExitStack) -> Upstream:
        """Where a speculation is to be sent, once it may be. `held` is closed when it has its reply."""
        settings = self._connection.settings
        if settings.separate_instance:
            await self._one_at_a_time.acquire()
            held.callback(self._one_at_a_time.release)
        elif not settings.blocking:
            return self._second or self._link.upstream
        if self._second_scope:
            await self._second_settled.wait()
        if self._second is None:
            raise Refused
        return self._second

    def _keep_current(self) -> None:
        self._stop_outdated()
        connection = self._connection
        program = self._link.program
        settings = self._connection.settings
        if not program or self._second_scope or connection.services.shadow or connection.is_stopped:
            return
        if settings.separate_instance or settings.blocking or (settings.stateless and connection.is_serial):
            self._second_scope = anyio.CancelScope()
            self._second_settled = anyio.Event()
            self._second_revision = self._link.handshake.revision
            connection.start_task(
                "the second instance", self._keep_second, program, self._second_scope, self._second_settled
            )

    async def _keep_second(self, program: Program, scope: anyio.CancelScope, settled: anyio.Event) -> None:
        try:
            with scope:
                async with (
                    open_stdio(program) as transport,
                    own_connection(transport, self._link.handshake) as second,
                ):
                    self._use(second)
                    settled.set()
                    try:
                        await second.closed.wait()
                    finally:
                        second.close("the second instance has stopped")
                        if self._second is second:
                            self._use(None)
        except UserError as problem:
            warn_once("the second instance", problem)
        finally:
            settled.set()

    def _stop_outdated(self) -> None:
        """A second instance knows only the handshake and the roots that held when it started."""
        if self._second_scope and self._second_revision != self._link.handshake.revision:
            self._second_scope.cancel()
            self._second_scope = None
            self._use(None)

    def _use(self, second: Upstream | None) -> None:
        self._second = second
        self._connection.record.second_instance = second is not None


def _any_begins(pattern: str | None, texts: Iterable[str]) -> bool:
    """Whether a text begins with the pattern, or takes too long to tell."""
    try:
        return pattern is not None and any(matches_start(pattern, text) for text in texts)
    except TooSlow:
        return True


class _UpstreamCall(Execution):
    """One speculation. `fallback` is the client's own instance, where this one can be held up by others."""

    _upstream: Upstream

    def __init__(
        self,
        allowed: AllowedGuess,
        instance: Callable[[ExitStack], Awaitable[Upstream]],
        identity: Identity,
        cancels: bool,
        fallback: Upstream | None,
    ) -> None:
        self._allowed = allowed
        self._instance = instance
        self._identity = identity
        self._cancels = cancels
        self._fallback = fallback
        self._joined = anyio.Event()
        self._held = ExitStack()
        self._unwanted_task: str | None = None
        self._witness: Witness | None = None
        self._request: Request | None = None

    async def prepare(self) -> bool:
        self._upstream = await self._instance(self._held)
        self._witness = await take_witness(self._allowed.decision)
        return bool(self._witness and self._witness.complete)

    async def call(self, meta: JsonObject) -> Reply:
        self._request = self._ask(self._upstream, meta)
        if self._fallback:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._race_once_joined, self._request, self._fallback, meta)
                await self._request.reply()
                tasks.cancel_scope.cancel()
        reply = reply_of(await self._request.reply())
        self._held.close()
        task = task_of(reply.result) if reply.result and not reply.is_final else None
        if task:
            self._unwanted_task = task["taskId"]
        discard = self._allowed.decision.discard
        if discard and reply.result and _any_begins(discard, [result_text(reply.result)]):
            raise Refused(detail="its answer matches the tool's `discard`")
        return reply

    def _ask(self, upstream: Upstream, meta: JsonObject) -> Request:
        origin = self._identity.origin
        if call := self._allowed.sends:
            params = {"name": call.tool, "arguments": call.arguments}
            return upstream.ask("tools/call", params, meta, origin, progress=True)
        return upstream.ask("tools/list", {}, meta, origin)

    async def _race_once_joined(self, request: Request, fallback: Upstream, meta: JsonObject) -> None:
        """Make the call on the client's own instance too, and take its reply if that comes first.

        A wrong guess can block the second instance at any moment, and a real call must not wait for that.
        """
        started = time.monotonic()
        await self._joined.wait()
        await anyio.sleep(JOINED_GRACE_S)
        while not self._has_company():
            await anyio.sleep(JOINED_GRACE_S)
        head_start = time.monotonic() - started
        rival = self._ask(fallback, meta)
        try:
            request.resolve(await rival.reply())
            self.overhead = head_start
        finally:
            fallback.abandon(rival, tell=self._cancels)

    def _has_company(self) -> bool:
        """Whether its instance may be working on another speculation too."""
        since_abandoned = time.monotonic() - self._upstream.last_abandoned
        return len(self._upstream.requests) > 1 or since_abandoned < ABANDONED_MAY_RUN_S

    async def promote(self) -> bool:
        self._unwanted_task = None
        return True

    def join(self, on_progress: Callable[[JsonObject], None]) -> None:
        self._joined.set()
        if self._request:
            self._request.on_progress = on_progress

    async def fresh(self) -> bool:
        return self._witness is None or await anyio.to_thread.run_sync(self._witness.intact)

    async def agrees(self, real: JsonObject) -> bool | None:
        result = self._request.answer.abridged_result if self._request and self._request.answer else None
        if result is None or not await self.fresh():
            return None
        return await anyio.to_thread.run_sync(same_answer, result, real, self._allowed.decision.volatile)

    async def close(self) -> None:
        self._held.close()
        if self._unwanted_task is not None:
            task = {"taskId": self._unwanted_task}
            identity = self._identity
            cancel = self._upstream.ask("tasks/cancel", task, identity.meta, identity.origin)
            self._upstream.abandon(cancel, tell=False)
        if self._request:
            self._upstream.abandon(self._request, tell=self._cancels)
