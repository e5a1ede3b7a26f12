"""One connection to one server, which outlasts the server's crashes and changes of its settings.

Each start of the server is an `UpstreamInstance` with a session of its own, so no speculation outlives it.
A request belongs to one instance, and is never sent to another.
"""

import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from functools import partial

import anyio
from anyio.abc import TaskGroup

from mcp_specproxy.errors import UserError, logger, report_fault
from mcp_specproxy.faults import first_cause
from mcp_specproxy.gateway.request_table import RequestTable
from mcp_specproxy.gateway.targets import ServerTarget, Sink, Targets
from mcp_specproxy.wire.handshake import TOOLS_CHANGED, SetupMessages
from mcp_specproxy.wire.message import Message, RequestId, as_id
from mcp_specproxy.wire.protocol import ACKNOWLEDGED, CANCELLED, LISTEN, SUBSCRIPTION_KEY, cancelled_id
from mcp_specproxy.wire.transport import Mailbox

# A caller waits out a back-off this short, and is told at once about a longer one.
PATIENCE_S = 2.0


class UpstreamInstance:
    """One run of a server, with the requests that it has yet to answer."""

    def __init__(
        self,
        target: ServerTarget,
        replay: Iterable[Message],
        on_message: "Callable[[UpstreamInstance, Message, Message | None], None]",
        drain: Callable[[], Awaitable[None]],
    ) -> None:
        """`replay` goes first. `on_message` gets what the server says, with the request that it answers."""
        self.target = target
        self.inbox = Mailbox()
        self.has_served = False
        self._on_message = on_message
        self._drain = drain
        self._pending: dict[RequestId | None, Message] = {}
        self._acknowledged: set[RequestId | None] = set()
        self._replay = deque(replay)
        self._replaying: Message | None = None
        self._held: list[Message] = []
        self._is_retired = False
        self._replay_next()

    def submit(self, message: Message) -> None:
        """Queue a client's message for the server, behind the replayed handshake."""
        if message.id is not None:
            self._pending[message.id] = message
        if self._replaying:
            self._held.append(message)
        else:
            self.inbox.send(message)

    def cancel(self, notice: Message) -> None:
        """Pass on a cancellation, if it names a request that this instance has."""
        if self._pending.pop(cancelled_id(notice), None):
            self.submit(notice)
            self._end_if_done()

    def retire(self) -> list[Message]:
        """End once the pending calls are answered. Returns the subscriptions, which never would be."""
        subscriptions = [request for request in self._pending.values() if request.method == LISTEN]
        self._pending = {key: request for key, request in self._pending.items() if request.method != LISTEN}
        self._is_retired = True
        self._end_if_done()
        return subscriptions

    def resume(self, subscriptions: list[Message]) -> None:
        """Take over subscriptions that the client has already seen acknowledged."""
        for request in subscriptions:
            self._acknowledged.add(request.id)
            self.submit(request)

    def fail_pending(self, text: str) -> None:
        self.inbox.close(text)
        for request_id in list(self._pending):
            self.send(Message.failure(request_id, text))

    async def receive(self) -> Message:
        return await self.inbox.receive()

    async def drain(self) -> None:
        await self._drain()

    def send(self, message: Message) -> None:
        """Pass on a message of the server, unless it concerns only the replay."""
        if message.method == ACKNOWLEDGED and as_id(message.meta.get(SUBSCRIPTION_KEY)) in self._acknowledged:
            return
        if message.method:
            self._on_message(self, message, None)
        elif self._replaying and message.id == self._replaying.id:
            if self._replaying.method == "initialize" and message.result is None:
                self.inbox.close("it refused the handshake")
            else:
                self._replay_next()
        elif request := self._pending.pop(message.id, None):
            if message.abridged_result is not None:
                self.has_served = True
            self._on_message(self, message, request)
            self._end_if_done()

    def _replay_next(self) -> None:
        self._replaying = None
        while self._replay:
            step = self._replay.popleft()
            self.inbox.send(step)
            if step.is_request:
                self._replaying = step
                return
        for message in self._held:
            self.inbox.send(message)
        self._held.clear()

    def _end_if_done(self) -> None:
        if self._is_retired and not self._pending:
            self.inbox.close("its settings changed")


