"""The check predictor. After each step of the agent it asks whether the editing is over, and what runs then.

A guess's chance is that of any check before the next edit, times that of this one among them. Both are
learned for the project as it goes. A guess is made where the expected saving outweighs the expected waste.
"""

import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from mcp_specproxy.calls import Call, Guess, as_object, result_text, texts_in
from mcp_specproxy.checks.prediction.knowledge import (
    LEAST_SECONDS,
    Check,
    CheckId,
    CheckKnowledge,
    Features,
    family_of,
)
from mcp_specproxy.checks.prediction.situation import Situation
from mcp_specproxy.checks.prediction.variants import is_path, variants
from mcp_specproxy.checks.shell import classify
from mcp_specproxy.checks.shell.lines import SimpleCommand, commands_of, parse_line
from mcp_specproxy.context import (
    PERMISSION_EVENT,
    CallEnded,
    CallStarted,
    ClientAction,
    Context,
    UserPrompt,
)

NAME = "checks"

# A command that is not named like a check counts as one once it takes this long.
MIN_SECONDS = 0.3
SHELL_START_S = 0.2
# After this many quick runs in a row, a family's commands are no longer watched.
QUICK_RUNS = 2
# The latest and the commonest checks are considered, so many of each.
CANDIDATES = 8
MAX_GUESSES = 3
LEAST_CHANCE = 0.04
# While waste is as cheap as this, the obvious guesses and a session's first few run whatever their gain.
LEARNING_PRICE = 0.08
PROMPT_CHANCE = 0.9
PROMPT_GAIN_S = 1000.0
TIMED_OUT = 124
MAX_EXAMPLES = 32
MAX_FOLLOWERS = 8
FOLLOWER_MEMORY = 0.85
MAX_PROMPT_CHARS = 2000
# What counts as the pause after a session's last step.
LAST_PAUSE_S = 6.0

_EDITORS = {"Edit", "Write", "MultiEdit", "NotebookEdit"}
_MAY_EDIT = re.compile(r"^(Task|Agent)$|(?i:(?<!todo)write|edit|replace|patch|insert|move|rename)")
_KINDS = {"Read": "read", "Grep": "search", "Glob": "search", "Bash": "shell", "": "stop"}
_KINDS |= dict.fromkeys(("TodoWrite", "TaskCreate", "TaskUpdate"), "list")


@dataclass(frozen=True, slots=True)
class _Candidate:
    identity: CheckId
    like: Check
    """The check itself, or the one that it is a variant of."""
    features: Features


@dataclass(slots=True)
class _Example:
    """The candidates at one moment, and those of them that have run since."""

    candidates: Sequence[_Candidate]
    ran: set[CheckId]


def edits_project(action: ClientAction, workspace: str) -> bool:
    """Whether something that the client did by itself may have changed the project's sources."""
    given = as_object(action.input)
    if action.tool in _EDITORS:
        return edited_path(action, workspace) is not None
    if action.tool == "Bash":
        parsed = parse_line(str(given.get("command")))
        return parsed is None or any(map(classify.may_edit, parsed.commands))
    return action.writes and bool(_MAY_EDIT.search(action.tool))


def edited_path(action: ClientAction, workspace: str) -> str | None:
    """The file that a tool names, from the workspace. None if it lies outside."""
    given = as_object(action.input)
    return _inside(workspace, str(given.get("file_path") or given.get("notebook_path") or "/"))


def _inside(workspace: str, path: str) -> str | None:
    relative = posixpath.relpath(posixpath.join(workspace, path), workspace)
    return None if relative.partition("/")[0] in ("..", "~") else relative


