"""The directory of one tenant's conversations in one process.

A conversation that uses several servers or connections has a member at each. The directory passes context
between them, brings in the server that is likely to be used next, and ends members that are idle or too many.
"""

import itertools
import math
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Protocol
from weakref import WeakValueDictionary

import anyio

from mcp_specproxy.calls import JsonObject, result_text
from mcp_specproxy.config.root import ConversationSettings
from mcp_specproxy.config.servers import ServerSettings
from mcp_specproxy.context import CallEnded, CallStarted, Context, ToolsListed
from mcp_specproxy.engine.rate_limits import CallsSent
from mcp_specproxy.identity import Identity
from mcp_specproxy.wire.naming import users_part

# A member that joins late is told this many of the latest events of each other member.
REPLAYED = 8
MAX_REPLAYED_CHARS = 64 * 1024
MAX_PARTNERS = 1024
MEASURE_EVERY_S = 1.0
# A conversation ends at most this share of `idle_timeout` late.
SWEEP_SHARE = 0.1

_numbers = itertools.count(1)


class Member:
    """One conversation at one server. Unless a subclass says more, it is in another process."""

    is_here = False

    def __init__(self, server: str, identity: Identity) -> None:
        self.server = server
        self.identity = identity
        self.number = next(_numbers)
        self.has_called = False
        self.used_at = -math.inf
        self.heard_until = -math.inf
        self.recent: deque[Context] = deque(maxlen=REPLAYED)
        self.writing: set[int] = set()

    @property
    def size(self) -> int:
        """The bytes of results that it holds."""
        return 0

    def hear(self, context: Context) -> None:
        """Something has happened in this conversation elsewhere."""

    def hear_of_write(self) -> None:
        """A write of this conversation has begun or ended elsewhere."""

    def end(self, *, is_idle: bool) -> bool:
        """Asked to end, for idleness or to make room. Returns whether it has."""
        return True


class Venue(Protocol):
    """A connection to a server, on which conversations can be opened."""

    def invite(self, identity: Identity, *, is_expected: bool) -> Member | None:
        """The member here for a conversation that is under way elsewhere, if its calls will come here.

        `is_expected` says that the client has given both servers the same `_meta` in earlier conversations.
        """
        ...

    def withdraw_invitations(self) -> None:
        """End the conversations that have only been invited here: their calls may go elsewhere after all."""
        ...


class OtherProxies(Protocol):
    """The other proxies that the same client has started."""

    servers: set[str]
    """The wrapped servers of this client, as far as they have been heard from."""

    @property
    def has_sibling(self) -> bool:
        """Whether one of them wraps this very server, for other conversations."""
        ...

    def publish(self, identity: Identity, context: Context) -> None: ...


