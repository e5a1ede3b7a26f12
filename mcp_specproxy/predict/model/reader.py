"""Reading a session's events into what each model is shown, and the models' answers into rated calls."""

import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TypeAlias

from mcp_specproxy.calls import Call, Guess, JsonObject, result_text
from mcp_specproxy.context import (
    CallEnded,
    CallStarted,
    ClientAction,
    Context,
    ToolsListed,
    UserPrompt,
)
from mcp_specproxy.predict.model.answers import (
    Agreement,
    Kind,
    Outcomes,
    calls_in,
    is_invented,
    link_names_to_ids,
)
from mcp_specproxy.predict.model.choice import chosen_in
from mcp_specproxy.predict.model.prompt import ChatTurn, Question, SessionView
from specproxy_canonicalizers import Canonicalizer, EntityIndex

Answer: TypeAlias = dict[str, tuple[Call, Kind]]
"""By key, in the model's order: each call, and its kind."""

# While no model is asked, events wait unread. These bound what they hold.
MAX_UNREAD = 48
MAX_RESULT_CHARS = 250_000


class _Tool:
    def __init__(self, definition: JsonObject) -> None:
        self._schema = definition.get("inputSchema")

    @cached_property
    def canonicalizer(self) -> Canonicalizer:
        return Canonicalizer(self._schema)


class SessionReader:
    """One session, as its models see it. `receive` and `rate` run on the event loop; the rest, in threads."""

    def __init__(self, server: str, views: Sequence[SessionView], outcomes: Outcomes) -> None:
        self._server = server
        self._views = views
        self._tools: dict[str, _Tool] = {}
        self._unread: deque[Context] = deque()
        self._entities = EntityIndex()
        self._agreement = Agreement(outcomes)
        self._reading_lock = threading.Lock()
        # Never held for long, since the event loop takes it.
        self._agreement_lock = threading.Lock()

    def receive(self, context: Context) -> None:
        """Queue an event unread. A full queue drops its oldest event, but keeps the latest prompt."""
        if isinstance(context, ToolsListed):
            self._tools = {t["name"]: _Tool(t) for t in context.tools if t.get("name") in context.eligible}
            return
        if isinstance(context, CallEnded) and context.result:
            result = context.result
            if text := result_text(result):
                context = context.with_text(text[:MAX_RESULT_CHARS])
            else:
                context = replace(context, result={**result, "content": []})
        self._unread.append(context)
        if len(self._unread) > MAX_UNREAD:
            oldest = self._unread.popleft()
            if isinstance(oldest, UserPrompt) and not isinstance(self._unread[0], UserPrompt):
                self._unread[0] = oldest

    def catch_up(self) -> list[list[ChatTurn]]:
        """Read the queued events, and return each view's turns."""
        with self._reading_lock:
            while self._unread:
                self._read(self._unread.popleft())
            return [list(view.turns) for view in self._views]

    def finish(self) -> None:
        """End the session: guesses that have not come true were wrong."""
        with self._reading_lock:
            while self._unread:
                self._score(self._unread.popleft())
        with self._agreement_lock:
            self._agreement.barrier()

    def _read(self, context: Context) -> None:
        for view in self._views:
            view.add(context)
        if isinstance(context, CallEnded) and context.succeeded:
            self._entities.observe(context.result)
        self._score(context)

    def _score(self, context: Context) -> None:
        match context:
            case CallStarted(writes=True) | ClientAction(writes=True):
                with self._agreement_lock:
                    self._agreement.barrier()
            case CallStarted(call=call) if call.server == self._server and call.tool in self._tools:
                key = self._key(call)
                with self._agreement_lock:
                    self._agreement.called(key)

    def bases(self, standing: Sequence[Guess]) -> dict[str, float]:
        """By key, the highest probability that a quick predictor gives each call."""
        rising = sorted(standing, key=lambda guess: guess.probability)
        return {self._key(guess.call): guess.probability for guess in rising}

    def parse_answer(self, text: str, limit: int, question: Question, kind: Kind) -> Answer:
        """The option that a model has chosen, and its calls to eligible tools. Policy validates them later.

        `kind` is for the calls that it has written, unless it made up a value.
        """
        session = "\n".join(turn.text for turn in question.turns[:-1]).casefold()
        found: Answer = {}
        if chosen := chosen_in(text, question.options):
            found[self._key(chosen)] = chosen, "chosen"
        for name, arguments in calls_in(text):
            if name in self._tools and len(found) < limit:
                call = Call(self._server, name, link_names_to_ids(arguments, self._entities))
                found.setdefault(
                    self._key(call), (call, "invented" if is_invented(arguments, session) else kind)
                )
        return found

    def rate(self, answers: Sequence[Answer], bases: dict[str, float]) -> list[tuple[Call, float]]:
        """The calls that the answers make likelier than `bases` has them, likeliest first."""
        calls = {key: named for answer in reversed(answers) for key, named in answer.items()}
        kinds = {key: kind for key, (_, kind) in calls.items()}
        with self._agreement_lock:
            rated = self._agreement.rate([list(answer) for answer in answers], kinds, bases)
        return [(calls[key][0], probability) for key, probability in rated.items()]

    def _key(self, call: Call) -> str:
        tool = self._tools.get(call.tool)
        return f"{call.tool} {tool.canonicalizer.key(call.arguments) if tool else ''}"
