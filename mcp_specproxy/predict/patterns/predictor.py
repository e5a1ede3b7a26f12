"""The pattern predictor's entry point: it feeds events to the history and the models, and asks them.

1. Each result, call and prompt is read into columns: the values that were found at one path.
2. A logistic model scores the tools that may come next. Only the best get arguments.
3. A softmax ranks each parameter's candidate values, given the arguments chosen before it.
4. A last logistic model gives each whole call its chance. It learns from every guess, launched or not.
"""

from collections.abc import Callable, Sequence

from mcp_specproxy.bounded import remember
from mcp_specproxy.calls import Branch, Call, Guess, JsonObject
from mcp_specproxy.context import (
    CallEnded,
    CallStarted,
    ClientAction,
    Context,
    SpeculationEnded,
    ToolsListed,
    UserPrompt,
)
from mcp_specproxy.policy.policy import Policy
from mcp_specproxy.predict.patterns.arguments import ArgumentModel
from mcp_specproxy.predict.patterns.calibration import CalibratedGuess, RuleVerdict, likely_guesses
from mcp_specproxy.predict.patterns.documents import truncated_copy
from mcp_specproxy.predict.patterns.evidence import Evidence
from mcp_specproxy.predict.patterns.history import History, HistoryStep
from mcp_specproxy.predict.patterns.knowledge import Knowledge
from mcp_specproxy.predict.patterns.next_tool import NextToolModel
from mcp_specproxy.predict.patterns.parameters import GuessableTool
from mcp_specproxy.predict.patterns.pending import PendingGuesses
from mcp_specproxy.predict.patterns.provenance import Provenance
from mcp_specproxy.predict.patterns.spellings import Respelling, one_for_each_call
from mcp_specproxy.predict.patterns.text import is_storable_name, name_words, text_of
from mcp_specproxy.predict.patterns.toolbox import Toolbox

MIN_PROBABILITY = 0.02
# A guess from an imagined or speculated result needs more, as waiting for the real one is often free.
MIN_EARLY_PROBABILITY = 0.6
MIN_BRANCH_PROBABILITY = 0.1
MAX_DEPTH = 3
MAX_IN_FLIGHT = 256
MAX_RULE_CALLS = 200


