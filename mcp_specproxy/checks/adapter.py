"""The `exec` adapter: turns the commands that `specproxy exec` reports over a socket into calls for a core.

So the engine, budgets, probation and statistics apply to commands as they do to tools. A command that is
forwarded is run by `specproxy exec` itself.
"""

import base64
import itertools
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import anyio
import psutil
from anyio.abc import SocketStream, TaskGroup, TaskStatus
from anyio.streams.buffered import BufferedByteReceiveStream

from mcp_specproxy.barriers.domains import FileDomains, WorkspaceDomains
from mcp_specproxy.calls import Call, JsonObject, Reply
from mcp_specproxy.checks.environments import Inheritance
from mcp_specproxy.checks.routing import ShellRouter
from mcp_specproxy.checks.runner import CommandRunner, Invocation, ShellState, served
from mcp_specproxy.checks.session import CheckSession, idle_processors, why_no_project
from mcp_specproxy.checks.shell.classify import without_timeout
from mcp_specproxy.checks.sockets import ANCESTORS_NAMED, lineage, place_name, socket_folder
from mcp_specproxy.checks.tool import (
    DEFINITION,
    REPORT_BYTES,
    SERVER,
    command_names,
    command_settings,
    exec_call,
    exec_result,
    ttl_of,
)
from mcp_specproxy.clients.process import client_pid
from mcp_specproxy.clock import now
from mcp_specproxy.config.servers import ServerSettings
from mcp_specproxy.core.adapter import Adapter
from mcp_specproxy.core.connection import Connection
from mcp_specproxy.core.conversations import open_conversations
from mcp_specproxy.core.core import Core
from mcp_specproxy.core.interfaces import Caller, Executor, Forwarding, Observer
from mcp_specproxy.core.services import Services
from mcp_specproxy.engine.records import Miss
from mcp_specproxy.errors import logger, surviving
from mcp_specproxy.identity import Identity
from mcp_specproxy.policy.decision import Facts
from mcp_specproxy.predict.loop import Learning, PredictionLoop
from mcp_specproxy.sandboxed.executor import SandboxExecutor
from mcp_specproxy.sandboxed.setup import sandbox_home, undo_promotions
from mcp_specproxy.state import make_private
from mcp_specproxy.telemetry.statistics import UsualObservers
from mcp_specproxy.wire.message import INTERNAL_ERROR
from specproxy_sandbox.capture import Setting
from specproxy_sandbox.journal import new_answer_file
from specproxy_sandbox.paths import within

# Arguments and environment together cannot pass a few megabytes on any system.
MAX_LINE_BYTES = 16 * 2**20

_GONE = (OSError, anyio.BrokenResourceError, anyio.IncompleteRead, anyio.DelimiterNotFound)


async def serve_exec(
    services: Services, wrapped: ServerSettings, *, routes: bool = False, learns: bool = False
) -> None:
    """Listen for `specproxy exec` until cancelled.

    If it `routes`, the client's shell sends it the listed commands, and if it also `learns`, any check.
    `wrapped` gives the workspace and the sandbox settings, where the config has none for `exec` itself.
    """
    config = services.config
    named = config.exec.workspace or wrapped.workspace or os.environ.get("CLAUDE_PROJECT_DIR")
    workspace = os.path.realpath(named or os.getcwd())
    own = config.server(SERVER)
    own = own.model_copy(update={"sandbox": own.sandbox if SERVER in config.servers else wrapped.sandbox})
    if not own.domain and isinstance(services.domains, FileDomains):
        own = own.model_copy(update={"domain": WorkspaceDomains.WORKSPACE})
        services = replace(services, domains=WorkspaceDomains(services.domains))
    if learns and (why := why_no_project(workspace)):
        logger.warning("checks are not run ahead: %s", why)
        learns = False
    undo_promotions(services.state)
    path = _socket_path(services.state, workspace)
    try:
        async with await anyio.create_unix_listener(path) as listener, anyio.create_task_group() as tasks:
            adapter = ExecAdapter(services, command_settings(own, workspace), workspace, tasks, learns=learns)
            if routes:
                adapter.route_shell(path)
            if learns:
                await adapter.start_learning()
            logger.debug("exec: listening for commands in %s", workspace)
            await listener.serve(lambda stream: surviving("specproxy exec", adapter.serve, stream))
    finally:
        Path(path).unlink(missing_ok=True)


