"""Turning one connection's JSON-RPC messages into calls, context and barriers for its cores."""

import os
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING

import anyio

from mcp_specproxy.attach.announcement import GREETINGS, announced, mark_for
from mcp_specproxy.attach.holding import AttachingHook
from mcp_specproxy.barriers.requests import WritingRequests
from mcp_specproxy.calls import OBSERVE_TOOL, Call, JsonObject, as_object
from mcp_specproxy.clients.catalog import CLAUDE_CODE
from mcp_specproxy.clients.hooks import context_of, permission_request
from mcp_specproxy.clock import now
from mcp_specproxy.context import ClientAction, UserPrompt
from mcp_specproxy.core.conversations import Conversations
from mcp_specproxy.core.core import Core
from mcp_specproxy.errors import survive
from mcp_specproxy.identity import Identity
from mcp_specproxy.policy.decision import Decision
from mcp_specproxy.proxy.executor import ServerLink
from mcp_specproxy.proxy.forecast import forecast
from mcp_specproxy.proxy.order import Order, Turn
from mcp_specproxy.proxy.tool_call import ToolCall, text_blocks
from mcp_specproxy.proxy.tool_list import ToolList
from mcp_specproxy.wire.message import INVALID_REQUEST, Message, RequestId
from mcp_specproxy.wire.naming import identify
from mcp_specproxy.wire.protocol import (
    CANCELLED,
    CHANGE_NOTICES,
    CLIENT_LEFT,
    LISTEN,
    META,
    cancelled_id,
    may_write,
    reply_of,
)
from mcp_specproxy.wire.relay import Relay
from mcp_specproxy.wire.upstream import NEEDS_INPUT

if TYPE_CHECKING:
    from mcp_specproxy.proxy.watching import ClientWatch

FORECAST_METHOD = "specproxy/forecast"
# A speculation that was cancelled this recently may still be running, and may still ask for input.
CANCELLED_RECENTLY_S = 5.0
# With this many messages waiting for their turn, no more are read.
MAX_WAITING = 256
# Claude Code puts a hook's longer output into a file.
MAX_HOOK_CHARS = 9000
# What a client spends on running a hook, beside the wait for its answer. See `benchmarks/shell_overhead.py`.
HOOK_S = 0.002

# A client answers these by itself, without the user or the model.
_UNSEEN_REQUESTS = ("ping", "roots/list")
# Like replies, these neither see nor change what a write does, so they wait for nothing.
_UNORDERED = ("ping", "notifications/progress", "notifications/tasks/status")


