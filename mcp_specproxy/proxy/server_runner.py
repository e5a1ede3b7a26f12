"""Running guesses on a second instance of a stdio server, inside a fork.

Starting a server takes longer than most windows, so the instance is started ahead and kept. It is replaced
after a guess that was discarded, which must leave nothing in its memory.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote

import anyio
import psutil

from mcp_specproxy.calls import ABRIDGED, Call, JsonObject, Reply
from mcp_specproxy.core.connection import Connection
from mcp_specproxy.errors import UserError
from mcp_specproxy.proxy.executor import ServerLink
from mcp_specproxy.sandboxed.forks import Worker, in_background, result_of
from mcp_specproxy.wire.lines import Lines
from mcp_specproxy.wire.message import Message
from mcp_specproxy.wire.process import Program
from mcp_specproxy.wire.protocol import reply_of
from mcp_specproxy.wire.stdio import Stdio
from mcp_specproxy.wire.transport import Transport
from mcp_specproxy.wire.upstream import Upstream, list_tools, own_connection
from specproxy_sandbox.backends.interface import Command
from specproxy_sandbox.errors import RunRefused, Unavailable, Unusable
from specproxy_sandbox.process import Process
from specproxy_sandbox.relocation import Relocation
from specproxy_sandbox.run import Run


class Relocated:
    """A transport to a server that sees the workspace at the fork's path. Paths are mapped both ways."""

    def __init__(self, transport: Transport, relocation: Relocation) -> None:
        self._transport = transport
        self._relocation = relocation

    def send(self, message: Message) -> None:
        self._transport.send(Message.of(**self._inward(message.body)))

    async def drain(self) -> None:
        await self._transport.drain()

    async def receive(self) -> Message:
        # The fork's prefix needs no escaping, so it can be cut from the bytes, and the rest stays as it came.
        raw = (await self._transport.receive()).raw.decode(errors="surrogateescape")
        return Message.parse(self._relocation.outward(raw).encode(errors="surrogateescape"))

    def _inward(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._inward(part) for key, part in value.items()}
        if isinstance(value, list):
            return [self._inward(part) for part in value]
        if not isinstance(value, str):
            return value
        if value.startswith("file://"):
            address = unquote(value)
            moved = self._relocation.inward(address)
            if moved != address:
                return quote(moved, safe=":/")
        return self._relocation.inward(value)


class _Instance:
    process: Process

    def __init__(self, origin: object) -> None:
        self.origin = origin
        self.upstream: Upstream | None = None
        self.problem = "it ended"
        self.settled = anyio.Event()
        self.scope = anyio.CancelScope()


class ServerRunner:
    """A `Runner` that calls a second instance of the server, started in the fork."""

    def __init__(self, connection: Connection, link: ServerLink, program: Program, worker: Worker) -> None:
        self._connection = connection
        self._link = link
        self._program = program
        self._worker = worker
        self._instance: _Instance | None = None
        self._on_progress: Callable[[JsonObject], None] | None = None
        self._folders: set[str] = set()
        self._end_process: Callable[[], object] = lambda: None

    def command(self, call: Call | None) -> Command:
        return Command(self._program.argv, self._program.cwd, self._program.env)

    def is_ready(self, run: Run) -> bool:
        instance = self._instance
        return bool(instance and instance.upstream and instance.origin == self._origin(run))

    async def get_ready(self, run: Run) -> None:
        instance = self._instance
        if not instance or instance.origin != self._origin(run) or instance.settled.is_set():
            self.reset()
            instance = self._start(run)
            self._instance = instance
        await instance.settled.wait()
        if instance.upstream is None and instance is self._instance:
            raise Unavailable(f"the server does not start in the sandbox: {instance.problem}")

    async def call(self, run: Run, call: Call, meta: JsonObject) -> Reply:
        instance = self._instance
        if not instance or not instance.upstream:
            raise RunRefused("the second instance has ended")
        upstream = instance.upstream
        await self._worker.do(run.note_state, instance.process)
        params = {"name": call.tool, "arguments": call.arguments}
        request = upstream.ask("tools/call", params, meta, progress=True)
        request.on_progress = lambda progress: self._on_progress(progress) if self._on_progress else None
        reply = await request.reply()
        await self._worker.do(run.check_state, instance.process)
        if ABRIDGED in (reply.abridged_result or {}):
            raise Unusable("its result is too large to be searched for signs of failure")
        await self._worker.do(run.collect, reply.raw.decode(errors="replace"))
        return reply_of(reply)

    def process(self) -> Process | None:
        return self._instance.process if self._instance and self._instance.upstream else None

    def hurry(self, on_progress: Callable[[JsonObject], None] | None = None) -> None:
        self._on_progress = on_progress
        if self._instance and self._instance.upstream:
            in_background(self._instance.process.hurry)

    def stands_in(self) -> bool:
        """False if the real server has changed its directory: one that keeps a shell remembers a `cd`."""
        if self._link.pid is None:
            return False
        folders = set()
        real = psutil.Process(self._link.pid)
        for member in (real, *real.children(recursive=True)):
            with suppress(psutil.Error):
                folders.add(member.cwd())
        return folders <= self._folders

    def why_unfit(self) -> str | None:
        return None

    def answer(self, reply: Reply) -> None:
        """An MCP client sees its call fail if the proxy dies, and does not repeat it."""

    def reset(self) -> None:
        if self._instance:
            self._instance.scope.cancel()
            self._end_process()
        self._instance = None

    def _origin(self, run: Run) -> object:
        """All that an instance was told when it started."""
        handshake = self._link.handshake
        return run.setup, handshake.initialize, handshake.stateless_era, handshake.roots

    def _start(self, run: Run) -> _Instance:
        instance = _Instance(self._origin(run))
        started = self._worker.submit(_spawn, run)
        self._end_process = lambda: self._worker.do_later(
            lambda: None if started.exception() else started.result()[0].close()
        )

        async def keep() -> None:
            try:
                with instance.scope:
                    instance.process, lines = await result_of(started)
                    await self._connect(instance, run, lines)
            except (RunRefused, UserError, OSError) as problem:
                instance.problem = str(problem)
            finally:
                instance.upstream = None
                instance.settled.set()

        self._connection.start_task("the sandbox", keep)
        return instance

    async def _connect(self, instance: _Instance, run: Run, lines: Lines) -> None:
        relocation = run.fork.relocation
        handshake = self._link.handshake
        transport: Transport = Relocated(Stdio(lines), relocation) if relocation else Stdio(lines)
        try:
            async with own_connection(transport, handshake) as upstream:
                # The newer era has no handshake whose end would show that the server is up.
                await list_tools(upstream, handshake)
                folders = (await self._worker.do(instance.process.members)).values()
                self._folders = {os.path.realpath(self._program.cwd)}
                self._folders.update(map(relocation.outward, folders) if relocation else folders)
                await self._worker.do(run.fork.unlink_neighbours)
                instance.upstream = upstream
                instance.settled.set()
                await upstream.closed.wait()
        except UserError:
            # The tracer may have ended it, and then knows why.
            await self._worker.do(run.check_progress, instance.process)
            raise
        finally:
            lines.finish()


def _spawn(run: Run) -> tuple[Process, Lines]:
    stdin, to_server = os.pipe()
    from_server, stdout = os.pipe()
    lines = Lines(from_server, to_server).start()
    # Its log would pass for the real server's.
    with open(stdin), open(stdout, "wb"), open(os.devnull, "wb") as log:
        try:
            return Process(run.fork, run.launch, (stdin, stdout, log.fileno())), lines
        except BaseException:
            lines.finish()
            raise
