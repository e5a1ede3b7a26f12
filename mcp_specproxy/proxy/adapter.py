"""The MCP adapter: turns one connection's JSON-RPC messages into calls, context and barriers for cores."""

import os
import time
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import anyio

from mcp_specproxy.barriers.requests import WritingRequests
from mcp_specproxy.calls import OBSERVE_TOOL, Call, JsonObject, Reply, as_object
from mcp_specproxy.clients.catalog import CLAUDE_CODE
from mcp_specproxy.clients.hooks import context_of, permission_request
from mcp_specproxy.config.servers import ServerSettings
from mcp_specproxy.context import ClientAction, UserPrompt
from mcp_specproxy.core.caller import Forwarding, Order, Turn
from mcp_specproxy.core.conversations import Conversations, open_conversations
from mcp_specproxy.core.core import Core, Setup
from mcp_specproxy.core.executors import Executor, Host
from mcp_specproxy.core.observers import Observer
from mcp_specproxy.core.services import Services, now
from mcp_specproxy.errors import survive, warn_once
from mcp_specproxy.identity import Identity
from mcp_specproxy.policy.decision import Decision
from mcp_specproxy.predict.loop import stored_predictors
from mcp_specproxy.proxy.executor import Connection, UpstreamExecutor
from mcp_specproxy.proxy.tool_list import ToolList
from mcp_specproxy.redaction import keep_secret
from mcp_specproxy.telemetry.statistics import UsualObservers
from mcp_specproxy.wire.handshake import Handshake
from mcp_specproxy.wire.incoming import OUT_OF_MEMORY
from mcp_specproxy.wire.message import INVALID_REQUEST, Message, RequestId
from mcp_specproxy.wire.meta_keys import META
from mcp_specproxy.wire.naming import identify, with_protocol_of
from mcp_specproxy.wire.opening import Passed
from mcp_specproxy.wire.process import Program
from mcp_specproxy.wire.protocol import (
    CANCELLED,
    CHANGE_NOTICES,
    CLIENT_LEFT,
    LISTEN,
    cancelled_id,
    may_write,
    reply_of,
)
from mcp_specproxy.wire.relay import Relay
from mcp_specproxy.wire.transport import Transport
from mcp_specproxy.wire.upstream import NEEDS_INPUT

if TYPE_CHECKING:
    from mcp_specproxy.proxy.hints import Hints
    from mcp_specproxy.proxy.watching import ClientWatch

FORECAST_METHOD = "specproxy/forecast"
LOSSY_META = "specproxy/lossy"
# A speculation that was cancelled this recently may still be running, and may still ask for input.
CANCELLED_RECENTLY_S = 5.0
# With this many messages waiting for their turn, no more are read.
MAX_WAITING = 256
# Claude Code puts a hook's longer output into a file.
MAX_HOOK_CHARS = 9000
# A larger request gets no trace context, because editing it would hold up the event loop.
MAX_EDITED_BYTES = 256 * 1024

# A call with any other parameter, such as `task` or a retry's `inputResponses`, is never matched.
_PLAIN_PARAMS = {"name", "arguments", "_meta"}
# A client answers these by itself, without the user or the model.
_UNSEEN_REQUESTS = ("ping", "roots/list")
# Like replies, these neither see nor change what a write does, so they wait for nothing.
_UNORDERED = ("ping", "notifications/progress", "notifications/tasks/status")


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
    for one in (settings, *services.config.servers.values()):
        keep_secret([*one.env.values(), *one.headers.values()], one.argv)
    keep_secret((), program.argv if program else ())
    relay = Relay(client, upstream)
    handshake = Handshake(settings.ignore_meta)
    connection = Connection(relay.upstream, handshake, program, pid)
    usual = UsualObservers(services, server, partial(_span_attributes, connection))
    hints: WeakKeyDictionary[Core, Hints] = WeakKeyDictionary()

    def observers(core: Core) -> list[Observer]:
        push = services.config.hints.push
        if not push:
            return usual(core)
        from mcp_specproxy.proxy.hints import Hints

        hints[core] = own = Hints(push)
        core.start_task("hints", own.push, core.held_results)
        return [*usual(core), own]

    setup = Setup(
        partial(_executors, connection),
        observers,
        partial(stored_predictors, services),
        usual.flush,
        lasting_meta=handshake.meta_keys.repeated,
        adapt=lambda identity: with_protocol_of(identity, handshake.meta),
    )
    async with open_conversations(server, settings, services, setup, unfinished) as conversations:
        await relay.run(McpAdapter(conversations, relay, connection, services, hints), passed or [])


