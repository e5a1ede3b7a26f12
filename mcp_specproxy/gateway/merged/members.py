"""The servers of a merged session: asking one or all of them, and combining their handshakes."""

import itertools
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import anyio
from anyio.abc import TaskGroup

from mcp_specproxy.calls import JsonObject, as_object
from mcp_specproxy.errors import logger
from mcp_specproxy.gateway.request_table import RequestTable
from mcp_specproxy.gateway.targets import Connect, Sink, Targets
from mcp_specproxy.identity import Origin
from mcp_specproxy.version import __version__
from mcp_specproxy.wire.handshake import TOOLS_CHANGED
from mcp_specproxy.wire.message import INTERNAL_ERROR, METHOD_NOT_FOUND, Message, RequestId
from mcp_specproxy.wire.protocol import ACKNOWLEDGED, INITIALIZED, SERVER_KEY, cancellation
from mcp_specproxy.wire.transport import Mailbox

# Well inside the 30 s that clients give a server to start, so that one that hangs costs only its own tools.
MEMBER_S = 10.0

T = TypeVar("T")


class MergedMember:
    """One server of a merged session. Its replies go to whoever asked, and the rest to the client."""

    def __init__(
        self,
        name: str,
        connect: Connect,
        client: Sink,
        questions: RequestTable[Sink],
        on_acknowledged: Callable[["MergedMember", Message], None],
    ) -> None:
        self.name = name
        self.backend = connect(name, self)
        self.greeting: JsonObject | None = None
        """Its answer to `initialize` or `server/discover`."""
        self._client = client
        self._questions = questions
        self._on_acknowledged = on_acknowledged
        self._waiting: dict[RequestId | None, Mailbox] = {}
        self._numbers = itertools.count(1)

    def offers(self, capability: str) -> bool:
        """Whether the server may have a capability. Without a greeting, only asking tells."""
        return self.greeting is None or capability in (self.greeting.get("capabilities") or ())

    async def ask(self, request: Message) -> Message:
        """Send a request and return its reply. If the caller is cancelled, so is the request."""
        box = Mailbox()
        self._waiting[request.id] = box
        try:
            self.backend.send(request)
            return await box.receive()
        finally:
            if self._waiting.pop(request.id, None):
                self.backend.send(cancellation(request.id, request.origin))

    async def ask_own(self, method: str, params: JsonObject, origin: Origin | None) -> Message:
        """Like `ask`, for a request that no client has sent."""
        request = Message.of(id=f"merged-{next(self._numbers)}", method=method, params=params)
        return await self.ask(request.sent_by(origin))

    def send(self, message: Message) -> None:
        if message.is_reply:
            if box := self._waiting.pop(message.id, None):
                box.send(message)
        elif message.method == ACKNOWLEDGED:
            self._on_acknowledged(self, message)
        else:
            self._client.send(self._questions.translate(self.backend, message))

    async def drain(self) -> None:
        await self._client.drain()


async def from_each(
    members: Sequence[MergedMember], ask: Callable[[MergedMember], Awaitable[T]]
) -> dict[MergedMember, T]:
    """Ask all members at once. Returns the answers that came in time, in the members' order."""
    answers: dict[MergedMember, T] = {}

    async def collect(member: MergedMember) -> None:
        with anyio.move_on_after(MEMBER_S):
            answers[member] = await ask(member)
            return
        logger.warning("%s: no answer in %.0f s; going on without it", member.name, MEMBER_S)

    async with anyio.create_task_group() as tasks:
        for member in members:
            tasks.start_soon(collect, member)
    return {member: answers[member] for member in members if member in answers}


SERVER_INFO = {"name": "specproxy", "version": __version__}
UNCACHED = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
"""For the stateless era. What is merged depends on the tenant, and on which servers are up."""
# Others, such as experimental ones, bring methods whose owner cannot be told.
ROUTED = ("tools", "prompts", "resources", "completions", "logging", "tasks", "extensions")


def union(parts: Iterable[Any]) -> JsonObject:
    """All that any of these objects offers."""
    merged: JsonObject = {}
    for part in parts:
        for key, value in as_object(part).items():
            old = merged.get(key)
            if isinstance(value, dict):
                merged[key] = union([old, value])
            elif isinstance(value, list) and isinstance(old, list):
                merged[key] = old + [item for item in value if item not in old]
            else:
                merged[key] = old or value
    return merged


