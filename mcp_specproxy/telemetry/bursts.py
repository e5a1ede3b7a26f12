"""Where a proxy's spans go: into a trace for each burst of work, and from there to the outbox."""

import math
from collections.abc import Callable

import anyio

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.clock import now
from mcp_specproxy.context import Context, UserPrompt
from mcp_specproxy.core.services import Services
from mcp_specproxy.engine.accounting import TOGETHER_S
from mcp_specproxy.identity import Identity, digest
from mcp_specproxy.telemetry.outbox import Outbox
from mcp_specproxy.telemetry.settings import exporter_names
from mcp_specproxy.telemetry.spans import Attributes, Place, Span, new_id
from mcp_specproxy.telemetry.tracing import Traces

# Longer than a model thinks, and shorter than most breaks.
IDLE_S = 60.0
# A waterfall of more rows cannot be read.
MAX_SPANS = 300


class Bursts(Traces):
    """Groups one conversation's spans into traces, and adds the `burst` and `window` spans.

    A burst is a stretch of work with a trace of its own. It ends at a user's prompt, after `IDLE_S` of quiet,
    or at `MAX_SPANS`. A call that brings the client's trace context goes into the client's trace instead.
    """

    def __init__(
        self,
        services: Services,
        server: str,
        session: str,
        outbox: Outbox,
        identity: Callable[[], Identity],
        about_connection: Callable[[], dict[str, str]],
    ) -> None:
        self.propagates = bool(exporter_names("traces"))
        self._server = server
        self._scope = services.scope
        self._outbox = outbox
        self._identity = identity
        self._about_connection = about_connection
        self._common: Attributes = {"specproxy.server": server, "specproxy.session.id": session}
        if services.scope:
            self._common["specproxy.tenant"] = services.scope
        if services.shadow:
            self._common["specproxy.shadow"] = True
        self._burst: Span | None = None
        self._window: Span | None = None
        self._client: Place | None = None
        self._spans = 0
        self._in_flight = 0
        self._last_active = -math.inf
        self._last_arrival = -math.inf
        self._quiet_since = -math.inf

    def start(self, name: str, at: float) -> Place:
        """A place beside the client's latest call, or else in the current burst."""
        self._last_active = max(self._last_active, at)
        self._spans += 1
        if self._client:
            return self._client.child()
        shared_trace = self._shared_trace()
        if self._burst and shared_trace not in (None, self._burst.place.trace):
            self._end_burst()
        if self._burst is None:
            trace = shared_trace or new_id(128)
            place = Place(trace, new_id(64), None, self._outbox.samples(trace))
            self._burst = Span("burst", f"burst {self._server}", place, at, at)
        self._burst.started = min(self._burst.started, at)
        return self._burst.place.child()

    def start_call(self, name: str, at: float, meta: JsonObject) -> Place:
        """The first call of a turn also marks the window that led up to it."""
        begins_turn = not self._in_flight and at - self._last_arrival > TOGETHER_S
        if begins_turn:
            self._end_window()
            if self._spans > MAX_SPANS:
                self._end_burst()
        self._client = Place.of_client(meta)
        if begins_turn:
            started = self._quiet_since if at - self._quiet_since < IDLE_S else at
            outcome: Attributes = {"specproxy.outcome": "miss", "specproxy.eligible": False}
            self._window = Span("window", "window", self.start("window", started), started, at, outcome)
        self._in_flight += 1
        self._last_arrival = at
        return self.start(name, at)

    def end(self, span: Span) -> None:
        if span.role == "call":
            self._call_ended(span)
        span.attributes |= self._common
        identity = self._identity()
        if identity.is_named:
            span.attributes["gen_ai.conversation.id"] = identity.name
        if "mcp.method.name" in span.attributes:
            span.attributes |= self._about_connection()
        self._last_active = max(self._last_active, span.ended)
        self._outbox.add(span)

    def saw(self, context: Context) -> None:
        if isinstance(context, UserPrompt) and not self._in_flight:
            self._close()
            self._quiet_since = context.at

    async def run(self) -> None:
        while True:
            await anyio.sleep(IDLE_S / 6)
            if not self._in_flight and now() - self._last_active >= IDLE_S:
                self._close()

    async def aclose(self) -> None:
        self._close()

    def _close(self) -> None:
        self._end_window()
        self._end_burst()

    def _shared_trace(self) -> int | None:
        """A named conversation's trace id, which every proxy that serves it arrives at by itself."""
        identity = self._identity()
        return int(digest(self._scope, identity.key), 16) if identity.is_named else None

    def _call_ended(self, call: Span) -> None:
        self._in_flight -= 1
        self._quiet_since = call.ended
        if self._window and call.attributes["specproxy.eligible"]:
            self._window.attributes["specproxy.eligible"] = True
        if self._window and call.attributes["specproxy.outcome"] == "hit":
            self._window.attributes["specproxy.outcome"] = "hit"

    def _end_window(self) -> None:
        if self._window:
            self.end(self._window)
        self._window = None

    def _end_burst(self) -> None:
        if self._burst:
            self._burst.ended = self._last_active
            self.end(self._burst)
        self._burst = None
        self._client = None
        self._spans = 0
