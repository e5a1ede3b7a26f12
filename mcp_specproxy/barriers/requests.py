"""How long an MCP request counts as a write: for as long as the server may be working on it."""

import time
from collections.abc import Awaitable, Callable, Hashable

from mcp_specproxy.barriers.writes import Write
from mcp_specproxy.calls import as_object
from mcp_specproxy.wire.message import Message, RequestId
from mcp_specproxy.wire.protocol import is_answer, may_write, task_of

# A server may ignore a cancellation, and then owes no reply. Nothing shows when it has finished.
CANCELLED_WRITE_S = 30.0
# A write that was given up as too slow is a long one, so the wait is repeated for each stretch that it ran.
STRETCH_S = 5.0
LONGEST_CANCELLED_WRITE_S = 600.0
# A notification gets no reply either, but is acted on at once.
NOTIFICATION_S = 0.25
# A client may never ask how a task ended.
LONGEST_TASK_S = 3600.0

_TASK_ENDS = ("completed", "failed", "cancelled")


class WritingRequests:
    """The open writes of one connection, each under its request's id or its task's."""

    def __init__(self, begin: Callable[[], Awaitable[Write]], barrier: Callable[[], object]) -> None:
        self._begin = begin
        self._barrier = barrier
        self._writes: dict[Hashable, list[Write]] = {}

    @property
    def tasks_running(self) -> bool:
        return any(isinstance(name, tuple) and self._open(name) for name in self._writes)

    def add(self, name: Hashable, write: Write) -> None:
        self._writes = {other: self._open(other) for other in self._writes if self._open(other)}
        self._writes.setdefault(name, []).append(write)

    async def begin_for(self, message: Message) -> None:
        """Publish the writes in a message that the core does not follow: a batch, or an unknown method."""
        for part in message.parts():
            if may_write(part) and part.is_request:
                self.add(part.id, await self._begin())
            elif may_write(part):
                (await self._begin()).end_after(NOTIFICATION_S)

    def cancelled(self, request_id: RequestId | None) -> None:
        for write in self._open(request_id):
            stretches = 1 + (time.monotonic() - write.began) // STRETCH_S
            write.end_after(min(stretches * CANCELLED_WRITE_S, LONGEST_CANCELLED_WRITE_S))

    def saw_upstream(self, message: Message, request: Message | None) -> None:
        """End the write that a server's message shows to be over, or follow it into a task."""
        report = message.abridged_result or message.params
        task = task_of(report) if report else None
        if request and request.method == "tasks/result":
            self._end(("task", str(request.params.get("taskId"))))
        elif task and task.get("status") in _TASK_ENDS:
            self._end(("task", task["taskId"]))
        elif task and message.is_reply and not is_answer(report):
            for write in self._writes.pop(message.id, ()):
                self.add(("task", task["taskId"]), write)
                write.end_after(LONGEST_TASK_S)
        if not message.is_reply:
            return
        if as_object(as_object(message.body.get("error")).get("data")).get("mayStillRun"):
            # The connection to a remote server broke, which says nothing about the write.
            self.cancelled(message.id)
            return
        if request is None and not self._open(message.id):
            # The late reply to a cancelled call, which may have been a write that outlasted its wait.
            self._barrier()
        self._end(message.id)

    def _open(self, name: Hashable) -> list[Write]:
        return [write for write in self._writes.get(name, ()) if write.is_open]

    def _end(self, name: Hashable) -> None:
        for write in self._writes.pop(name, ()):
            write.end()
