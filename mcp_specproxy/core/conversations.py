"""The conversations on one connection to a server: finding a call's core, and ending it."""

from collections import Counter
from collections.abc import AsyncIterator, Hashable, Sequence
from contextlib import asynccontextmanager
from functools import partial

import anyio

from mcp_specproxy.bounded import remember
from mcp_specproxy.calls import JsonObject
from mcp_specproxy.clock import now
from mcp_specproxy.config.servers import ServerSettings
from mcp_specproxy.context import CallStarted, Context
from mcp_specproxy.core.adapter import Adapter
from mcp_specproxy.core.connection import Connection
from mcp_specproxy.core.core import Core
from mcp_specproxy.core.directory import Member
from mcp_specproxy.core.observers import Observers
from mcp_specproxy.core.services import Services
from mcp_specproxy.errors import survive, surviving
from mcp_specproxy.identity import Identity
from mcp_specproxy.policy.decision import Facts
from mcp_specproxy.policy.policy import Policy

# A dead store or collector must not hold up shutdown.
CLOSE_TIMEOUT_S = 2.0
# Calls that come closer together than this belong to one turn, so a trace id that they share shows nothing.
TURN_S = 0.2
MAX_TRACES = 1024


@asynccontextmanager
async def open_conversations(
    server: str,
    settings: ServerSettings,
    services: Services,
    adapter: Adapter,
    unfinished: list[Hashable] | None = None,
) -> AsyncIterator["Conversations"]:
    """The conversations with one server on one connection. On exit it saves what was learned.

    Writes that are still open are then ended; or, if `unfinished` is given, their tokens are left there.
    """
    conversations = None
    try:
        async with anyio.create_task_group() as tasks:
            conversations = Conversations(Connection(Policy(server, settings), services, tasks), adapter)
            try:
                yield conversations
            finally:
                with survive("closing"):
                    conversations._end_all()
                tasks.cancel_scope.cancel()
    finally:
        with anyio.move_on_after(CLOSE_TIMEOUT_S, shield=True):
            if conversations:
                await conversations._save(unfinished)


class _Conversation(Member):
    is_here = True

    def __init__(self, owner: "Conversations", identity: Identity) -> None:
        super().__init__(owner.connection.server, identity)
        self.core = Core(
            owner.connection, identity, partial(owner._share, self), owner._adapter.why_not_guessed
        )
        self.core.start(owner._adapter.observers(self.core))
        self._owner = owner

    @property
    def size(self) -> int:
        return self.core.size

    def hear(self, context: Context) -> None:
        self.core.observe(context, shared=False)

    def hear_of_write(self) -> None:
        self.core.on_write_to_other_server()

    def end(self, *, is_idle: bool) -> bool:
        if self.core.calls.is_busy or self._owner._lasts(self, is_idle=is_idle):
            return False
        self._owner._end(self)
        return True


