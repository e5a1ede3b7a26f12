"""One `tools/call` request, from the moment when the core hears of it until the client has its reply."""

from collections.abc import Sequence

from mcp_specproxy.barriers.requests import WritingRequests
from mcp_specproxy.calls import Call, JsonObject, Reply
from mcp_specproxy.core.core import Core
from mcp_specproxy.core.interfaces import Caller, Forwarding
from mcp_specproxy.errors import survive
from mcp_specproxy.wire.handshake import Handshake
from mcp_specproxy.wire.incoming import OUT_OF_MEMORY
from mcp_specproxy.wire.message import Message, RequestId
from mcp_specproxy.wire.protocol import (
    reply_of,
)
from mcp_specproxy.wire.relay import Relay

LOSSY_META = "specproxy/lossy"
# A larger request gets no trace context, because editing it would hold up the event loop.
MAX_EDITED_BYTES = 256 * 1024
# The part of relaying that the proxy cannot time: two more hops. See `benchmarks/relay_overhead.py`.
HOPS_S = 0.0005

# A call with any other parameter, such as `task` or a retry's `inputResponses`, is never matched.
_PLAIN_PARAMS = {"name", "arguments", "_meta"}


def text_blocks(texts: Sequence[str]) -> list[JsonObject]:
    return [{"type": "text", "text": text} for text in texts]


class ToolCall(Caller):
    """One `tools/call` request, as the core's `Caller`."""

    can_repeat = True

    def __init__(
        self,
        call: Call,
        request_id: RequestId,
        request: Message,
        core: Core,
        relay: Relay,
        handshake: Handshake,
        writes: WritingRequests,
        unanswered: "dict[RequestId, ToolCall]",
    ) -> None:
        self.call = call
        self.id = request_id
        self.request = request
        self.delayed_since = request.received - HOPS_S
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
        return (
            self.request.params.keys() <= _PLAIN_PARAMS
            and self._handshake.revision == self._revision
            and self.core.identity.asks_like(self._sender)
        )

    def forward(self, forwarding: Forwarding) -> None:
        if forwarding.write:
            self._writes.add(self.id, forwarding.write)
        if self.request.size <= MAX_EDITED_BYTES:
            for key, value in forwarding.meta.items():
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

    def answer(self, reply: Reply) -> None:
        try:
            message = self._message_for(reply)
        except MemoryError:
            message = Message.failure(self.id, OUT_OF_MEMORY)
        if self._unanswered.get(self.id) is self:
            del self._unanswered[self.id]
            self._relay.to_client(message)

    def _message_for(self, reply: Reply) -> Message:
        message: Message = reply.original
        if reply.is_cut and reply.result:
            message = message.with_value(reply.result["content"], "result", "content")
        if reply.similar and message.abridged_result:
            message = message.with_value({"answers": reply.similar.arguments}, "result", "_meta", LOSSY_META)
        if reply.attached:
            message = message.with_blocks(text_blocks(reply.attached))
        return message if message.id == self.id else message.with_id(self.id)