class CheckPredictor:
    """Guesses one session's checks. `server` is the name of the calls' server, and of their tool."""

    name = NAME

    def __init__(
        self,
        server: str,
        workspace: str,
        knowledge: CheckKnowledge,
        *,
        ttl: float,
        exists: Callable[[str], bool],
        is_listed: Callable[[Sequence[str]], bool] = lambda argv: False,
        may_run: Callable[[Call], bool] = lambda call: True,
        save: Callable[[], None] = lambda: None,
    ) -> None:
        """`exists` looks for a path from the workspace. `may_run` says whether a guess would be allowed.

        `ttl` is how long a finished run can be served.
        """
        self._server = server
        self._workspace = workspace
        self._knowledge = knowledge
        self._exists = exists
        self._may_run = may_run
        self.save = save
        self._is_listed = is_listed
        self._ttl = ttl
        self._situation = Situation()
        self._started: dict[int, float] = {}
        self._shares: list[tuple[_Candidate, float]] = []
        """The candidates, each with its chance of being among the next checks."""
        self._undecided: list[tuple[float, str, Features]] = []
        self._examples: list[_Example] = []
        self._asked: list[Guess] = []
        self._subjects: list[str] = []
        self._line_had_check = False
        self._now = 0.0
        self._guessed_at: dict[CheckId, float] = {}

    def watches(self, argv: Sequence[str]) -> bool:
        """Whether this command is, or may turn out to be, a check. Safe to call from another thread."""
        if not classify.may_be_a_check(argv) or self._knowledge.payoff.rests(family_of(tuple(argv))):
            return False
        return _is_named(argv) or self._knowledge.quick.get(family_of(tuple(argv)), 0) < QUICK_RUNS

    def observe(self, context: Context) -> None:
        self._asked, self._now = [], getattr(context, "at", self._now)
        # A resting project's checks are not seen, and the models must not learn that there are none.
        is_resting = self._knowledge.payoff.rests()
        if isinstance(context, ClientAction) and context.tool == "Bash" and context.event != PERMISSION_EVENT:
            self._count_line(context)
        if is_resting:
            self._undecided = []
            self._examples = []
            self._guessed_at = {}
            return
        match context:
            case UserPrompt():
                self._situation.event = "prompt"
                self._situation.prompt = context.text[:MAX_PROMPT_CHARS]
                self._look(context.at, anew=True)
            case ClientAction() if context.event == PERMISSION_EVENT:
                self._asked = list(self._guesses_at_prompt(context))
            case ClientAction():
                self._acted(context)
            case CallStarted() if context.call.server == self._server:
                self._started[context.call_id] = context.at
            case CallEnded() if context.call_id in self._started:
                self._ended(context, self._started.pop(context.call_id))
            case CallEnded() if _MAY_EDIT.search(context.call.tool):
                self._edited(context.at, None, {})

    def predict(self) -> Sequence[Guess]:
        if self._knowledge.payoff.rests():
            return []
        if self._asked:
            return self._asked
        credit_s = self._knowledge.payoff.project.credit_s
        guesses: dict[CheckId, Guess] = {}
        for candidate, guess in sorted(self._worthwhile(), key=lambda found: -(found[1].gain_s or 0)):
            is_started = candidate.identity in self._guessed_at
            risk_s = self._knowledge.most_waste(self._situation.event, candidate.like.seconds)
            # The best guess may use up the last of the credit, or that would never come to an end.
            has_room = len(guesses) < MAX_GUESSES and (risk_s <= credit_s or not guesses)
            if is_started or has_room:
                credit_s -= risk_s
                guesses[candidate.identity] = guess
        self._guessed_at = {identity: self._guessed_at.get(identity, self._now) for identity in guesses}
        return list(guesses.values())

    def _worthwhile(self) -> Iterator[tuple[_Candidate, Guess]]:
        """The guesses that are expected to save more than their waste costs."""
        knowledge = self._knowledge
        situation = self._situation
        soon = knowledge.when.of(situation.when())
        is_learning = knowledge.price <= LEARNING_PRICE
        likeliest = sorted(share for _, share in self._shares)[-MAX_GUESSES:]
        for candidate, share in self._shares:
            chance = soon * share
            like = candidate.like
            if self._now - self._guessed_at.get(candidate.identity, self._now) > like.seconds + self._ttl:
                # Its result has expired, so another run would start from nothing.
                del self._guessed_at[candidate.identity]
            if chance < LEAST_CHANCE or knowledge.payoff.rests(like.family):
                continue
            done_s = self._now - self._guessed_at.get(candidate.identity, self._now)
            gain = knowledge.gain(situation.event, chance, like.seconds, done_s, self._ttl)
            is_lesson = is_learning and (
                self._is_obvious(candidate) or (share in likeliest and not situation.last)
            )
            # A run that has begun goes on while it has a chance: the longer it has run, the more it can save.
            if is_lesson or done_s:
                gain = max(gain, chance * LEAST_SECONDS)
            if gain > 0 and like.environment and self._may_run(call := self._call(*candidate.identity, like)):
                yield candidate, Guess(call, chance, NAME, gain_s=gain)

    def _is_obvious(self, candidate: _Candidate) -> bool:
        """Whether it is a check of this session after an edit, or the test file that was just edited."""
        situation = self._situation
        is_new = candidate.identity != candidate.like.identity
        if not situation.edits or is_new:
            return bool(situation.edits) and "variant test" in candidate.features
        return candidate.identity in situation.ran

    def finish(self) -> None:
        self._close(self._now + LAST_PAUSE_S)

    def _call(self, folder: str, argv: Sequence[str], like: Check) -> Call:
        cwd = posixpath.normpath(posixpath.join(self._workspace, folder))
        return Call(
            self._server, self._server, {"argv": [*argv], "cwd": cwd, "environment": like.environment}
        )

    # The agent's steps

    def _count_line(self, action: ClientAction) -> None:
        commands = commands_of(str(as_object(action.input).get("command")))
        checks = [command for command in commands if self._is_known(command) or _is_named(command.words)]
        self._knowledge.payoff.line_ended(
            family_of(classify.without_timeout(command.words)[0]) for command in checks
        )

    def _acted(self, action: ClientAction) -> None:
        given = as_object(action.input)
        situation = self._situation
        if action.tool == "Bash":
            self._line_ended(action)
        elif edits_project(action, self._workspace):
            self._edited(action.at, edited_path(action, self._workspace), given)
        else:
            situation.event = _KINDS.get(action.tool, "other")
            task = self._current_task(action)
            is_new = task != situation.task
            situation.task = task
            self._look(action.at, anew=is_new)

    def _current_task(self, action: ClientAction) -> str:
        given = as_object(action.input)
        if action.tool == "TodoWrite" and isinstance(given.get("todos"), list):
            items = [item for item in map(as_object, given["todos"]) if item.get("status") != "completed"]
            return str(items[0].get("content")) if items else ""
        if action.tool == "TaskCreate":
            self._subjects.append(str(given.get("subject")))
        if action.tool == "TaskUpdate" and "status" in given:
            numbered = {str(number): subject for number, subject in enumerate(self._subjects, 1)}
            return numbered.get(str(given.get("taskId")), "") if given["status"] == "in_progress" else ""
        return self._situation.task

    def _line_ended(self, action: ClientAction) -> None:
        had_check = self._line_had_check
        self._line_had_check = False
        commands = commands_of(str(as_object(action.input).get("command")))
        if not had_check and action.seconds >= MIN_SECONDS + SHELL_START_S:
            for command in commands:
                self._knowledge.quick.pop(family_of(classify.without_timeout(command.words)[0]), None)
        # What came before the line's last check is no edit after it.
        last = max((at for at, command in enumerate(commands) if self._is_known(command)), default=-1)
        if any(map(classify.may_edit, commands[last + 1 :] if had_check else commands)) or not commands:
            self._edited(action.at, None, {})
        elif not had_check:
            self._situation.event = "shell"
            self._look(action.at, anew=False)
        elif (report := "\n".join(texts_in(action.output))) and self._situation.saw_report(report):
            self._look(action.at, anew=True)

    def _is_known(self, command: SimpleCommand) -> bool:
        return self._knowledge.latest_of(family_of(classify.without_timeout(command.words)[0])) is not None

    def _edited(self, at: float, path: str | None, given: dict[str, object]) -> None:
        self._close(at)
        self._situation.edited(path, given)
        self._look(at, anew=True)

    def _ended(self, ended: CallEnded, started: float) -> None:
        knowledge = self._knowledge
        situation = self._situation
        arguments = ended.call.arguments
        argv = tuple(arguments["argv"])
        folder = _inside(self._workspace, arguments["cwd"]) or "."
        result = ended.result or {}
        known = knowledge.checks.get((folder, argv))
        seconds = float(result.get("seconds", ended.at - started))
        if not (known or _is_named(argv) or self._is_listed(argv) or seconds >= MIN_SECONDS):
            knowledge.was_quick(family_of(argv))
            return
        # What had to be killed may well be a server.
        status = as_object(result.get("structuredContent")).get("exit_status", 0)
        if not known and not _is_named(argv) and (ended.result is None or status < 0 or status == TIMED_OUT):
            return
        if known and known.identity not in situation.ran and known.environment != arguments["environment"]:
            self._replace_environment(known, arguments["environment"])
        if "seconds" not in result:
            self._pay_back(argv, seconds, known or knowledge.latest_of(family_of(argv)))
        check = knowledge.ran(folder, argv, arguments["environment"], seconds)
        if last := situation.last:
            _count(last.neighbours if situation.current else last.followers, check.name)
        self._decide(True, started)
        for example in self._examples:
            example.ran.add(check.identity)
        situation.checked(check, passed=ended.succeeded)
        situation.saw_report(result_text(result))
        self._line_had_check = True
        self._look(ended.at, anew=True)

    def _pay_back(self, argv: tuple[str, ...], seconds: float, like: Check | None) -> None:
        """Take from the last hit's saving what this real run has spent on building the same again."""
        # With no edit between, all its work would have been in the cache.
        usual = like.seconds if like and self._situation.edits else 0.0
        if lost_s := self._knowledge.payoff.paid_back(family_of(argv), seconds - usual):
            self._knowledge.settle(argv, -lost_s, 0.0)

    def _replace_environment(self, known: Check, environment: str) -> None:
        """This session's shell differs from the last one's. That goes for the other checks from there too."""
        old = known.environment
        for check in self._knowledge.checks.values():
            if check.environment == old and check.identity not in self._situation.ran:
                check.environment = environment

    def _guesses_at_prompt(self, action: ClientAction) -> Iterator[Guess]:
        """The line's checks, as far as nothing before them in the line changes what they read."""
        given = as_object(action.input)
        for position, command in enumerate(commands_of(str(given.get("command")))):
            argv = classify.without_timeout(command.words)[0]
            folder = _inside(
                self._workspace, posixpath.join(next(texts_in(action.output), ""), command.folder)
            )
            like = self._knowledge.checks.get((folder or "", argv)) or self._knowledge.latest_of(
                family_of(argv)
            )
            is_open = (
                command.is_plain and command.is_literal and not self._knowledge.payoff.rests(family_of(argv))
            )
            if folder and like and like.environment and is_open:
                call = self._call(folder, argv, like)
                gain = PROMPT_GAIN_S / (position + 1)
                if self._may_run(call):
                    yield Guess(call, PROMPT_CHANCE, NAME, gain_s=gain, is_unapproved=True)
            if classify.may_edit(command):
                return

    # Learning

    def _look(self, at: float, *, anew: bool) -> None:
        """Note the situation, to learn from once its outcome is known. `anew` also finds the candidates."""
        if anew:
            candidates = list(self._find_candidates())
            self._shares = [(one, self._knowledge.which.of(one.features)) for one in candidates]
            self._examples = [*self._examples[-MAX_EXAMPLES:], _Example(candidates, set())]
        features = self._situation.when()
        if (
            all(features != earlier for _, _, earlier in self._undecided)
            and len(self._undecided) < MAX_EXAMPLES
        ):
            self._undecided.append((at, self._situation.event, features))

    def _find_candidates(self) -> Iterator[_Candidate]:
        situation = self._situation
        checks = list(reversed(self._knowledge.checks.values()))
        total = sum(check.runs for check in checks)
        common = sorted(check.runs for check in checks)[-CANDIDATES:][:1]
        chosen = [(rank, one) for rank, one in enumerate(checks) if rank < CANDIDATES or [one.runs] >= common]
        taken = situation.current | {check.identity for _, check in chosen}
        # Where two checks have the same variant, the one that already has a path is the better model for it.
        for rank, check in sorted(chosen, key=lambda pair: not any(map(is_path, pair[1].argv[1:]))):
            if check.identity not in situation.current:
                yield _Candidate(check.identity, check, situation.which(check, rank, total))
            for kind, argv in variants(check, situation.files, situation.names, self._exists):
                identity = (check.folder, argv)
                if identity not in taken:
                    taken.add(identity)
                    yield _Candidate(identity, check, situation.which(check, rank, total, kind))

    def _decide(self, checked: bool, at: float) -> None:
        for since, event, features in self._undecided:
            self._knowledge.when.learn(features, checked)
            self._knowledge.paused(event, checked, at - since)
        self._undecided = []

    def _close(self, at: float) -> None:
        """An edit has come, or the session's end, so no guess made so far can come true any more."""
        self._decide(False, at)
        self._guessed_at = {}
        for example in self._examples:
            for candidate in example.candidates if example.ran else ():
                self._knowledge.which.learn(candidate.features, candidate.identity in example.ran)
        self._examples = []


def _is_named(argv: Sequence[str]) -> bool:
    return classify.is_named_a_check(argv) or classify.is_formatter(argv)


def _count(followers: dict[str, float], name: str) -> None:
    for other in followers:
        followers[other] *= FOLLOWER_MEMORY
    followers[name] = followers.get(name, 0.0) + 1
    if len(followers) > MAX_FOLLOWERS:
        del followers[min(followers, key=followers.__getitem__)]
