"""Where a proxy's spans go: into a trace for each prompt or burst of work, and from there to the outbox."""

import math
from collections import deque
from collections.abc import Callable

import anyio

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.clock import now
from mcp_specproxy.context import STOP_EVENT, CallEnded, CallStarted, ClientAction, Context, UserPrompt
from mcp_specproxy.identity import digest
from mcp_specproxy.telemetry.outbox import Outbox
from mcp_specproxy.telemetry.roots import Root, SharedRoots
from mcp_specproxy.telemetry.spans import Attributes, Place, Span, add_totals, new_id, totals_of
from mcp_specproxy.telemetry.subject import Subject
from mcp_specproxy.telemetry.tracing import Traces

# Longer than a model thinks, and shorter than most breaks.
IDLE_S = 60.0
# Where no prompt ends a trace, this does: a waterfall of more rows cannot be read.
MAX_SPANS = 300
# A shorter gap lies between the calls of one turn.
SHORTEST_WINDOW_S = 0.02
# An attachment's span is written some turns after its time, when its trace may have ended.
ROOTS_KEPT = 8


class Bursts(Traces):
    """Groups one conversation's spans at one server into traces, which its other servers share.

    A trace begins with a prompt, or else with the first span after a break. It ends at the next prompt, at
    the end of the agent's turn, or after `IDLE_S` of quiet. A call that brings the client's trace context
    goes into the client's trace instead.
    """

    propagates = True

    def __init__(
        self, subject: Subject, outbox: Outbox, about_connection: Callable[[], dict[str, str]]
    ) -> None:
        self._subject = subject
        self._outbox = outbox
        self._about_connection = about_connection
        self._roots: SharedRoots | None = None
        self._root: Root | None = None
        self._earlier: deque[Root] = deque(maxlen=ROOTS_KEPT)
        self._unfinished: Root | None = None
        """A prompt's root that has ended for quiet alone. Later work goes on in its trace."""
        self._window: Span | None = None
        self._client: Place | None = None
        self._spans = 0
        self._in_flight = 0
        self._has_work = False
        """Whether the agent has been prompted, or has made a call, in this trace."""
        self._heard_prompt_at = math.inf
        self._last_answer = -math.inf
        self._last_active = -math.inf
        self._thinking_since: float | None = None

    def start(self, name: str, at: float) -> Place:
        """A place beside the client's latest call, or else in the current trace."""
        if self._client:
            return self._client.child()
        for earlier in self._earlier:
            if earlier.totals and earlier.started <= at < earlier.ended:
                return earlier.place.child()
        if self._roots and self._root and self._roots.conversation != self._subject.conversation():
            self._learn_name(self._root)
        root = self._root or self._join(self._new_root(at, self._unfinished))
        root.started = min(root.started, at)
        root.ended = max(root.ended, at)
        root.totals = root.totals or totals_of({})
        self._last_active = max(self._last_active, at)
        self._spans += 1
        return root.place.child()

    def start_call(self, name: str, at: float, meta: JsonObject) -> Place:
        """The first call of a turn also marks the window that led up to it."""
        if not self._in_flight and self._root and not self._root.prompt and self._spans > MAX_SPANS:
            self._leave()
            self._join(self._new_root(at), alone=True)
        self._client = Place.of_client(meta)
        began = self._thinking_since
        if began is not None and not self._in_flight and SHORTEST_WINDOW_S < at - began < IDLE_S:
            self._end_window()
            outcome: Attributes = {"specproxy.outcome": "miss", "specproxy.eligible": False}
            self._window = Span("window", "window", self.start("window", began), began, at, outcome)
        self._in_flight += 1
        return self.start(name, at)

    def end(self, span: Span) -> None:
        if span.role == "call":
            self._call_ended(span)
        if self._root and not self._client:
            self._root.ended = max(self._root.ended, span.ended)
            add_totals(self._root.totals, totals_of(span.attributes))
        span.attributes |= self._subject.attributes()
        if "mcp.method.name" in span.attributes and (about := self._about_connection()):
            span.attributes |= about | {"mcp.session.id": self._subject.mcp_session()}
        self._last_active = max(self._last_active, span.ended)
        self._outbox.add(span)

    def saw(self, context: Context) -> None:
        if isinstance(context, UserPrompt):
            self._on_prompt(context)
        elif isinstance(context, ClientAction) and context.event == STOP_EVENT:
            self._leave()
            self._thinking_since = None
            return
        elif isinstance(context, CallEnded | ClientAction):
            self._last_answer = context.at
        if isinstance(context, UserPrompt | CallStarted | CallEnded | ClientAction):
            self._has_work = True
            self._last_active = max(self._last_active, context.at)
            self._thinking_since = None if isinstance(context, CallStarted) else context.at

    async def run(self) -> None:
        while True:
            await anyio.sleep(IDLE_S / 6)
            root = self._root
            if root and not self._in_flight and now() - self._last_active >= IDLE_S:
                self._leave()
                self._unfinished = root if root.prompt else None

    async def aclose(self) -> None:
        self._leave()

    def _on_prompt(self, prompt: UserPrompt) -> None:
        new = self._new_root(prompt.at)
        new.prompt = digest(self._subject.conversation(), prompt.text)
        # One prompt can be heard twice, from a hook and from the transcript, and also after its first call.
        # Whoever sees all that the agent does also reports the end of its turn, which ends the trace.
        is_said_again = not prompt.sees_agent and self._heard_prompt_at < self._last_answer < prompt.at
        if is_said_again or not self._root or self._root.prompt != new.prompt:
            self._leave()
            self._join(new)
        self._heard_prompt_at = min(self._heard_prompt_at, prompt.at)

    def _new_root(self, at: float, continued: Root | None = None) -> Root:
        if continued:
            return Root(continued.trace, new_id(64), continued.sampled, at, at)
        trace = new_id(128)
        return Root(trace, new_id(64), self._outbox.samples(trace), at, at)

    def _join(self, new: Root, *, alone: bool = False) -> Root:
        subject = self._subject
        self._roots = SharedRoots(subject.services.state, subject.conversation(), subject.session)
        self._root = self._roots.join(new, alone=alone)
        return self._root

    def _learn_name(self, root: Root) -> None:
        """Move to the trace of the conversation that this has turned out to be, as its first call shows."""
        new = self._new_root(root.started, root)
        new.prompt = root.prompt
        self._has_work = False
        self._leave()
        self._join(new)
        self._heard_prompt_at = root.started if root.prompt else math.inf

    def _leave(self) -> None:
        self._end_window()
        # Guesses that were made while the user typed are for the next prompt, so their fate is still open.
        if self._has_work:
            self.on_trace_end()
        if self._roots and self._root:
            for span in self._roots.leave(self._root):
                span.attributes |= self._subject.attributes(with_server=False)
                self._outbox.add(span)
            self._earlier.append(self._root)
        self._root = None
        self._unfinished = None
        self._client = None
        self._has_work = False
        self._heard_prompt_at = math.inf
        self._spans = 0

    def _call_ended(self, call: Span) -> None:
        self._in_flight -= 1
        if self._window and call.attributes["specproxy.eligible"]:
            self._window.attributes["specproxy.eligible"] = True
        if self._window and call.attributes["specproxy.outcome"] == "hit":
            self._window.attributes["specproxy.outcome"] = "hit"

    def _end_window(self) -> None:
        if self._window:
            self.end(self._window)
        self._window = None