class Supervisor:
    """Starts a server when it is needed, and starts it again after a crash or a change of config."""

    def __init__(self, name: str, targets: Targets, client: Sink, tasks: TaskGroup) -> None:
        self.setup = SetupMessages()
        """The client's handshake and later settings, which each start of the server is told again."""
        self._name = name
        self._targets = targets
        self._client = client
        self._tasks = tasks
        self._questions = RequestTable[Sink](aliases_progress=False)
        """The server's requests to the client. Each start of the server may use the same ids again."""
        self._instances: list[UpstreamInstance] = []
        self._current: UpstreamInstance | None = None
        self._starts = 0
        self._is_closed = False

    def send(self, message: Message) -> None:
        if message.is_reply:
            if question := self._questions.pop(message.id, None):
                question.sender.send(question.own_reply(message))
        elif message.is_request:
            self._request(message)
        elif message.method == CANCELLED:
            for instance in self._instances:
                instance.cancel(message)
        else:
            self.setup.note(message)
            if self._current:
                self._current.submit(message)

    async def drain(self) -> None:
        if self._current:
            await self._current.inbox.drain()

    def close(self) -> None:
        self._is_closed = True
        for instance in self._instances:
            instance.inbox.close("the session was closed")

    def reconfigured(self) -> None:
        """Retire the running instance if its settings have changed, and move its subscriptions."""
        old = self._current
        target = self._targets().get(self._name)
        if old and old.target is not target:
            self._current = None
            subscriptions = old.retire()
            if target is None:
                for request in subscriptions:
                    self._request(request)
            elif subscriptions or self.setup.is_done:
                self._start(target).resume(subscriptions)

    def _request(self, request: Message) -> None:
        if self._current:
            self._current.submit(request)
            return
        target = self._targets().get(self._name)
        if self._is_closed or target is None:
            self._client.send(Message.failure(request.id, f"{self._name} is no longer served"))
        elif target.backoff.remaining() > PATIENCE_S:
            text = f"{self._name} keeps failing, and is started again in {target.backoff.remaining():.0f} s"
            self._client.send(Message.failure(request.id, text))
        else:
            self._start(target).submit(request)

    def _start(self, target: ServerTarget) -> UpstreamInstance:
        self._starts += 1
        instance = UpstreamInstance(target, self.setup.replay(), self._on_message, self._client.drain)
        self._current = instance
        self._instances.append(instance)
        self._tasks.start_soon(self._run, instance)
        if self.setup.is_done and self._starts > 1:
            self._client.send(TOOLS_CHANGED)
        return instance

    def _on_message(self, instance: UpstreamInstance, message: Message, request: Message | None) -> None:
        if request is None:
            message = self._questions.translate(instance.inbox, message, keep_id=self._starts == 1)
        elif message.abridged_result is not None:
            self.setup.note(request)
            instance.target.backoff.succeeded()
        self._client.send(message)

    async def _run(self, instance: UpstreamInstance) -> None:
        await anyio.sleep(instance.target.backoff.remaining())
        on_gone = partial(self._on_gone, instance, time.monotonic())
        try:
            await instance.target.relay(instance, on_gone)
        except Exception as error:
            cause = first_cause(error)
            if not isinstance(cause, UserError):
                report_fault("an upstream", cause)
            on_gone(str(cause))
        finally:
            on_gone("it was stopped")
            self._instances.remove(instance)
            self._questions.cancel_all(instance.inbox)

    def _on_gone(self, instance: UpstreamInstance, started_at: float, cause: str) -> None:
        if self._current is instance and not self._is_closed:
            self._current = None
            instance.target.backoff.failed(started_at)
            logger.warning("%s: %s", self._name, cause)
            # Subscriptions should resume unasked. A server that only ever dies waits for the next request.
            if instance.has_served and self.setup.is_done:
                self._start(instance.target)
        instance.fail_pending(f"{self._name} did not answer: {cause}")