def _socket_path(state: Path, workspace: str) -> str:
    """Where this proxy is to listen. The sockets of dead proxies are removed."""
    folder = socket_folder()
    make_private(folder)
    for name in os.listdir(folder):
        if not psutil.pid_exists(int(name.split("-")[1])):
            Path(folder, name).unlink(missing_ok=True)
    own, *ancestors = lineage()
    return f"{folder}/{place_name(state, workspace)}-{own}-{'-'.join(ancestors[:ANCESTORS_NAMED])}"


class _Command(Caller):
    """One run of `specproxy exec`, as the core's `Caller`."""

    def __init__(self, call: Call, number: int, delayed_since: float) -> None:
        self.call = call
        self.delayed_since = delayed_since
        self.id: str | int = number
        self.meta: JsonObject = {}
        self.forwarding: Forwarding | None = None
        self.reply: Reply | None = None
        self.decided = anyio.Event()
        self.answered = anyio.Event()

    def forward(self, forwarding: Forwarding) -> None:
        self.forwarding = forwarding
        self.decided.set()

    def answer(self, reply: Reply) -> None:
        self.reply = reply
        self.decided.set()
        self.answered.set()


class _Client:
    """The socket to one `specproxy exec`, which carries lines of JSON."""

    def __init__(self, stream: SocketStream) -> None:
        self._stream = stream
        self._lines = BufferedByteReceiveStream(stream)

    async def receive(self) -> JsonObject:
        return dict(json.loads(await self._lines.receive_until(b"\n", MAX_LINE_BYTES)))

    async def send(self, answer: JsonObject) -> None:
        await self._stream.send(json.dumps(answer).encode() + b"\n")

    async def stays_until(self, event: anyio.Event) -> bool:
        """Wait for the event. False if the client is killed first."""

        async def watch() -> None:
            with suppress(*_GONE):
                await self.receive()
            tasks.cancel_scope.cancel()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(watch)
            await event.wait()
            tasks.cancel_scope.cancel()
        return event.is_set()


