"""The executor for speculations that run on the real server: reads, dry runs and warm-ups."""

from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from dataclasses import dataclass

import anyio

from mcp_specproxy.calls import JsonObject, Reply
from mcp_specproxy.engine.records import Record
from mcp_specproxy.errors import UserError, warn_once
from mcp_specproxy.identity import Identity
from mcp_specproxy.policy.decision import AllowedGuess
from mcp_specproxy.policy.probation import same_answer
from mcp_specproxy.policy.witnesses.files import Witness
from mcp_specproxy.predictors.interface import Context
from mcp_specproxy.runtime.executors.interface import Execution, Executor, Host, take_witness
from mcp_specproxy.runtime.services import Refused
from mcp_specproxy.wire.handshake import Handshake
from mcp_specproxy.wire.process import Program
from mcp_specproxy.wire.protocol import reply_of, task_of
from mcp_specproxy.wire.stdio import open_stdio
from mcp_specproxy.wire.upstream import Request, Upstream, own_connection


@dataclass(frozen=True, slots=True)
class Connection:
    """The client's connection to the real server."""

    upstream: Upstream
    handshake: Handshake
    program: Program | None
    """How a stdio server was started."""
    pid: int | None


class UpstreamExecutor(Executor):
    """Sends speculations on the client's own connection.

    If the server takes one call at a time and is declared `stateless`, they go to a second instance of it.
    With `separate_instance` they go nowhere else.
    """

    modes = ("full", "dry_run", "warmup")

    def __init__(self, host: Host, connection: Connection) -> None:
        self._host, self._connection = host, connection
        self._second: Upstream | None = None
        self._second_scope: anyio.CancelScope | None = None
        self._second_revision = 0
        self._second_settled, self._one_at_a_time = anyio.Event(), anyio.Lock()

    def create(self, allowed: AllowedGuess, identity: Identity) -> Execution:
        self._keep_current()
        return _UpstreamCall(allowed, self._instance, identity, self._host.settings().cancel)

    def saw(self, context: Context) -> None:
        self._keep_current()

    def record(self, record: Record) -> None:
        self._keep_current()

    async def _instance(self, held: ExitStack) -> Upstream:
        """Where a speculation is to be sent, once it may be. `held` is closed when it has its reply."""
        if not self._host.settings().separate_instance:
            return self._second or self._connection.upstream
        await self._one_at_a_time.acquire()
        held.callback(self._one_at_a_time.release)
        if self._second_scope:
            await self._second_settled.wait()
        if self._second is None:
            raise Refused
        return self._second

    def _keep_current(self) -> None:
        self._stop_outdated()
        host, program, settings = self._host, self._connection.program, self._host.settings()
        if not program or self._second_scope or host.services.shadow or host.is_stopping():
            return
        if settings.separate_instance or (settings.stateless and host.is_serial()):
            self._second_scope, self._second_settled = anyio.CancelScope(), anyio.Event()
            self._second_revision = self._connection.handshake.revision
            host.start_task(
                "the second instance", self._keep_second, program, self._second_scope, self._second_settled
            )

    async def _keep_second(self, program: Program, scope: anyio.CancelScope, settled: anyio.Event) -> None:
        try:
            with scope:
                async with (
                    open_stdio(program) as transport,
                    own_connection(transport, self._connection.handshake) as second,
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
        if self._second_scope and self._second_revision != self._connection.handshake.revision:
            self._second_scope.cancel()
            self._second_scope = None
            self._use(None)

    def _use(self, second: Upstream | None) -> None:
        self._second = second
        self._host.use_second_instance(second is not None)


class _UpstreamCall(Execution):
    _upstream: Upstream

    def __init__(
        self,
        allowed: AllowedGuess,
        instance: Callable[[ExitStack], Awaitable[Upstream]],
        identity: Identity,
        cancels: bool,
    ) -> None:
        self._allowed, self._instance, self._identity, self._cancels = allowed, instance, identity, cancels
        self._held = ExitStack()
        self._unwanted_task: str | None = None
        self._witness: Witness | None = None
        self._request: Request | None = None

    async def prepare(self) -> bool:
        self._upstream = await self._instance(self._held)
        self._witness = await take_witness(self._allowed.decision)
        return bool(self._witness and self._witness.complete)

    async def call(self, meta: JsonObject) -> Reply:
        origin = self._identity.origin
        if call := self._allowed.sends:
            params = {"name": call.tool, "arguments": call.arguments}
            self._request = self._upstream.ask("tools/call", params, meta, origin, progress=True)
        else:
            self._request = self._upstream.ask("tools/list", {}, meta, origin)
        reply = reply_of(await self._request.reply())
        self._held.close()
        if reply.result and not reply.is_final and (task := task_of(reply.result)):
            self._unwanted_task = task["taskId"]
        return reply

    async def promote(self) -> bool:
        self._unwanted_task = None
        return True

    def join(self, on_progress: Callable[[JsonObject], None]) -> None:
        if self._request:
            self._request.on_progress = on_progress

    async def fresh(self) -> bool:
        return self._witness is None or await anyio.to_thread.run_sync(self._witness.intact)

    async def agrees(self, real: JsonObject) -> bool | None:
        result = self._request.answer.result if self._request and self._request.answer else None
        if result is None or not await self.fresh():
            return None
        return await anyio.to_thread.run_sync(same_answer, result, real, self._allowed.decision.volatile)

    async def close(self) -> None:
        self._held.close()
        if self._unwanted_task is not None:
            task, identity = {"taskId": self._unwanted_task}, self._identity
            cancel = self._upstream.ask("tasks/cancel", task, identity.meta, identity.origin)
            self._upstream.abandon(cancel, tell=False)
        if self._request:
            self._upstream.abandon(self._request, tell=self._cancels)