class Conversations:
    """Opens a core for each conversation, and ends it. Make this with `open_conversations`."""

    def __init__(self, connection: Connection, adapter: Adapter) -> None:
        self.connection = connection
        services = connection.services
        self._services = services
        self._adapter = adapter
        self._directory = services.directory
        self._open: dict[Hashable, _Conversation] = {}
        self._names: Counter[Hashable] = Counter()
        self._latest: dict[tuple[str, str], _Conversation] = {}
        """By user and client's session, the conversation last used among those that were given no name."""
        self._newest: _Conversation | None = None
        self._listed_only: dict[Hashable, _Conversation] = {}
        """By name, the conversations that were opened for a tool list, and have not been used since."""
        self._ending: set[Core] = set()
        self._first: Hashable | None = None
        """The name of the connection's first conversation."""
        self._traces: dict[str, float] = {}
        """When each trace id was first seen."""
        self._traces_repeat = False
        self._context_lacks_names = False
        self._directory.settings = services.config.conversations
        if services.peers:
            self._directory.local_venues[connection.server] = self
        connection.executors = adapter.open(connection)
        self._executors = Observers()
        self._executors.add(connection.executors)
        connection.start_task("observers", self._executors.run)
        connection.start_task("conversations", self._directory.keep_sweeping)

    # Finding a conversation

    def for_call(self, identity: Identity) -> Core:
        """The core that a call belongs to. From now on its guesses carry this call's lasting `_meta`."""
        if identity.naming == "trace":
            self._traces_repeat |= now() - self._traces.get(identity.name, now()) > TURN_S
        conversation = self._find(identity)
        if conversation.identity.key == identity.key:
            conversation.identity = identity
            conversation.core.identify(identity)
        return conversation.core

    def for_context(self, identity: Identity) -> Core:
        """The core that a prompt or a hook's report belongs to. Without a name, that is the user's latest."""
        return self._for_context(identity).core

    def latest(self, otherwise: Identity) -> Core:
        """The core that was used last, on a connection with one client. If there is none, one is opened."""
        return (self._newest or self._for_context(otherwise)).core

    def prepare(self, identity: Identity) -> None:
        """A client has listed the tools. If that shows which conversation follows, get ready for it."""
        if self._open and (identity.naming != "given" or self._names[identity.label]):
            return
        self._listed_only[identity.label] = self._find(identity)
        self._directory.expect(self, self.connection.server, identity, by_name=True)

    def invite(self, identity: Identity, *, is_expected: bool) -> Member | None:
        if self.connection.is_stopped:
            return None
        peers = self._services.peers
        if peers and not self._adapter.is_single:
            # `_meta` that was meant for another server must not reach this one.
            is_expected |= not identity.user or _place(identity) in self._latest
            is_expected &= not peers.has_sibling
        if not is_expected and not self._adapter.is_single:
            return None
        return self._for_context(self._adapter.adapt(identity))

    def withdraw_invitations(self) -> None:
        if self._adapter.is_single:
            return
        for conversation in list(self._open.values()):
            if not conversation.has_called and conversation not in self._listed_only.values():
                self.end(conversation.identity)

    def pause(self, identity: Identity) -> None:
        """A conversation's agent has stopped for now: its guesses go, and its history stays."""
        if conversation := self._open.get(identity.key):
            core = conversation.core
            core.driver.report(core.engine.discard_all, "closed")

    def end(self, identity: Identity) -> None:
        """End a conversation now, unless it has a call in flight."""
        conversation = self._open.get(identity.key)
        if conversation and not conversation.core.calls.is_busy:
            self._end(conversation)
            self._directory.leave(conversation)

    def client_left(self, connection: str) -> None:
        """One of the sessions that share this connection has closed. Conversations that lack a name end."""
        for conversation in list(self._open.values()):
            if conversation.identity.label == ("connection", connection):
                self.end(conversation.identity)

    def _for_context(self, identity: Identity) -> _Conversation:
        if identity.naming == "connection":
            self._context_lacks_names = True
            if latest := self._latest.get(_place(identity)):
                return latest
        return self._find(identity)

    def _find(self, identity: Identity) -> _Conversation:
        if self._adapter.is_single and self._newest:
            return self._newest
        if identity.naming == "trace" and identity.name not in self._traces:
            remember(self._traces, identity.name, now(), MAX_TRACES)
        found = self._open.get(identity.key) or self._begin(identity)
        self._newest = found
        if identity.naming != "given":
            self._latest[_place(found.identity)] = found
        if self._listed_only:
            self._listed_only.pop(identity.label, None)
        return found

    def _begin(self, identity: Identity) -> _Conversation:
        conversation = self._latest.get(_place(identity))
        if conversation and self._goes_on(conversation, identity):
            self._forget(conversation)
            self._directory.leave(conversation)
            conversation.identity = identity
            conversation.core.identify(identity)
        else:
            # Only the first call shows the user, if that is in `_meta`.
            for name in identity.label, ("connection", _place(identity)[1]):
                listed = self._listed_only.get(name)
                if listed and not listed.has_called:
                    self.end(listed.identity)
            conversation = _Conversation(self, identity)
        self._open[identity.key] = conversation
        self._names[identity.label] += 1
        self._directory.join(conversation)
        self._first = self._first or identity.label
        is_another = self._first != identity.label and identity.naming != "trace"
        if is_another or self._traces_name_conversations:
            self._directory.expect(self, self.connection.server, identity, by_name=False)
        return conversation

    @property
    def _traces_name_conversations(self) -> bool:
        """Some clients start a trace for each call, or for each prompt, which they report without it."""
        return self._traces_repeat and not self._context_lacks_names

    def _goes_on(self, earlier: _Conversation, identity: Identity) -> bool:
        """Whether a new name is only a new label for the same user's latest conversation."""
        if earlier.identity.naming == "connection" and not earlier.has_called:
            return True
        namings = {earlier.identity.naming, identity.naming}
        return namings <= {"trace", "connection"} and not self._traces_name_conversations

    def _share(self, conversation: _Conversation, context: Context) -> None:
        with survive("sharing context"):
            if isinstance(context, CallStarted):
                self._directory.serial[self.connection.server] = self.connection.is_serial
            self._directory.publish(conversation, context)
            if self._services.peers:
                self._services.peers.publish(conversation.identity, context)

    # What concerns every conversation

    def set_tools(
        self, tools: Sequence[JsonObject], facts: Facts, settings: ServerSettings | None = None
    ) -> None:
        """The server's tool list, and what else the policy rests on. A change discards every speculation."""
        old = self.connection.policy
        settings = settings or old.sources.configured
        if list(tools) != list(old.tools) or facts != old.facts or settings != old.sources.configured:
            # Should building the new policy fail, no trust from the old one may remain.
            self.connection.policy = old.updated([], facts)
            try:
                self.connection.policy = Policy(old.server, settings, tools, facts)
            finally:
                for conversation in list(self._open.values()):
                    if not conversation.has_called:
                        conversation.core.identify(self._adapter.adapt(conversation.identity))
                    conversation.core.policy_changed()

    def stop(self) -> None:
        """The client has left: launch nothing more. Calls in flight are still answered."""
        self.connection.is_stopped = True
        for conversation in list(self._open.values()):
            conversation.core.stop()

    # The end

    def _lasts(self, conversation: _Conversation, *, is_idle: bool) -> bool:
        """Someone who returns to their client after a break goes on where they were."""
        is_current = conversation is self._newest and conversation.identity.naming != "given"
        return self._adapter.is_single or (is_idle and is_current)

    def _forget(self, conversation: _Conversation) -> None:
        identity = conversation.identity
        del self._open[identity.key]
        self._names[identity.label] -= 1
        if not self._names[identity.label]:
            del self._names[identity.label]
        if self._listed_only.get(identity.label) is conversation:
            del self._listed_only[identity.label]
        if self._latest.get(_place(identity)) is conversation:
            del self._latest[_place(identity)]

    def _end(self, conversation: _Conversation) -> None:
        self._forget(conversation)
        if self._newest is conversation:
            self._newest = None
        self._ending.add(conversation.core)
        conversation.core.close()
        if not self.connection.is_stopped:
            self.connection.start_task("closing", self._finish, conversation.core)

    async def _finish(self, core: Core) -> None:
        if core in self._ending:
            self._ending.remove(core)
            with anyio.move_on_after(CLOSE_TIMEOUT_S, shield=True):
                await core.aclose()

    def _end_all(self) -> None:
        self.connection.is_stopped = True
        if self._directory.local_venues.get(self.connection.server) is self:
            del self._directory.local_venues[self.connection.server]
        for conversation in list(self._open.values()):
            self._end(conversation)
            self._directory.leave(conversation)

    async def _save(self, unfinished: list[Hashable] | None) -> None:
        if unfinished is not None:
            unfinished += self.connection.writes.give_up()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(surviving, "closing", self.connection.writes.aclose)
            tasks.start_soon(self._executors.aclose)
            async with anyio.create_task_group() as closing:
                for core in self._ending:
                    closing.start_soon(core.aclose)
            for finish in self.connection.at_close:
                tasks.start_soon(surviving, "closing", finish)


def _place(identity: Identity) -> tuple[str, str]:
    return identity.user, identity.origin.connection if identity.origin else ""