class ExecAdapter(Adapter):
    """Answers each `specproxy exec` in one workspace."""

    is_single = True

    def __init__(
        self, services: Services, settings: ServerSettings, workspace: str, tasks: TaskGroup, *, learns: bool
    ) -> None:
        self._services = services
        self._settings = settings
        self._workspace = workspace
        self._tasks = tasks
        self._checks = CheckSession(services, workspace, ttl_of(settings), learns=learns)
        self._shell = ShellState(self._checks.environments, self._checks.why_not)
        self._router: ShellRouter | None = None
        self._core: Core | None = None
        self._starting = anyio.Lock()
        self._numbers = itertools.count(1)

    def route_shell(self, socket: str) -> None:
        """Have the client's shells send the commands that are watched to this adapter, at `socket`."""
        self._router = ShellRouter(client_pid(), socket, self._checks.watches)
        self._checks.switch_watching = self._router.switch
        self._tasks.start_soon(surviving, "routing shell lines", self._router.run)

    async def start_learning(self) -> None:
        """Start the core before any command, to guess the checks of earlier sessions and of asked lines."""
        core = await self._started_core()
        self._services.permission_listeners.append(partial(core.observe, shared=False))

    async def serve(self, stream: SocketStream) -> None:
        """Follow one command from its report to its end."""
        connected = now()
        client = _Client(stream)
        home = sandbox_home(self._services.state)
        answer_file = new_answer_file(home)
        with suppress(*_GONE):
            async with stream:
                await client.send({"sandboxes": str(home), "answer": str(answer_file)})
                report = await client.receive()
                invocation = self._invocation_of(report, answer_file)
                if invocation is None:
                    await client.send({"unlisted": True})
                    return
                command = _Command(invocation.call, next(self._numbers), connected - report["starting_s"])
                self._shell.invocations.append(invocation)
                try:
                    await client.send(await self._run(command, invocation, client))
                finally:
                    self._shell.invocations.remove(invocation)
        # Not if this task is cancelled: the client has then yet to get its answer.
        answer_file.unlink(missing_ok=True)

    async def _run(self, command: _Command, invocation: Invocation, client: _Client) -> JsonObject:
        """Pass the command to the core, and have the client run it on a miss. Returns its last answer."""
        core = await self._started_core()
        await core.calls.start(command, core.policy.decide(command.call))
        if not await client.stays_until(command.decided):
            core.calls.cancel(command)
        forwarding = command.forwarding
        if not forwarding:
            return served(command.reply.original, merged=invocation.stderr_to_stdout) if command.reply else {}
        reply = Reply(None, {"code": INTERNAL_ERROR, "message": "specproxy exec was killed"})
        try:
            # Only probation needs a real run's output.
            await client.send({"run": {"keep": REPORT_BYTES if forwarding.is_compared else 0}})
            ending = await client.receive()
            reply = Reply(exec_result(ending["status"], *map(base64.b64decode, ending["streams"])))
        finally:
            forwarding.end_write()
            core.calls.end(command, reply)
        ended = now()
        await command.answered.wait()
        self._checks.settle(invocation.call, ended - now(), 0.0)
        return {}

    def _invocation_of(self, report: JsonObject, answer_file: Path) -> Invocation | None:
        """The command that a client has reported. None if it is not watched."""
        argv = report["argv"]
        cwd = report["cwd"]
        listed = self._services.config.exec.lists
        if listed(argv):
            inner = argv
            timeout_s = None
        else:
            inner, timeout_s = without_timeout(argv)
        if self._router and report.get("line"):
            pipelines = self._router.pipelines(report["line"], argv) if self._checks.watches(inner) else None
        else:
            pipelines = [] if listed(inner) else None
        if pipelines is None or not within(cwd, self._workspace):
            return None
        setting = Setting(**report["setting"])
        digest = self._shell.environments.add(Inheritance.of(report["env"], setting, cwd))
        call = exec_call(inner, cwd, digest)
        return Invocation(call, setting.merged, timeout_s, pipelines, answer_file)

    async def _started_core(self) -> Core:
        """The first command starts the core, as most proxies never see one."""
        async with self._starting:
            core: Core = self._core or await self._tasks.start(self._keep_core)
            self._core = core
            return core

    async def _keep_core(self, task_status: TaskStatus[Core]) -> None:
        checks = self._checks
        async with open_conversations(SERVER, self._settings, self._services, self) as conversations:
            in_full = self._services.config.statistics.names_commands
            names = partial(command_names, checks.project, in_full=in_full)
            conversations.set_tools([DEFINITION], Facts(names=names))
            task_status.started(conversations.for_call(Identity()))
            await anyio.sleep_forever()

    def observers(self, core: Core) -> Sequence[Observer]:
        self._checks.delayed = lambda seconds: core.driver.report(core.engine.delayed, seconds)
        return [*self._usual(core), self._checks, PredictionLoop(core, self._learning, idle_processors)]

    def why_not_guessed(self, call: Call) -> tuple[Miss, str] | None:
        return self._checks.why_not_guessed(call)

    def open(self, connection: Connection) -> Sequence[Executor]:
        self._usual = UsualObservers(connection)
        self._learning = Learning(connection, lambda policy, user: self._checks.open_predictors())
        if connection.services.shadow:
            return []
        checks = self._checks
        make_runner = partial(CommandRunner, shell=self._shell)
        # Without `is_listed`, the executor runs no command that has not really run.
        is_listed = checks.is_listed if checks.learns else None
        executor = SandboxExecutor(connection, self._workspace, make_runner, is_listed, checks.wasted)
        checks.warm = executor.warm
        return [executor]