def initialized(greetings: Mapping[str, JsonObject], asked_version: Any) -> JsonObject:
    """The merged result of `initialize`, with the oldest version that any member chose."""
    versions = [str(greeting.get("protocolVersion")) for greeting in greetings.values()]
    version = min(versions, default=asked_version)
    result = {"protocolVersion": version, "serverInfo": SERVER_INFO, **_offer(greetings)}
    # A reload can add servers.
    result["capabilities"] = union([{"tools": {"listChanged": True}}, result["capabilities"]])
    return result


def discovered(greetings: Mapping[str, JsonObject]) -> JsonObject:
    """The merged result of `server/discover`, with the versions that every member supports."""
    lists = [greeting.get("supportedVersions") or [] for greeting in greetings.values()]
    versions = [version for version in lists[0] if all(version in other for other in lists)]
    meta = {SERVER_KEY: SERVER_INFO}
    return {"supportedVersions": versions, "_meta": meta, **UNCACHED, **_offer(greetings)}


def _offer(greetings: Mapping[str, JsonObject]) -> JsonObject:
    offered = union(greeting.get("capabilities") for greeting in greetings.values())
    offer: JsonObject = {"capabilities": {key: value for key, value in offered.items() if key in ROUTED}}
    sections = [
        f"# {name}\n{greeting['instructions']}"
        for name, greeting in greetings.items()
        if greeting.get("instructions")
    ]
    if sections:
        offer["instructions"] = "\n\n".join(sections)
    return offer


class Members:
    """The servers behind one merged session."""

    def __init__(
        self, targets: Targets, make: Callable[[str], MergedMember], client: Sink, tasks: TaskGroup
    ) -> None:
        self._client = client
        self._tasks = tasks
        self._attempts: dict[MergedMember, tuple[anyio.Event, float]] = {}
        self._targets = targets
        self._make = make
        self._opening: Message | None = None
        self.known: dict[str, MergedMember] = {}

    @property
    def has_handshake(self) -> bool:
        return self._opening is not None

    def current(self) -> list[MergedMember]:
        """A member for each server that the tenant may use at this moment."""
        names = self._targets()
        self.known |= {name: self._make(name) for name in names if name not in self.known}
        return [self.known[name] for name in names]

    async def ready(self) -> list[MergedMember]:
        """The members that can take requests. One that missed the handshake gets another chance."""
        members = self.current()
        if not self.has_handshake:
            return members
        for member in members:
            if member.greeting is None and member not in self._attempts:
                self._attempts[member] = anyio.Event(), anyio.current_time() + MEMBER_S
                self._tasks.start_soon(self._greet, member)
        for ended, deadline in list(self._attempts.values()):
            with anyio.CancelScope(deadline=deadline):
                await ended.wait()
        return [member for member in members if member.greeting is not None]

    async def initialize(self, request: Message) -> Message:
        self._opening = request
        for member in self.current():
            member.greeting = None
        greetings = {member.name: member.greeting or {} for member in await self.ready()}
        result = initialized(greetings, request.params.get("protocolVersion"))
        return Message.of(id=request.id, result=result)

    async def discover(self, request: Message) -> Message:
        """Answer `server/discover`. A running server of the older era makes the client fall back."""
        replies = await from_each(
            self.current(), lambda member: member.ask_own("server/discover", request.params, request.origin)
        )
        greetings = {member.name: reply.result for member, reply in replies.items() if reply.result}
        for reply in replies.values():
            error = as_object(reply.body.get("error"))
            is_down = error.get("code") == INTERNAL_ERROR and "httpStatus" not in as_object(error.get("data"))
            if error and not is_down:
                return Message.of(id=request.id, error=error)
        if not greetings or len(replies) < len(self.current()):
            return Message.failure(request.id, "not every server is stateless", METHOD_NOT_FOUND)
        for member, reply in replies.items():
            member.greeting = reply.result
        return Message.of(id=request.id, result=discovered(greetings))

    async def _greet(self, member: MergedMember) -> None:
        """Make the handshake with a member. A slow one is waited for once, and joins when it is ready."""
        ended, deadline = self._attempts[member]
        opening = self._opening
        assert opening
        member.greeting = (await member.ask_own("initialize", opening.params, opening.origin)).result
        if member.greeting is not None:
            member.backend.send(Message.of(method=INITIALIZED).sent_by(opening.origin))
            if anyio.current_time() > deadline:
                self._client.send(TOOLS_CHANGED)
        del self._attempts[member]
        ended.set()