class MessageHandler:
    """The relay's `Watcher`. It sees each message, and passes on those that the core has no use for."""

    def __init__(self, conversations: Conversations, relay: Relay, link: ServerLink) -> None:
        connection = conversations.connection
        self._conversations = conversations
        self._connection = connection
        self._services = connection.services
        self._relay = relay
        self._handshake = link.handshake
        self._order = Order()
        self._writes = WritingRequests(connection.begin_write, connection.barrier)
        self._tools = ToolList(conversations, link)
        self._calls: dict[RequestId, ToolCall] = {}
        self._watch: ClientWatch | None = None
        self._unwatched_session = os.environ.get("CLAUDE_CODE_SESSION_ID") if self._services.peers else None

    async def from_client(self, message: Message) -> bool:
        """Returns False for a message that the relay is to pass on as it came."""
        method = message.method
        if method == "tools/call" and message.params.get("name") == OBSERVE_TOOL:
            await self._start(self._answer_hook, message)
            return True
        if method == CLIENT_LEFT and message.origin:
            self._conversations.client_left(message.origin.connection)
            return True
        if self._handshake.saw_client(message):
            self._tools.facts_changed()
        if method == "tools/call" and await self._follow_call(message):
            return True
        if method == "tools/list" and self._answer_list(message):
            return True
        if method == CANCELLED:
            return await self._take_cancellation(message)
        if method == FORECAST_METHOD and message.is_request and self._services.config.hints.forecast:
            self._reply(message, forecast(self._conversations.for_context(self._identify(message))))
            return True
        if may_write(message):
            self._tools.forget_reply()
            await self._start(self._send_in_turn, self._order.take_turn(message.id, writes=True), message)
            return True
        if self._order.holds_write and not message.is_reply and method not in _UNORDERED:
            await self._start(self._send_in_turn, self._order.take_turn(message.id, writes=False), message)
            return True
        return False

    def from_upstream(self, message: Message, request: Message | None) -> bool:
        self._handshake.saw_upstream(message, request)
        self._writes.saw_upstream(message, request)
        if message.is_request:
            return self._refused(message)
        # A member of a batch has no bytes of its own, and is passed on with its batch.
        caller = self._calls.get(message.id) if message.id is not None and message.size else None
        if caller and caller.at_server:
            caller.at_server = False
            caller.core.calls.end(caller, reply_of(message))
            return True
        if request and request.method == "tools/list":
            self._tools.saw_list(self._identify(request), request, message)
        elif message.method == "notifications/tools/list_changed":
            self._tools.changed()
        elif message.method in CHANGE_NOTICES:
            self._connection.barrier()
        elif request and request.method in GREETINGS:
            return self._announce_attachments(request, message)
        return False

    def _announce_attachments(self, request: Message, reply: Message) -> bool:
        """Send the reply to a handshake with a word on attachments, if there may be any. Says if it has."""
        if not self._connection.settings.attaches or self._services.shadow or not reply.size:
            return False
        amended = announced(mark_for(self._services.scope), request.method, reply)
        if amended is not reply:
            self._relay.to_client(amended)
        return amended is not reply

    async def client_left(self) -> None:
        await self._order.drain()
        self._conversations.stop()

    async def _start(self, work: Callable[..., Awaitable[None]], *arguments: object) -> None:
        """Handle a message in a task, which runs before the next message is read unless it has to wait."""
        self._connection.start_task("speculation", work, *arguments)
        await anyio.lowlevel.checkpoint()
        await self._order.drain(MAX_WAITING)

    def _identify(self, request: Message) -> Identity:
        return identify(request, self._handshake.meta_keys)

    def _sender(self, request: Message) -> Identity:
        """Whose call or list this is. The proxy's own requests for the list go out under the same name."""
        sender = self._identify(request)
        if self._handshake.saw_sender(sender):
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
        self._connection.writes.watch = self._watch
        self._connection.start_task("watching the client", self._watch.run)

    def _answer_list(self, request: Message) -> bool:
        """Answer a `tools/list` from the server's latest answer, if that still holds."""
        asker = self._sender(request)
        self._conversations.prepare(asker)
        reply = None if self._order.holds_write else self._tools.reply_for(asker, request)
        if reply:
            self._relay.to_client(reply)
        return reply is not None

    async def _follow_call(self, request: Message) -> bool:
        """Give a `tools/call` to its core. False for one too odd to follow, which is relayed as a write."""
        sender = self._sender(request)
        if self._watch:
            self._watch.called(request)
        await self._tools.before_call()
        tool = request.params.get("name")
        arguments = request.params.get("arguments")
        if request.id is None or request.id in self._calls:
            return False
        if not isinstance(tool, str) or not isinstance(arguments, dict | None):
            return False
        core = self._conversations.for_call(sender)
        call = Call(self._connection.server, tool, arguments or {})
        self._note_response(core, request)
        decision = None
        with survive("policy"), suppress(RecursionError):
            decision = core.policy.decide(call)
        if decision is None:
            return False
        if decision.writes:
            self._tools.forget_reply()
        caller = ToolCall(
            call, request.id, request, core, self._relay, self._handshake, self._writes, self._calls
        )
        core.calls.waiting += 1
        self._calls[request.id] = caller
        if self._order.is_empty and not core.calls.may_wait:
            # A task of its own would add a quarter to the cost of relaying the call.
            await self._start_call(caller, decision)
        else:
            turn = self._order.take_turn(caller.id, writes=decision.writes)
            await self._start(self._call_in_turn, turn, caller, decision)
        return True

    def _note_response(self, core: Core, request: Message) -> None:
        """Tell the hints, if there are any, which of the inference engine's responses is under way."""
        if self._services.config.hints.push:
            from mcp_specproxy.proxy.hints import Hints

            if hints := core.find(Hints):
                hints.saw_meta(request.meta)

    async def _start_call(self, caller: ToolCall, decision: Decision) -> None:
        try:
            with survive("speculation"):
                await caller.core.calls.start(caller, decision)
                return
        finally:
            caller.core.calls.waiting -= 1
        del self._calls[caller.id]
        if not caller.at_server:
            await self._send(caller.request)

    async def _call_in_turn(self, turn: Turn, caller: ToolCall, decision: Decision) -> None:
        async with turn:
            await self._start_call(caller, decision)

    async def _send_in_turn(self, turn: Turn, message: Message) -> None:
        async with turn:
            await self._send(message)

    async def _send(self, message: Message) -> None:
        with survive("barriers"):
            await self._writes.begin_for(message)
        self._relay.to_upstream(message)

    async def _take_cancellation(self, notice: Message) -> bool:
        request_id = cancelled_id(notice)
        if request_id is None:
            return False
        if not self._order.holds(request_id):
            return self._cancel(request_id)
        await self._start(self._cancel_in_turn, self._order.turn_after(request_id), request_id, notice)
        return True

    async def _cancel_in_turn(self, turn: Turn, request_id: RequestId, notice: Message) -> None:
        async with turn:
            if not self._cancel(request_id):
                self._relay.to_upstream(notice)

    def _cancel(self, request_id: RequestId) -> bool:
        """Whether the server does not know this request, and so must not hear of its cancellation."""
        self._writes.cancelled(request_id)
        if caller := self._calls.pop(request_id, None):
            caller.core.calls.cancel(caller)
        return caller is not None and not caller.at_server

    def _refused(self, request: Message) -> bool:
        """Refuse a request of the server that only a speculation can have caused, and say whether it was.

        In the older era nothing says which call caused a request.
        """
        if request.method in _UNSEEN_REQUESTS:
            return False
        pending = self._relay.pending.values()
        may_be_real = self._writes.tasks_running or any(sent.method != LISTEN for sent in pending)
        cancelled_recently = time.monotonic() - self._relay.upstream.last_abandoned < CANCELLED_RECENTLY_S
        ours = (self._connection.input_requested() or cancelled_recently) and not may_be_real
        if ours:
            self._relay.to_upstream(Message.failure(request.id, NEEDS_INPUT, INVALID_REQUEST))
        return ours

    async def _answer_hook(self, request: Message) -> None:
        """An edit is a barrier for every proxy before its hook returns: the next call can follow in 10 ms."""
        context = None
        peers = self._services.peers
        with survive("a hook's report"):
            wrapped = peers.servers if peers else [self._connection.server]
            arguments = as_object(request.params.get("arguments"))
            if asked := permission_request(arguments, now()):
                for listener in self._services.permission_listeners:
                    listener(asked)
            context = context_of(arguments, now(), wrapped)
            if isinstance(context, ClientAction) and context.writes:
                await self._connection.barrier(everywhere=True).wait()
        # Only a reporter that asks for attachments will show them to the model.
        asks = isinstance(context, UserPrompt) and request.params["arguments"].get("attach") in (True, "true")
        delay_s = HOOK_S + now() - request.received
        if not asks:
            self._reply(request, {"content": []})
        if context or self._services.config.hints.push:
            core = self._conversations.for_context(self._identify(request))
            self._note_response(core, request)
            if context:
                core.observe(context)
                core.driver.report(core.engine.delayed, delay_s)
            if asks:
                hook = core.find(AttachingHook)
                assert hook
                self._reply(request, {"content": text_blocks(await hook.texts(MAX_HOOK_CHARS))})

    def _reply(self, request: Message, result: JsonObject) -> None:
        if request.id is not None:
            era = {"resultType": "complete"} if f"{META}protocolVersion" in request.meta else {}
            self._relay.to_client(Message.of(id=request.id, result=result | era))
