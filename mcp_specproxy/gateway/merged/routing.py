"""All of a tenant's servers presented as one, with each request routed to its owner."""

import anyio
from anyio.abc import TaskGroup

from mcp_specproxy.bounded import remember
from mcp_specproxy.calls import OBSERVE_TOOL, JsonObject, as_object
from mcp_specproxy.errors import report_fault
from mcp_specproxy.gateway.merged.catalog import (
    KINDS,
    PROMPTS,
    RESOURCES,
    TEMPLATES,
    TOOLS,
    Kind,
    MergedCatalog,
)
from mcp_specproxy.gateway.merged.members import UNCACHED, Members, MergedMember, from_each
from mcp_specproxy.gateway.merged.subscriptions import Subscriptions
from mcp_specproxy.gateway.request_table import RequestTable
from mcp_specproxy.gateway.targets import Connect, Sink, Targets
from mcp_specproxy.wire.handshake import TOOLS_CHANGED
from mcp_specproxy.wire.message import METHOD_NOT_FOUND, Message, RequestId
from mcp_specproxy.wire.protocol import (
    CANCELLED,
    INITIALIZED,
    INVALID_PARAMS,
    LISTEN,
    cancelled_id,
    is_modern,
    task_of,
)

# A client polls its recent tasks; the owners of older ones are forgotten.
MAX_TASKS = 4096


class MergedRouter:
    """Answers a client's request by asking the server that owns its subject, or all of them."""

    def __init__(self, members: Members, subscriptions: Subscriptions) -> None:
        self._members = members
        self._subscriptions = subscriptions
        self._catalog = MergedCatalog()
        self._task_owners: dict[str, MergedMember] = {}

    async def answer(self, request: Message) -> Message:
        reference = as_object(request.params.get("ref"))
        match request.method:
            case "initialize":
                return await self._members.initialize(request)
            case "server/discover":
                return await self._members.discover(request)
            case "tools/call" if request.params.get("name") == OBSERVE_TOOL:
                return await self._observe(request)
            case "tools/call":
                return await self._by_name(request, TOOLS, request.params, "params")
            case "prompts/get":
                return await self._by_name(request, PROMPTS, request.params, "params")
            case "completion/complete" if "name" in reference:
                return await self._by_name(request, PROMPTS, reference, "params", "ref")
            case "completion/complete" | "resources/read" | "resources/subscribe" | "resources/unsubscribe":
                return await self._by_uri(request, str((reference or request.params).get("uri")))
            case "logging/setLevel" if not is_modern(request):
                return await self._to_all(request)
            case "ping" if not is_modern(request):
                return Message.of(id=request.id, result={})
            case "tasks/list":
                return await self._list_tasks(request)
            case method if method in KINDS:
                return await self._list(request, KINDS[method])
            case method if method == LISTEN:
                return await self._subscriptions.listen(request, await self._members.ready())
        if owner := self._task_owners.get(str(request.params.get("taskId"))):
            return await owner.ask(request)
        if "taskId" in request.params:
            return Message.failure(request.id, "there is no such task", INVALID_PARAMS)
        return Message.failure(request.id, f"no merged server takes {request.method}", METHOD_NOT_FOUND)

    async def _list(self, request: Message, kind: Kind) -> Message:
        entries = await self._catalog.gather(kind, await self._members.ready(), request)
        return Message.of(
            id=request.id, result={kind.field: entries} | (UNCACHED if is_modern(request) else {})
        )

    async def _list_tasks(self, request: Message) -> Message:
        owners = list(dict.fromkeys(self._task_owners.values()))
        replies = await from_each(owners, lambda member: member.ask(request))
        tasks = [task for reply in replies.values() for task in (reply.result or {}).get("tasks", [])]
        return Message.of(id=request.id, result={"tasks": tasks})

    async def _to_all(self, request: Message) -> Message:
        await from_each(await self._members.ready(), lambda member: member.ask(request))
        return Message.of(id=request.id, result={})

    async def _observe(self, request: Message) -> Message:
        replies = await from_each(await self._members.ready(), lambda member: member.ask(request))
        attached = [block for reply in replies.values() for block in (reply.result or {}).get("content", ())]
        era = {"resultType": "complete"} if is_modern(request) else {}
        return Message.of(id=request.id, result={"content": attached, **era})

    async def _by_name(self, request: Message, kind: Kind, holder: JsonObject, *path: str) -> Message:
        """Ask the owner of a tool or prompt. `holder` has its name, and lies at `path` in the request."""
        shown = str(holder.get("name"))
        if not self._catalog.owner(kind, shown):
            await self._list(request, kind)
        owner = self._catalog.owner(kind, shown)
        if not owner:
            return Message.failure(request.id, f"{shown} is not among the {kind.field}", INVALID_PARAMS)
        member, own_name = owner
        reply = await member.ask(request.with_value(own_name, *path, "name"))
        if task := task_of(reply.abridged_result or {}):
            remember(self._task_owners, task["taskId"], member, MAX_TASKS)
        return reply

    async def _by_uri(self, request: Message, uri: str) -> Message:
        if not self._catalog.owner_of_uri(uri):
            await self._list(request, RESOURCES)
            await self._list(request, TEMPLATES)
        if owner := self._catalog.owner_of_uri(uri):
            return await owner.ask(request)
        # A tool's result can link to a resource that no list has.
        reply = Message.failure(request.id, "no merged server has resources", INVALID_PARAMS)
        for member in await self._members.ready():
            if member.offers("resources"):
                reply = await member.ask(request)
                if reply.abridged_result is not None:
                    break
        return reply


