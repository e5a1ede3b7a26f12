"""Reading a session's events into what each model is shown, and the models' answers into rated calls."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

from mcp_specproxy.calls import Call, Guess, result_text
from mcp_specproxy.context import CallEnded, CallStarted, ClientAction, Context, UserPrompt
from mcp_specproxy.predict.model.agreement import PASSED_OVER, Agreement, Kind, Outcomes
from mcp_specproxy.predict.model.answers import calls_in, is_invented, link_names_to_ids
from mcp_specproxy.predict.model.catalog import PromptCatalog
from mcp_specproxy.predict.model.prompt import ChatTurn, Question, SessionView
from specproxy_canonicalizers import EntityIndex

Answer: TypeAlias = dict[str, tuple[Call, Kind]]
"""By key, in the model's order: each call, and its kind."""

# While no model is asked, events wait unread. These bound what they hold.
MAX_UNREAD = 48
MAX_RESULT_CHARS = 250_000


class SessionReader:
    """One session, as its models see it. `receive` and `rate` run on the event loop; the rest, in threads."""

    def __init__(
        self, server: str, views: Sequence[SessionView], key: Callable[[Call], str], outcomes: Outcomes
    ) -> None:
        self._server = server
        self._views = views
        self._key = key
        self._unread: deque[Context] = deque()
        self._entities = EntityIndex()
        self._agreement = Agreement(outcomes)
        self._reading_lock = threading.Lock()
        # Never held for long, since the event loop takes it.
        self._agreement_lock = threading.Lock()

    def receive(self, context: Context) -> None:
        """Queue an event unread. A full queue drops its oldest event, but keeps the latest prompt."""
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

    def catch_up(self, catalog: PromptCatalog) -> list[list[ChatTurn]]:
        """Read the queued events, and return each view's turns."""
        with self._reading_lock:
            for view in self._views:
                view.wanted = catalog.words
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
            case CallStarted(call=call) if call.server == self._server:
                key = self._key(call)
                with self._agreement_lock:
                    self._agreement.called(key)

    def begin_round(self, standing: Sequence[Guess]) -> dict[str, float]:
        """Note that the models are asked. Returns the quick predictors' highest probability for each key."""
        rising = sorted(standing, key=lambda guess: guess.probability)
        bases = {self._key(guess.call): guess.probability for guess in rising}
        with self._agreement_lock:
            self._agreement.asked(bases)
        return bases

    @property
    def passed_over_share(self) -> float:
        """The share of its probability that a long shot keeps if the models do not name it."""
        return min(1.0, self._agreement.reliability(PASSED_OVER))

    def parse_answer(
        self, text: str, limit: int, question: Question, catalog: PromptCatalog, kind: Kind
    ) -> Answer:
        """A model's calls to the catalog's tools. Policy validates them later.

        Each is of this `kind`, unless the model made up an id.
        """
        shown = "\n".join([question.instructions, *(turn.text for turn in question.turns)]).casefold()
        found: Answer = {}
        for name, written in calls_in(text):
            if name in catalog.parameters and len(found) < limit:
                call = Call(self._server, name, link_names_to_ids(written, self._entities))
                is_made_up = is_invented(written, shown) and is_invented(call.arguments, shown)
                found.setdefault(self._key(call), (call, "invented" if is_made_up else kind))
        return found

    def rate(self, answers: Sequence[Answer], bases: dict[str, float]) -> list[tuple[Call, float]]:
        """The calls in the answers, each with its probability, likeliest first."""
        calls = {key: named for answer in reversed(answers) for key, named in answer.items()}
        kinds = {key: kind for key, (_, kind) in calls.items()}
        with self._agreement_lock:
            rated = self._agreement.rate([list(answer) for answer in answers], kinds, bases)
        return [(calls[key][0], probability) for key, probability in rated.items()]