def _span_attributes(connection: Connection) -> dict[str, str]:
    """What OpenTelemetry's conventions for MCP say of the connection to the server."""
    over_http = {"network.transport": "tcp", "network.protocol.name": "http"}
    attributes = {"network.transport": "pipe"} if connection.program else over_http
    version = connection.handshake.protocol_version()
    return attributes | {"mcp.protocol.version": version} if version else attributes


def _executors(connection: Connection, host: Host) -> Sequence[Executor]:
    executors: list[Executor] = [UpstreamExecutor(host, connection)]
    if not host.settings().uses_sandbox or host.services.shadow:
        return executors
    workspace = host.settings().workspace
    if connection.program is None:
        warn_once("the sandbox", f"`mode: sandbox` is for stdio servers, and {host.server} is a remote one")
    elif workspace is None:
        warn_once("the sandbox", f"`mode: sandbox` needs a `workspace` for the server {host.server}")
    else:
        with survive("the sandbox"):
            from mcp_specproxy.proxy.server_runner import ServerRunner
            from mcp_specproxy.sandboxed.executor import SandboxExecutor

            runner = partial(ServerRunner, host, connection, connection.program)
            executors.append(
                SandboxExecutor(host, workspace, runner, containers=connection.program.containers)
            )
    return executors


class McpAdapter:
    """The relay's `Watcher`. It sees each message, and passes on those that the core has no use for."""

    def __init__(
        self,
        conversations: Conversations,
        relay: Relay,
        connection: Connection,
        services: Services,
        hints: "Mapping[Core, Hints]",
    ) -> None:
        self._conversations = conversations
        self._relay = relay
        self._services = services
        self._hints = hints
        self._handshake = connection.handshake
        self._order = Order()
        self._writes = WritingRequests(conversations.begin_write, conversations.barrier)
        self._tools = ToolList(conversations, connection, services)
        self._calls: dict[RequestId, _ToolCall] = {}
        self._watch: ClientWatch | None = None
        self._unwatched_session = os.environ.get("CLAUDE_CODE_SESSION_ID") if services.peers else None

    async def from_client(self, message: Message) -> bool:
        if message.method == "tools/call" and message.params.get("name") == OBSERVE_TOOL:
            await self._start(self._answer_hook, message)
            return True
        if message.method == CLIENT_LEFT and message.origin:
            self._conversations.client_left(message.origin.connection)
            return True
        if self._handshake.saw_client(message):
            self._tools.facts_changed()
        if message.method == "tools/list":
            self._conversations.prepare(asker := self._sender(message))
            if not self._order.holds_write and (reply := self._tools.reply_for(asker, message)):
                self._relay.to_client(reply)
                return True

        if message.method == CANCELLED:
            if not self._order.holds(request_id := cancelled_id(message)):
                return self._cancel(request_id)
            await self._start(self._cancel_in_turn, self._order.turn_after(request_id), message)
        elif (
            message.method == FORECAST_METHOD and message.is_request and self._services.config.hints.forecast
        ):
            self._reply(message, self._conversations.for_context(self._identify(message)).forecast())
        elif message.method == "tools/call" and (found := await self._tool_call(message)):
            caller, decision = found
            if self._order.is_empty and not caller.core.may_wait:
                # A task of its own would add a quarter to the cost of relaying the call.
                await self._start_call(caller, decision)
            else:
                turn = self._order.take_turn(caller.id, writes=decision.writes)
                await self._start(self._call_in_turn, turn, caller, decision)
        elif may_write(message):
            self._tools.forget_reply()
            await self._start(self._send_in_turn, self._order.take_turn(message.id, writes=True), message)
        elif self._order.holds_write and not message.is_reply and message.method not in _UNORDERED:
            await self._start(self._send_in_turn, self._order.take_turn(message.id, writes=False), message)
        else:
            return False
        return True

    def from_upstream(self, message: Message, request: Message | None) -> bool:
        self._handshake.saw_upstream(message, request)
        self._writes.saw_upstream(message, request)
        if message.is_request:
            return self._refused(message)
        # A member of a batch has no bytes of its own, and is passed on with its batch.
        caller = self._calls.get(message.id) if message.id is not None and message.size else None
        if caller and caller.at_server:
            caller.at_server = False
            caller.core.end_call(caller, reply_of(message))
            return True
        if request and request.method == "tools/list":
            self._tools.saw_list(self._identify(request), request, message)
        elif message.method == "notifications/tools/list_changed":
            self._tools.changed()
        elif message.method in CHANGE_NOTICES:
            self._conversations.barrier()
        return False

    async def client_left(self) -> None:
        await self._order.drain()
        self._conversations.stop()

    async def _start(self, work: Callable[..., Awaitable[None]], *arguments: object) -> None:
        """Handle a message in a task, which runs before the next message is read unless it has to wait."""
        self._conversations.session.start_task("speculation", work, *arguments)
        await anyio.lowlevel.checkpoint()
        await self._order.drain(MAX_WAITING)

    def _identify(self, request: Message) -> Identity:
        return identify(request, self._handshake.meta_keys)

    def _sender(self, request: Message) -> Identity:
        """Whose call or list this is. The proxy's own requests for the list go out under the same name."""
        if self._handshake.saw_sender(sender := self._identify(request)):
            self._tools.facts_changed()
        if self._unwatched_session and self._handshake.client_name == CLAUDE_CODE:
            with survive("watching the client"):
                self._begin_watching(self._unwatched_session)
        return sender

    def _begin_watching(self, session_id: str) -> None:
        from mcp_specproxy.proxy.watching import ClientWatch

        assert self._services.peers
        self._unwatched_session = None
        self._watch = ClientWatch(
            self._conversations, self._handshake, session_id, self._services.peers.servers
        )
        self._conversations.session.watch = self._watch
        self._conversations.session.start_task("watching the client", self._watch.run)

    async def _tool_call(self, request: Message) -> "tuple[_ToolCall, Decision] | None":
        """None for a request that is too odd to follow. It is then relayed as a write."""
        sender = self._sender(request)
        if self._watch:
            self._watch.called(request)
        await self._tools.before_call()
        tool = request.params.get("name")
        arguments = request.params.get("arguments")
        if request.id is None or request.id in self._calls:
            return None
        if not isinstance(tool, str) or not isinstance(arguments, dict | None):
            return None
        core = self._conversations.for_call(sender)
        call = Call(core.policy.server, tool, arguments or {})
        if hints := self._hints.get(core):
            hints.saw_meta(request.meta)
        with survive("policy"), suppress(RecursionError):
            decision = core.policy.decide(call)
            if decision.writes:
                self._tools.forget_reply()
            caller = _ToolCall(
                call, request.id, request, core, self._relay, self._handshake, self._writes, self._calls
            )
            core.calls_waiting += 1
            self._calls[request.id] = caller
            return caller, decision
        return None

    async def _start_call(self, caller: "_ToolCall", decision: Decision) -> None:
        try:
            with survive("speculation"):
                await caller.core.start_call(caller, decision)
                return
        finally:
            caller.core.calls_waiting -= 1
        del self._calls[caller.id]
        if not caller.at_server:
            await self._send(caller.request)

    async def _call_in_turn(self, turn: Turn, caller: "_ToolCall", decision: Decision) -> None:
        async with turn:
            await self._start_call(caller, decision)

    async def _send_in_turn(self, turn: Turn, message: Message) -> None:
        async with turn:
            await self._send(message)

    async def _send(self, message: Message) -> None:
        with survive("barriers"):
            await self._writes.begin_for(message)
        self._relay.to_upstream(message)

    async def _cancel_in_turn(self, turn: Turn, notice: Message) -> None:
        async with turn:
            if not self._cancel(cancelled_id(notice)):
                self._relay.to_upstream(notice)

    def _cancel(self, request_id: RequestId) -> bool:
        """Whether the server does not know this request, and so must not hear of its cancellation."""
        self._writes.cancelled(request_id)
        if caller := self._calls.pop(request_id, None):
            caller.core.cancel_call(caller)
        return caller is not None and not caller.at_server

    def _refused(self, request: Message) -> bool:
        """Refuse a request of the server that only a speculation can have caused, and say whether it was.

        In the older era nothing says which call caused a request.
        """
        if request.method in _UNSEEN_REQUESTS:
            return False
        pending = self._relay.pending.values()
        may_be_real = self._writes.tasks_running or any(one.method != LISTEN for one in pending)
        cancelled_recently = time.monotonic() - self._relay.upstream.last_abandoned < CANCELLED_RECENTLY_S
        ours = (self._conversations.input_requested() or cancelled_recently) and not may_be_real
        if ours:
            self._relay.to_upstream(Message.failure(request.id, NEEDS_INPUT, INVALID_REQUEST))
        return ours

    async def _answer_hook(self, request: Message) -> None:
        """An edit is a barrier for every proxy before its hook returns: the next call can follow in 10 ms."""
        context = None
        peers = self._services.peers
        with survive("a hook's report"):
            wrapped = peers.servers if peers else [self._conversations.policy.server]
            arguments = as_object(request.params.get("arguments"))
            if asked := permission_request(arguments, now()):
                for listener in self._services.permission_listeners:
                    listener(asked)
            context = context_of(arguments, now(), wrapped)
            if isinstance(context, ClientAction) and context.writes:
                await self._conversations.barrier(everywhere=True).wait()
        # Only a reporter that asks for attachments will show them to the model.
        asks = isinstance(context, UserPrompt) and request.params["arguments"].get("attach") in (True, "true")
        if not asks:
            self._reply(request, {"content": []})
        if context or self._services.config.hints.push:
            core = self._conversations.for_context(self._identify(request))
            if hints := self._hints.get(core):
                hints.saw_meta(request.meta)
            if context:
                core.observe(context)
            if asks:
                self._reply(request, {"content": _blocks(await core.attachments(MAX_HOOK_CHARS))})

    def _reply(self, request: Message, result: JsonObject) -> None:
        if request.id is not None:
            era = {"resultType": "complete"} if f"{META}protocolVersion" in request.meta else {}
            self._relay.to_client(Message.of(id=request.id, result=result | era))