class Merged:
    """A client's session with all of its tenant's servers as one."""

    def __init__(self, targets: Targets, connect: Connect, client: Sink, tasks: TaskGroup) -> None:
        self._client = client
        self._tasks = tasks
        self._questions = RequestTable[Sink](aliases_progress=False)
        """The servers' requests to the client."""
        subscriptions = Subscriptions(client)

        def new_member(name: str) -> MergedMember:
            return MergedMember(name, connect, subscriptions, self._questions, subscriptions.acknowledged)

        self._members = Members(targets, new_member, client, tasks)
        self._router = MergedRouter(self._members, subscriptions)
        self._answering: dict[RequestId | None, anyio.CancelScope] = {}
        self._calls: set[anyio.Event] = set()
        self._targets = targets
        self._announced = list(targets())

    def send(self, message: Message) -> None:
        if message.is_reply:
            if question := self._questions.pop(message.id, None):
                question.sender.send(question.own_reply(message))
        elif message.is_request:
            scope = anyio.CancelScope()
            self._answering[message.id] = scope
            done = anyio.Event()
            if message.method != LISTEN:
                self._calls.add(done)
            self._tasks.start_soon(self._answer, message, scope, done)
        elif message.method == CANCELLED:
            if cancelled := self._answering.get(cancelled_id(message)):
                cancelled.cancel()
        elif message.method != INITIALIZED:
            for member in self._members.known.values():
                member.backend.send(message)

    async def drain(self) -> None:
        """Never wait: one member that has stopped reading must not hold up the others."""

    async def answered(self) -> None:
        """Return when every call so far has had its reply."""
        for done in list(self._calls):
            await done.wait()

    def close(self) -> None:
        for scope in self._answering.values():
            scope.cancel()
        for member in self._members.known.values():
            member.backend.close()

    def reconfigured(self) -> None:
        for member in self._members.known.values():
            member.backend.reconfigured()
        before = self._announced
        self._announced = list(self._targets())
        if self._members.has_handshake and before != self._announced:
            self._client.send(TOOLS_CHANGED)

    async def _answer(self, request: Message, scope: anyio.CancelScope, done: anyio.Event) -> None:
        try:
            with scope:
                if not scope.cancel_called:
                    self._client.send(await self._router.answer(request))
        except Exception as error:
            report_fault("merging servers", error)
            self._client.send(Message.failure(request.id, "the servers' answers could not be merged"))
        finally:
            done.set()
            self._calls.discard(done)
            if self._answering.get(request.id) is scope:
                del self._answering[request.id]
