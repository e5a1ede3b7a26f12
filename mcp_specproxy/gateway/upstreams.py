"""Which upstream a client's request goes to: its session's own, its conversation's, or one of a pool."""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from time import monotonic

from anyio.abc import TaskGroup

from mcp_specproxy.calls import as_object
from mcp_specproxy.gateway.sharing import SharedUpstream
from mcp_specproxy.gateway.targets import ServerTarget, Sink, Targets
from mcp_specproxy.identity import Origin, digest
from mcp_specproxy.wire.message import Message
from mcp_specproxy.wire.meta_keys import MetaKeys
from mcp_specproxy.wire.naming import identify, lasting_origin
from mcp_specproxy.wire.protocol import CANCELLED, LISTEN, VERSION_KEY

# A conversation that has been silent this long no longer counts towards the load of its upstream.
ACTIVE_S = 10.0
# The conversations that one pooled upstream takes before another is started, unless it is serial.
SHARED_BY = 64
RECOUNT_S = 0.25

# These see no state, so they may be answered before a session's user is known.
_OPENING_METHODS = ("ping", "server/discover", "tools/list")
# These leave or read something in the server's session, even a stateless server's.
_SESSION_METHODS = ("logging/setLevel", "resources/subscribe", "tasks/list", LISTEN)
# A server's question does not say which call it belongs to, so on a pool it could reach another user.
_ASKED = ("elicitation", "sampling", "roots")


@dataclass(slots=True)
class _Kept:
    upstream: SharedUpstream
    used_at: float = field(default_factory=monotonic)


class Upstreams:
    """The upstreams of one target that outlast a session, and the conversations that they are kept for."""

    def __init__(self, target: ServerTarget, targets: Targets, tasks: TaskGroup) -> None:
        self.target = target
        self.meta_keys = MetaKeys(target.settings.ignore_meta)
        self._targets = targets
        self._tasks = tasks
        self._kept: dict[Hashable, _Kept] = {}
        """In the order of their last use."""
        self._holders: Counter[SharedUpstream] = Counter()
        """By upstream, the number of keys that it is kept under."""
        self._counted_load: Counter[SharedUpstream] = Counter()
        self._counted_at = float("-inf")
        self._pools: dict[Hashable, list[SharedUpstream]] = {}

    def new(self, *, is_pooled: bool = False) -> SharedUpstream:
        return SharedUpstream(self.target.route.name, self._targets, self._tasks, is_pooled=is_pooled)

    def holds(self, upstream: SharedUpstream) -> bool:
        return upstream in self._holders

    def kept(self, key: Hashable) -> SharedUpstream | None:
        kept = self._kept.get(key)
        return kept.upstream if kept and not kept.upstream.is_closed else None

    def keep(self, key: Hashable, upstream: SharedUpstream) -> None:
        """Keep an upstream running under this key, in place of any other."""
        self._holders[upstream] += 1
        self.release(key)
        self._kept[key] = _Kept(upstream)
        if len(self._kept) > 2 * self.target.limits.max:
            self.release(next(iter(self._kept)))

    def release(self, key: Hashable) -> None:
        """Forget a key. Its upstream is closed if no other key or session needs it."""
        if kept := self._kept.pop(key, None):
            self._holders[kept.upstream] -= 1
            if not self._holders[kept.upstream]:
                del self._holders[kept.upstream]
                if not kept.upstream.clients:
                    kept.upstream.close()

    def pooled(self, kind: Hashable, conversation: Hashable | None) -> tuple[SharedUpstream, bool]:
        """A pooled upstream for clients of one kind, and whether it is new. A conversation keeps its own."""
        pool = [upstream for upstream in self._pools.get(kind, ()) if not upstream.is_closed]
        self._pools[kind] = pool
        key = (kind, conversation)
        chosen = next(iter(pool), None) if conversation is None else self._choose(pool, key)
        is_new = chosen is None
        if chosen is None:
            chosen = self.new(is_pooled=True)
            pool.append(chosen)
        self.keep(key, chosen)
        return chosen, is_new

    def _choose(self, pool: list[SharedUpstream], key: Hashable) -> SharedUpstream | None:
        """The upstream of a pool that a conversation should use, or None if another is to be started."""
        own = self.kept(key)
        if self.target.is_serial:
            room = 1
            load = self._load(but=key)
        elif own:
            return own
        else:
            room = SHARED_BY
            load = self._recent_load()
        for upstream in (own, *pool):
            if upstream and load[upstream] < room:
                return upstream
        if len(pool) < self.target.settings.pool:
            return None
        return own or min(pool, key=load.__getitem__)

    def _recent_load(self) -> Counter[SharedUpstream]:
        """The load as it was a moment ago. Counting takes a millisecond for a thousand conversations."""
        if monotonic() - self._counted_at > RECOUNT_S:
            self._counted_at = monotonic()
            self._counted_load = self._load(but=None)
        return self._counted_load

    def _load(self, but: Hashable) -> Counter[SharedUpstream]:
        """By upstream, the number of conversations that have lately used it, apart from the key `but`."""
        load = Counter[SharedUpstream]()
        since = monotonic() - ACTIVE_S
        for key, kept in reversed(self._kept.items()):
            if kept.used_at < since:
                break
            # A key that ends in None stands for a handshake, and for nobody's calls.
            if key != but and isinstance(key, tuple) and key[-1] is not None:
                load[kept.upstream] += 1
        return load

    def sweep(self) -> None:
        """Release what has been idle too long, and the least recent of too many that no session uses."""
        limits = self.target.limits
        unused = [upstream for upstream in self._holders if not upstream.clients]
        too_many = len(unused) - limits.max_upstreams
        for key, kept in list(self._kept.items()):
            is_idle = monotonic() - kept.used_at > limits.idle_timeout
            if not is_idle and too_many <= 0:
                break
            if is_idle or not kept.upstream.clients:
                self.release(key)
                if kept.upstream.is_closed:
                    too_many -= 1
        self._pools = {kind: pool for kind, pool in self._pools.items() if any(map(self.holds, pool))}

    def close(self) -> None:
        """Keep nothing more. An upstream that has sessions ends with the last of them."""
        for key in list(self._kept):
            self.release(key)
        self._pools.clear()