class PatternPredictor:
    """Guesses one session's next calls from learned patterns, and learns from each real call.

    `knowledge` outlives the session, and `store` saves it.
    The values that one `user` gives are not guessed for another.
    `policy` gives the session's policy, which says what calls are the same. Without it, only schemas do.
    """

    name = "patterns"

    def __init__(
        self,
        server: str,
        knowledge: Knowledge,
        store: Callable[[Knowledge], None] | None = None,
        *,
        user: str = "",
        policy: Callable[[], Policy] | None = None,
    ) -> None:
        self._policy = policy
        self._server = server
        self.knowledge = knowledge
        self.expected_by_rules: Callable[[], Sequence[tuple[Call, Call]]] = tuple
        """The calls that hand-written rules expect now, each after the call whose result led to it."""
        self._store = store
        self._toolbox = Toolbox(server, ToolsListed((), frozenset()), knowledge)
        self._history = History(user)
        self._pending = PendingGuesses(knowledge)
        self._provenance = Provenance(knowledge, self._history.user)
        self._in_flight: dict[int, HistoryStep] = {}
        self._turn: Evidence | None = None
        """What the client knew when it chose its newest calls. Calls issued together share it."""
        self._speculated: list[SpeculationEnded] = []
        self._guesses: list[Guess] | None = None
        self._considered: list[CalibratedGuess] = []
        """The latest guesses from the real history, also those that were too unlikely to propose."""
        self._now = 0.0

    def observe(self, context: Context) -> None:
        if isinstance(context, SpeculationEnded):
            if context.guess.probability >= MIN_EARLY_PROBABILITY and context.guess.depth < MAX_DEPTH:
                self._speculated = [*self._speculated[-MAX_DEPTH:], context]
            return
        self._guesses = None
        self._speculated = []
        if not isinstance(context, ToolsListed):
            self._now = context.at
        with self.knowledge.lock:
            match context:
                case ToolsListed():
                    self._list_tools(context)
                case UserPrompt():
                    self._add_prompt(context.text)
                case CallStarted():
                    self._start(context)
                case CallEnded():
                    self._end(context)
                case ClientAction() if context.tool:
                    self._add_client_action(context)
        if not isinstance(context, CallStarted):
            self._turn = None

    def predict(self) -> Sequence[Guess]:
        """The current guesses, one for each call. One that holds on both branches gets their sum."""
        with self.knowledge.lock:
            if self._guesses is None:
                self._guesses = self._guess()
            while self._speculated:
                self._guesses += self._deeper(self._speculated.pop())
        best: dict[str, Guess] = {}
        for guess in sorted(self._guesses, key=lambda guess: -guess.probability):
            identity = self._toolbox.identity_of(guess.call)
            first = best.setdefault(identity, guess)
            if guess.branch and first.branch not in (None, guess.branch):
                best[identity] = Guess(guess.call, guess.probability + first.probability, self.name, depth=1)
        return list(best.values())

    def finish(self) -> None:
        """End the session: pending guesses that have not come true were wrong."""
        with self.knowledge.lock:
            self._pending.settle_all()

    def save(self) -> None:
        if self._store is not None:
            with self.knowledge.lock:
                self._store(self.knowledge)

    def _list_tools(self, listed: ToolsListed) -> None:
        policy = self._policy() if self._policy else None
        self._toolbox = Toolbox(self._server, listed, self.knowledge, policy)
        if policy:
            self._history.declare_aliases(policy.settings.aliases)
        self._index_names()
        self._history.known_digests = frozenset().union(*self.knowledge.literals.values())

    def _index_names(self) -> None:
        tools = self._toolbox.tools
        self._history.parameter_names = frozenset(p.name for tool in tools.values() for p in tool.parameters)
        names = [*tools, *self._history.parameter_names]
        self._history.vocabulary = frozenset(word for name in names for word in name_words(name))

    def _add_prompt(self, text: str) -> None:
        history = self._history
        if not (self._policy and self._policy().settings.while_typing):
            # A prompt discards what was launched, so a guess that comes true after it has been wasted.
            self._pending.settle_all()
        is_first = not history.first_prompt_digest
        history.add_prompt(text)
        if is_first:
            known = (literal for table in self.knowledge.literals.values() for literal in table.values())
            history.task_is_known = any(history.first_prompt_digest in literal.cues for literal in known)

    def _start(self, started: CallStarted) -> None:
        name, arguments = self._toolbox.step_of(started.call, may_run_ahead=not started.writes)
        begun = self._begin(name, arguments, writes=started.writes, is_attached=started.is_attached)
        remember(self._in_flight, started.call_id, begun, MAX_IN_FLIGHT)

    def _end(self, ended: CallEnded) -> None:
        if begun := self._in_flight.pop(ended.call_id, None):
            self._history.end(begun, ended.result, failed=not ended.succeeded)
            self.knowledge.count(f"outcomes {begun.name}", "succeeded" if ended.succeeded else "failed")

    def _add_client_action(self, action: ClientAction) -> None:
        arguments = action.input if isinstance(action.input, dict) else {"input": action.input}
        output = action.output
        result = {"content": [{"text": output}]} if isinstance(output, str) else {"structuredContent": output}
        begun = self._begin(f"client/{action.tool}", arguments, writes=action.writes)
        self._history.end(begun, result, failed=False)

    def _begin(
        self, name: str, arguments: JsonObject, *, writes: bool, is_attached: bool = False
    ) -> HistoryStep:
        """Learn from a call or client action, and then add it to the history."""
        name = name if is_storable_name(name) else "another tool"
        arguments = truncated_copy(arguments)
        history = self._history
        tool = self._toolbox.tools.get(name)
        key = tool.key(arguments) if tool else name
        if is_attached:
            self._pending.forget(key)
            return history.begin(name, arguments, key, writes)
        if self._turn is None:
            self._turn = Evidence(history.fork())
            self._pending.begin_turn(self._now)
            NextToolModel(self._toolbox.tools, self._turn, self.knowledge).learn(name)
        self._pending.called(key)
        learned = arguments
        if tool:
            tool.add_undeclared(arguments)
            learned = self._match_spellings(tool, arguments, self._turn)
        if writes:
            self._pending.settle_all()
        if tool:
            self._learn_arguments(tool, learned, self._turn)
        # The history keeps the client's own spelling, which it may go on to give to a tool with no key rules.
        begun = history.begin(name, arguments, key, writes)
        for parameter, value in learned.items():
            if value != arguments.get(parameter):
                history.note_use(name, parameter, text_of(value))
        return begun

    def _match_spellings(self, tool: GuessableTool, arguments: JsonObject, turn: Evidence) -> JsonObject:
        """Credit the guesses that answer a call by its tool's key rules, and return the spelling to learn."""
        if tool.key_rules is None:
            return arguments
        respelling = Respelling(tool, tool.key_rules, arguments, turn, self.knowledge)
        answering = respelling.answering(self._considered)
        if answering:
            self._pending.called(answering.key)
        respelt = respelling.arguments(answering)
        self._pending.called(tool.key(respelt))
        return respelt

    def _learn_arguments(self, tool: GuessableTool, arguments: JsonObject, turn: Evidence) -> None:
        texts = tool.texts(arguments)
        self._provenance.count_sources(turn.history, tool, texts)
        ArgumentModel(turn, self.knowledge).learn(tool, texts)
        self._provenance.record_arguments(turn.history, tool, texts, arguments)
        self._provenance.record_call(turn.history, tool, texts, tool.key(arguments))
        self.knowledge.shrink()

    def _guess(self) -> list[Guess]:
        """Guess from the history. Nothing is guessed during a write, and only follow-ups during a read."""
        if any(step.writes for step in self._in_flight.values()):
            return []
        for call_id, begun in self._in_flight.items():
            if begun.clock == self._history.clock and not self._history.prompts_since_step:
                return self._follow_ups(call_id, begun)
        found = self._guesses_after(self._history)
        self._considered = found
        for guess in found:
            self._pending.add(guess, self._now)
        calls_seen = sum(self.knowledge.counted("calls").values())
        return [
            Guess(
                self._call(guess),
                guess.probability,
                self.name,
                source=guess.source,
                calls_seen=calls_seen,
                next_turn_share=guess.next_turn_share,
            )
            for guess in found
            if guess.probability >= MIN_PROBABILITY
        ]

    def _follow_ups(self, call_id: int, begun: HistoryStep) -> list[Guess]:
        """Guess the calls that need nothing from a running call's result, for its success and its failure."""
        outcomes = self.knowledge.counted(f"outcomes {begun.name}")
        failure = outcomes.get("failed", 0) / (sum(outcomes.values()) + 1)
        guesses = []
        for succeeds, chance in ((True, 1 - failure), (False, failure)):
            if chance >= MIN_BRANCH_PROBABILITY:
                imagined = self._history.fork()
                imagined.end(begun, None, failed=not succeeds)
                branch = Branch(call_id, succeeds)
                guesses += [
                    Guess(self._call(guess), chance * guess.probability, self.name, branch, depth=1)
                    for guess in self._guesses_after(imagined)
                    if guess.probability >= MIN_EARLY_PROBABILITY
                ]
        return guesses

    def _deeper(self, speculated: SpeculationEnded) -> list[Guess]:
        """Guess what follows a speculation, as if the client had made that call and seen its result."""
        parent = speculated.guess
        name, arguments = self._toolbox.step_of(parent.call)
        tool = self._toolbox.tools.get(name)
        if tool is None:
            return []
        key = tool.key(arguments)
        if self._history.called_at.get(key) == self._history.clock:
            return []
        imagined = self._history.fork()
        begun = imagined.begin(name, arguments, key, writes=False)
        imagined.end(begun, speculated.result, failed=False)
        guesses = []
        for guess in self._guesses_after(imagined):
            joint = parent.probability * guess.probability
            if joint >= MIN_EARLY_PROBABILITY:
                guesses.append(Guess(self._call(guess), joint, self.name, parent.branch, parent.depth + 1))
        return guesses

    def _guesses_after(self, history: History) -> list[CalibratedGuess]:
        ruled = self._ruled() if history is self._history else RuleVerdict()
        found = likely_guesses(
            self._toolbox.tools, Evidence(history), self.knowledge, self._pending.scores, ruled
        )
        return one_for_each_call(found)

    def _ruled(self) -> RuleVerdict:
        verdict = RuleVerdict()
        for source, call in self.expected_by_rules()[-MAX_RULE_CALLS:]:
            name, arguments = self._toolbox.step_of(call)
            if tool := self._toolbox.tools.get(name):
                verdict.keys.add(tool.key(arguments))
                verdict.sources.add(self._toolbox.step_of(source)[0])
        return verdict

    def _call(self, guess: CalibratedGuess) -> Call:
        return self._toolbox.call_of(guess.tool, guess.arguments)