def _blocks(texts: Sequence[str]) -> list[JsonObject]:
    return [{"type": "text", "text": text} for text in texts]


class _ToolCall:
    """One `tools/call` request, as the core's `Caller`."""

    def __init__(
        self,
        call: Call,
        request_id: RequestId,
        request: Message,
        core: Core,
        relay: Relay,
        handshake: Handshake,
        writes: WritingRequests,
        unanswered: "dict[RequestId, _ToolCall]",
    ) -> None:
        self.call = call
        self.id = request_id
        self.request = request
        self.meta = request.meta
        if request.origin and request.origin.traceparent:
            self.meta = {"traceparent": request.origin.traceparent} | self.meta
        self.core = core
        self._sender = core.identity
        self.at_server = False
        self._relay = relay
        self._writes = writes
        self._unanswered = unanswered
        self._handshake = handshake
        self._revision = handshake.revision

    @property
    def may_match(self) -> bool:
        # While it waited, a later request may have brought other roots or another `_meta`.
        is_as_before = self._handshake.revision == self._revision and self.core.identity.asks_like(
            self._sender
        )
        return self.request.params.keys() <= _PLAIN_PARAMS and is_as_before

    def forward(self, forwarding: Forwarding) -> None:
        if forwarding.write:
            self._writes.add(self.id, forwarding.write)
        for key, value in forwarding.meta.items() if self.request.size <= MAX_EDITED_BYTES else ():
            with survive("trace context"):
                self.request = self.request.with_value(value, "params", "_meta", key)
        self.at_server = True
        self._relay.to_upstream(self.request)

    async def repeat(self) -> Reply:
        request = self._relay.upstream.ask(
            "tools/call", self.request.params, self.request.meta, self.request.origin
        )
        return reply_of(await request.reply())

    def progress(self, report: JsonObject) -> None:
        token = self.meta.get("progressToken")
        if token is not None:
            params = {**report, "progressToken": token}
            self._relay.to_client(Message.of(method="notifications/progress", params=params))

    def answer(self, reply: Reply, similar: Call | None) -> None:
        try:
            message = self._message_for(reply, similar)
        except MemoryError:
            message = Message.failure(self.id, OUT_OF_MEMORY)
        if self._unanswered.get(self.id) is self:
            del self._unanswered[self.id]
            self._relay.to_client(message)

    def _message_for(self, reply: Reply, similar: Call | None) -> Message:
        message: Message = reply.original
        if reply.is_cut and reply.result:
            message = message.with_value(reply.result["content"], "result", "content")
        if similar and message.abridged_result:
            message = message.with_value({"answers": similar.arguments}, "result", "_meta", LOSSY_META)
        if reply.attached:
            message = message.with_blocks(_blocks(reply.attached))
        return message if message.id == self.id else message.with_id(self.id)