class Switch:
    """One client session's `SessionBackend` for one server.

    A session gets a new upstream, unless it names a conversation that has one, or the server is stateless.
    It changes over at its first call at the latest, since only that shows who its user is.
    """

    def __init__(self, name: str, upstreams: Callable[[str], Upstreams | None], client: Sink) -> None:
        self._name = name
        self._upstreams_of = upstreams
        self._client = client
        self._current: SharedUpstream | None = None
        self._used: dict[SharedUpstream, Upstreams] = {}
        self._opening: Message | None = None
        self._origin: Origin | None = None
        self._terms = ""
        """A digest of the client's handshake. Only clients with the same terms share an upstream."""
        self._asked = frozenset[str]()
        """The kinds of question that the client lets a server ask."""
        self._is_settled = False
        """Whether the first call has shown who the user is."""
        self._needs_own = False
        self._is_closed = False

    def send(self, message: Message) -> None:
        self._origin = message.origin or self._origin
        if message.method == CANCELLED:
            for upstream in self._used:
                upstream.submit(self._client, message)
        elif not message.is_request:
            if self._current:
                self._current.submit(self._client, message)
        else:
            self._request(message)

    def _request(self, request: Message) -> None:
        upstreams = self._upstreams_of(self._name)
        if self._is_closed or upstreams is None:
            self._client.send(Message.failure(request.id, f"{self._name} is no longer served"))
        elif request.method == "initialize":
            self._initialize(upstreams, request)
        else:
            self._route(upstreams, request).submit(self._client, request)

    async def drain(self) -> None:
        if self._current:
            await self._current.backend.drain()

    def close(self) -> None:
        self._is_closed = True
        for upstream in list(self._used):
            self._leave(upstream)

    def reconfigured(self) -> None:
        for upstream in self._used:
            upstream.backend.reconfigured()

    def _initialize(self, upstreams: Upstreams, request: Message) -> None:
        origin = lasting_origin(request.origin or Origin())
        self._opening = request
        self._terms = digest(request.params)
        self._asked = frozenset(as_object(request.params.get("capabilities")).keys() & _ASKED)
        self._is_settled = False
        if self._may_pool(upstreams):
            upstream, _ = upstreams.pooled((self._terms, origin.headers), None)
        elif origin.conversation and "roots" not in self._asked:
            key = self._terms, origin.sender, origin.conversation, None
            upstream = upstreams.kept(key) or upstreams.new()
            upstreams.keep(key, upstream)
        else:
            upstream = upstreams.new()
        self._move(upstreams, upstream).greet(self._client, request)

    def _may_pool(self, upstreams: Upstreams) -> bool:
        return upstreams.target.settings.stateless and not self._asked and not self._needs_own

    def _route(self, upstreams: Upstreams, request: Message) -> SharedUpstream:
        """The upstream for a request, which becomes the session's current one."""
        if self._opening is None:
            # Each request says what a handshake would have.
            self._terms = str(request.meta.get(VERSION_KEY))
        if request.method in _SESSION_METHODS:
            self._needs_own = True
        current = self._current
        if current is None or current.is_pooled:
            if self._may_pool(upstreams):
                return self._in_pool(upstreams, request)
            return self._move(upstreams, self._resumed(upstreams.new()))
        if self._opening is None or request.method in _OPENING_METHODS:
            return current
        return self._for_conversation(upstreams, current, request)

    def _in_pool(self, upstreams: Upstreams, request: Message) -> SharedUpstream:
        identity = identify(request, upstreams.meta_keys)
        origin = identity.origin or Origin()
        if request.method != "tools/call" and self._current and identity.naming != "given":
            return self._current
        # A trace may last for a single call.
        name = origin.connection if identity.naming == "trace" else identity.name
        upstream, is_new = upstreams.pooled((self._terms, origin.headers), (origin.subject, name))
        return self._move(upstreams, self._resumed(upstream) if is_new else upstream)

    def _for_conversation(
        self, upstreams: Upstreams, current: SharedUpstream, request: Message
    ) -> SharedUpstream:
        """The upstream that is kept for the request's conversation, or else the session's own.

        Only a name that was given keeps an upstream: a trace id is no request to share state.
        """
        identity = identify(request, upstreams.meta_keys)
        is_call = request.method == "tools/call"
        is_named = identity.naming == "given" and "roots" not in self._asked
        key = self._terms, (identity.origin or Origin()).sender, identity.name, identity.user
        if not self._is_settled:
            self._is_settled = is_call
            kept = upstreams.kept(key) if is_named else None
            if kept is None and current.has_called:
                # It is another user's, who has given the same name.
                kept = self._resumed(upstreams.new())
            current = self._move(upstreams, kept or current)
        if is_named and is_call:
            self._used[current] = upstreams
            upstreams.keep(key, current)
            upstreams.keep((*key[:-1], None), current)
        return current

    def _resumed(self, upstream: SharedUpstream) -> SharedUpstream:
        """Tell a new upstream the handshake that this session has already made."""
        if self._opening:
            upstream.resume(self._opening, self._current.greeting if self._current else None)
        return upstream

    def _move(self, upstreams: Upstreams, upstream: SharedUpstream) -> SharedUpstream:
        """Make this the current upstream, and leave the unpooled ones that owe the client no reply."""
        if upstream is not self._current:
            self._current = upstream
            self._used.setdefault(upstream, upstreams)
            upstream.attach(self._client)
            for other in list(self._used):
                if other is not upstream and not other.is_pooled and not other.has_requests_of(self._client):
                    self._leave(other)
        return upstream

    def _leave(self, upstream: SharedUpstream) -> None:
        upstreams = self._used.pop(upstream)
        if origin := self._origin:
            kind = self._terms, lasting_origin(origin).headers
            upstreams.release((kind, (origin.subject, origin.connection)))
        upstream.detach(self._client, self._origin, stays=upstreams.holds(upstream))