class Directory:
    """Knows every member, in the order in which they were last used."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self.settings = ConversationSettings()
        self.local_venues: dict[str, Venue] = {}
        """By server, the connections of a process that has one client."""
        self.tools: dict[str, tuple[ServerSettings, Sequence[JsonObject]]] = {}
        """By server, its latest tool list on any connection."""
        self.serial: dict[str, bool] = {}
        """By server, whether it takes one call at a time, as its latest call's connection knew it."""
        self.calls_sent: dict[str, CallsSent] = {}
        """By server, the calls on all its connections that count against a known rate limit."""
        self._clock = clock
        self._members: dict[Member, None] = {}
        self._groups: dict[Hashable, dict[Member, None]] = {}
        self._venues: WeakValueDictionary[Hashable, Venue] = WeakValueDictionary()
        self._partners: dict[tuple[str, frozenset[str]], set[str]] = {}
        self._measured_at = -math.inf

    def __len__(self) -> int:
        return len(self._members)

    def join(self, member: Member) -> None:
        """Add a member, and tell it what it has missed."""
        others = self._groups.get(member.identity.key, {})
        missed = [
            context for other in others for context in other.recent if _time(context) > member.heard_until
        ]
        for context in sorted(missed, key=_time):
            self._deliver(member, context)
        self.sweep(room=1)
        self._touch(member)

    def leave(self, member: Member) -> None:
        if member in self._members:
            group = self._groups[member.identity.key]
            del self._members[member], group[member]
            if not group:
                del self._groups[member.identity.key]

    def expect(self, venue: Venue, server: str, identity: Identity, *, by_name: bool) -> None:
        """Note where a sender's calls to a server will come: for one conversation, or for all of them."""
        self._venues[server, _sender(identity), identity.label if by_name else None] = venue

    def heard(self, server: str, identity: Identity, context: Context) -> None:
        """Pass on context from another process."""
        group = self._groups.get(identity.key, {})
        member = next((known for known in group if known.server == server and not known.is_here), None)
        if member is None:
            member = Member(server, identity)
            self.join(member)
        self.publish(member, context)

    def publish(self, member: Member, context: Context) -> None:
        """Tell the other members. At each server only the latest hears, or they would all guess alike."""
        if member not in self._members:
            return
        group = self._touch(member)
        if isinstance(context, CallStarted) and not member.has_called:
            self._first_call(member, group)
        is_write = False
        if isinstance(context, CallStarted | CallEnded):
            if isinstance(context, CallStarted) and context.writes:
                member.writing.add(context.call_id)
            is_write = context.call_id in member.writing
            if isinstance(context, CallEnded):
                member.writing.discard(context.call_id)
            # Apart from every other member's call ids.
            context = replace(context, call_id=-(member.number << 64 | context.call_id))
        latest = {other.server: other for other in group}
        latest |= self._invited(member, latest)
        for other in {*group, *latest.values()} - {member}:
            if is_write:
                other.hear_of_write()
            if latest[other.server] is other:
                self._deliver(other, context)
        member.recent.append(_small(context))

    def sweep(self, room: int = 0) -> None:
        """End the members that have been idle too long, and the least recent ones past a limit."""
        at = self._clock()
        settings = self.settings
        too_much = 0
        if at - self._measured_at > MEASURE_EVERY_S:
            self._measured_at = at
            too_much = sum(member.size for member in self._members) - settings.memory
        too_many = len(self._members) + room - settings.max
        ended = list[Member]()
        for member in self._members:
            needs_room = too_many > len(ended) or too_much > 0
            if not needs_room and at - member.used_at < settings.idle_timeout:
                break
            size = member.size
            if member.end(is_idle=not needs_room):
                too_much -= size
                ended.append(member)
        for member in ended:
            self.leave(member)

    async def keep_sweeping(self) -> None:
        while True:
            await anyio.sleep(SWEEP_SHARE * self.settings.idle_timeout)
            self.sweep()

    def _touch(self, member: Member) -> dict[Member, None]:
        member.used_at, group = self._clock(), self._groups.setdefault(member.identity.key, {})
        for order in self._members, group:
            order.pop(member, None)
            order[member] = None
        return group

    def _deliver(self, member: Member, context: Context) -> None:
        member.heard_until = max(member.heard_until, _time(context))
        if member in self._members:
            self._touch(member)
        member.hear(context)

    def _first_call(self, member: Member, group: dict[Member, None]) -> None:
        member.has_called = True
        keys = frozenset(users_part(member.identity.meta))
        for other in group:
            if other.has_called and other.server != member.server and len(self._partners) < MAX_PARTNERS:
                self._partners.setdefault((other.server, keys), set()).add(member.server)
                self._partners.setdefault((member.server, keys), set()).add(other.server)

    def _invited(self, member: Member, present: dict[str, Member]) -> dict[str, Member]:
        identity = member.identity
        guests = {}
        partners = self._partners.get((member.server, frozenset(users_part(identity.meta))), set())
        for server in (partners | self.local_venues.keys()) - present.keys():
            venue = (
                self.local_venues.get(server)
                or self._venues.get((server, _sender(identity), identity.label))
                or self._venues.get((server, _sender(identity), None))
            )
            guest = venue.invite(identity, is_expected=server in partners) if venue else None
            if guest:
                guests[server] = guest
        return guests


def _sender(identity: Identity) -> Hashable:
    return identity.origin and identity.origin.sender


def _time(context: Context) -> float:
    return -math.inf if isinstance(context, ToolsListed) else context.at


def _small(context: Context) -> Context:
    """The context without a large result, which is not worth keeping for a member that may never come."""
    if isinstance(context, CallEnded) and context.result:
        text = result_text(context.result)
        if len(text) > MAX_REPLAYED_CHARS or not text:
            return context.with_text(text[:MAX_REPLAYED_CHARS])
    return context
