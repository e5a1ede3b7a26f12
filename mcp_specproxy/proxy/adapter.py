"""The MCP adapter: puts a relay, and the parts that speculate for it, between one client and one server."""

from collections.abc import Hashable, Sequence
from functools import partial

from mcp_specproxy.attach.announcement import mark_for
from mcp_specproxy.attach.holding import AttachingHook
from mcp_specproxy.config.servers import ServerSettings
from mcp_specproxy.core.adapter import Adapter
from mcp_specproxy.core.connection import Connection
from mcp_specproxy.core.conversations import open_conversations
from mcp_specproxy.core.core import Core
from mcp_specproxy.core.interfaces import Executor, Observer
from mcp_specproxy.core.services import Services
from mcp_specproxy.errors import survive, warn_once
from mcp_specproxy.identity import Identity
from mcp_specproxy.predict.loop import Learning, PredictionLoop, model_loops, stored_predictors
from mcp_specproxy.proxy.executor import ServerLink, UpstreamExecutor
from mcp_specproxy.proxy.messages import MessageHandler
from mcp_specproxy.redaction import keep_secret
from mcp_specproxy.telemetry.statistics import UsualObservers
from mcp_specproxy.wire.handshake import Handshake
from mcp_specproxy.wire.naming import with_protocol_of
from mcp_specproxy.wire.opening import Passed
from mcp_specproxy.wire.process import Program
from mcp_specproxy.wire.relay import Relay
from mcp_specproxy.wire.transport import Transport


async def run_session(
    server: str,
    settings: ServerSettings,
    client: Transport,
    upstream: Transport,
    services: Services,
    *,
    program: Program | None = None,
    pid: int | None = None,
    passed: Passed | None = None,
    unfinished: list[Hashable] | None = None,
) -> None:
    """Relay and speculate between a client and a server until either closes.

    `program` is how a stdio server was started, and `pid` is its process. `passed` has the messages that were
    relayed during start-up. For `unfinished`, see `open_conversations`.
    """
    for configured in (settings, *services.config.servers.values()):
        keep_secret([*configured.env.values(), *configured.headers.values()], configured.argv)
    keep_secret((), program.argv if program else ())
    relay = Relay(client, upstream)
    link = ServerLink(relay.upstream, Handshake(settings.ignore_meta), program, pid)
    async with open_conversations(server, settings, services, McpAdapter(link), unfinished) as conversations:
        await relay.run(MessageHandler(conversations, relay, link), passed or [])


class McpAdapter(Adapter):
    """Gives the conversations with an MCP server their predictors, executors and observers."""

    def __init__(self, link: ServerLink) -> None:
        self._link = link

    def open(self, connection: Connection) -> Sequence[Executor]:
        connection.lasting_meta = self._link.handshake.meta_keys.repeated
        self._usual = UsualObservers(connection, self._span_attributes)
        self._learning = Learning(connection, partial(stored_predictors, connection.services))
        executors: list[Executor] = [UpstreamExecutor(connection, self._link)]
        if connection.settings.uses_sandbox and not connection.services.shadow:
            with survive("the sandbox"):
                executors += self._sandbox(connection)
        return executors

    def observers(self, core: Core) -> Sequence[Observer]:
        observers = self._usual(core)
        if push := core.connection.services.config.hints.push:
            from mcp_specproxy.proxy.hints import Hints

            observers.append(Hints(core, push))
        prediction = PredictionLoop(core, self._learning)
        mark = mark_for(core.connection.services.scope)
        attaching = AttachingHook(core, prediction.caught_up, mark, to_replies=True)
        return [*observers, prediction, *model_loops(core, prediction), attaching]

    def adapt(self, identity: Identity) -> Identity:
        return with_protocol_of(identity, self._link.handshake.meta)

    def _sandbox(self, connection: Connection) -> list[Executor]:
        """The executor for `mode: sandbox`, if this server can have one."""
        server = connection.server
        program = self._link.program
        workspace = connection.settings.workspace
        if program is None:
            warn_once("the sandbox", f"`mode: sandbox` is for stdio servers, and {server} is a remote one")
            return []
        if workspace is None:
            warn_once("the sandbox", f"`mode: sandbox` needs a `workspace` for the server {server}")
            return []
        from mcp_specproxy.proxy.server_runner import ServerRunner
        from mcp_specproxy.sandboxed.executor import SandboxExecutor

        runner = partial(ServerRunner, connection, self._link, program)
        return [SandboxExecutor(connection, workspace, runner, containers=program.containers)]

    def _span_attributes(self) -> dict[str, str]:
        """What OpenTelemetry's conventions for MCP say of the link to the server."""
        if self._link.program:
            attributes = {"network.transport": "pipe"}
        else:
            attributes = {"network.transport": "tcp", "network.protocol.name": "http"}
        if version := self._link.handshake.protocol_version():
            attributes["mcp.protocol.version"] = version
        return attributes
