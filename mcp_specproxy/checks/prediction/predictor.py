"""The check predictor. After each step of the agent it asks whether the editing is over, and what runs then.

A guess's chance is that of any check before the next edit, times that of this one among them. Both are
learned for the project as it goes. A guess is made where the expected saving outweighs the expected waste.
"""

import posixpath
from collections.abc import Callable, Iterator, Sequence

from mcp_specproxy.calls import Call, Guess, JsonObject, as_object, result_text, texts_in
from mcp_specproxy.checks.prediction.edits import (
    edited_path,
    edits_project,
    is_named_an_editor,
    path_inside,
    shell_line,
)
from mcp_specproxy.checks.prediction.knowledge import (
    LEAST_SECONDS,
    Check,
    CheckId,
    CheckKnowledge,
    family_of,
)
from mcp_specproxy.checks.prediction.situation import Situation
from mcp_specproxy.checks.prediction.training import CheckCandidate, Trainer
from mcp_specproxy.checks.prediction.variants import is_path, variants
from mcp_specproxy.checks.shell import classify
from mcp_specproxy.checks.shell.lines import SimpleCommand, commands_of
from mcp_specproxy.checks.tool import SERVER, exec_call
from mcp_specproxy.context import (
    PERMISSION_EVENT,
    CallEnded,
    CallStarted,
    ClientAction,
    Context,
    UserPrompt,
)
from mcp_specproxy.predict import rerun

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
# A line that the user is asked about nearly always runs, so its checks go before any other guess.
PROMPT_CHANCE = 0.9
PROMPT_GAIN_S = 1000.0
# The exit status of `timeout` when it has killed its command.
TIMED_OUT = 124
MAX_PROMPT_CHARS = 2000
# What counts as the pause after a session's last step.
LAST_PAUSE_S = 6.0


class CheckPredictor:
    """Guesses one session's checks.

    With learning off, it sees only the commands that the user has listed, and keeps no account of what
    they save. So it guesses one at a time, only as it has run before, and after every edit.
    """

    def __init__(
        self,
        workspace: str,
        knowledge: CheckKnowledge,
        *,
        ttl: float,
        exists: Callable[[str], bool],
        learns: bool = True,
        is_listed: Callable[[Sequence[str]], bool] = lambda argv: False,
        may_run: Callable[[Call], bool] = lambda call: True,
        save: Callable[[], None] = lambda: None,
    ) -> None:
        """`exists` looks for a path from the workspace. `may_run` says whether a guess would be allowed.

        `ttl` is how long a finished run can be served.
        """
        # The name is in the ledger, and the sandbox starts no rerun while the files are unchanged.
        self.name = NAME if learns else rerun.NAME
        self.save = save
        self._learns = learns
        self._workspace = workspace
        self._knowledge = knowledge
        self._exists = exists
        self._may_run = may_run
        self._is_listed = is_listed
        self._ttl = ttl
        self._situation = Situation()
        self._trainer = Trainer(knowledge)
        self._started: dict[int, float] = {}
        self._shares: list[tuple[CheckCandidate, float]] = []
        """The candidates, each with its chance of being among the next checks."""
        self._asked: list[Guess] = []
        """The checks of a line that the user is being asked about."""
        self._line_had_check = False
        self._now = 0.0
        self._guessed_at: dict[CheckId, float] = {}
        self._has_expired = False
        """Whether a result has expired since the last edit."""

    def watches(self, argv: Sequence[str]) -> bool:
        """Whether this command is, or may turn out to be, a check. Safe to call from another thread."""
        if not classify.may_be_a_check(argv):
            return False
        family = family_of(tuple(argv))
        if self._knowledge.payoff.rests(family):
            return False
        return classify.is_check_or_formatter(argv) or self._knowledge.quick.get(family, 0) < QUICK_RUNS

    def observe(self, context: Context) -> None:
        self._asked = []
        self._now = getattr(context, "at", self._now)
        was_resting = self._knowledge.payoff.rests()
        if isinstance(context, ClientAction) and self._learns:
            self._count_line(context)
        if was_resting:
            # A resting project's checks are not seen, and the models must not learn that there are none.
            self._trainer.forget()
            self._guessed_at = {}
            return
        match context:
            case UserPrompt():
                self._situation.event = "prompt"
                self._situation.prompt = context.text[:MAX_PROMPT_CHARS]
                self._look(anew=True)
            case ClientAction() if context.event == PERMISSION_EVENT:
                self._asked = list(self._guesses_at_prompt(context))
            case ClientAction():
                self._on_action(context)
            case CallStarted() if context.call.server == SERVER or self._counts_as_edit(context.writes):
                self._started[context.call_id] = context.at
            case CallEnded():
                self._on_call(context, self._started.pop(context.call_id, None))

    def predict(self) -> Sequence[Guess]:
        if self._knowledge.payoff.rests():
            return []
        if self._asked:
            return self._asked
        credit_s = self._knowledge.payoff.project.credit_s
        most_guesses = MAX_GUESSES if self._learns else 1
        guesses: dict[CheckId, Guess] = {}
        for candidate, guess in sorted(self._worthwhile(), key=self._priority, reverse=True):
            is_started = candidate.identity in self._guessed_at
            risk_s = self._knowledge.most_waste(self._situation.event, candidate.like.seconds)
            # The best guess may use up the last of the credit, or that would never come to an end.
            has_room = len(guesses) < most_guesses and (risk_s <= credit_s or not guesses)
            if is_started or has_room:
                credit_s -= risk_s
                guesses[candidate.identity] = guess
        self._guessed_at = {identity: self._guessed_at.get(identity, self._now) for identity in guesses}
        return list(guesses.values())

    def finish(self) -> None:
        self._trainer.on_edit(self._now + LAST_PAUSE_S)

    # Guessing

    def _worthwhile(self) -> Iterator[tuple[CheckCandidate, Guess]]:
        """The guesses that are expected to save more than their waste costs."""
        knowledge = self._knowledge
        situation = self._situation
        soon = knowledge.when.of(situation.when())
        likeliest = sorted(share for _, share in self._shares)[-MAX_GUESSES:]
        for candidate, share in self._shares:
            chance = soon * share
            like = candidate.like
            done_s = self._now - self._guessed_at.get(candidate.identity, self._now)
            if done_s > like.seconds + self._ttl:
                # Its result has expired, so another run would start from nothing.
                del self._guessed_at[candidate.identity]
                self._has_expired = True
                done_s = 0.0
            is_unlikely = self._learns and chance < LEAST_CHANCE
            if is_unlikely or knowledge.payoff.rests(like.family):
                continue
            gain = knowledge.gain(situation.event, chance, like.seconds, done_s, self._ttl)
            if self._learns:
                is_among_first = share in likeliest and not situation.last
                is_due = knowledge.price <= LEARNING_PRICE and (is_among_first or self._is_obvious(candidate))
            elif self._has_expired:
                return
            else:
                is_due = self._is_obvious(candidate)
            # A run that has begun goes on while it has a chance: the longer it has run, the more it can save.
            if is_due or done_s:
                gain = max(gain, chance * LEAST_SECONDS)
            if gain > 0 and (call := self._allowed_call(candidate.identity, like)):
                yield candidate, Guess(call, chance, self.name, gain_s=gain)

    def _priority(self, found: tuple[CheckCandidate, Guess]) -> tuple[bool, float]:
        """Guesses go by their gain. With learning off, a command that the agent has just taken up leads."""
        candidate, guess = found
        is_taken_up = candidate.like is self._situation.last and candidate.like.runs == 1
        return is_taken_up and not self._learns, guess.gain_s or 0.0

    def _is_obvious(self, candidate: CheckCandidate) -> bool:
        """Whether it is a check of this session after an edit, or the test file that was just edited."""
        if not self._situation.edits:
            return False
        if candidate.identity != candidate.like.identity:
            return "variant test" in candidate.features
        return candidate.identity in self._situation.ran

    def _guesses_at_prompt(self, action: ClientAction) -> Iterator[Guess]:
        """The line's checks, as far as nothing before them in the line changes what they read."""
        knowledge = self._knowledge
        cwd = next(texts_in(action.output), "")
        for position, command in enumerate(commands_of(shell_line(action)), 1):
            argv = classify.without_timeout(command.words)[0]
            folder = path_inside(self._workspace, posixpath.join(cwd, command.folder))
            is_open = command.is_plain and command.is_literal and not knowledge.payoff.rests(family_of(argv))
            if folder and is_open:
                like = knowledge.checks.get((folder, argv)) or knowledge.latest_of(family_of(argv))
                if like and (call := self._allowed_call((folder, argv), like)):
                    gain = PROMPT_GAIN_S / position
                    yield Guess(call, PROMPT_CHANCE, self.name, gain_s=gain, is_unapproved=True)
            if classify.may_edit(command):
                return

    def _allowed_call(self, identity: CheckId, like: Check) -> Call | None:
        """The call for a command, in the environment of a check like it. None if it cannot run ahead."""
        if not like.environment:
            return None
        folder, argv = identity
        call = exec_call(argv, posixpath.normpath(posixpath.join(self._workspace, folder)), like.environment)
        return call if self._may_run(call) else None

    def _look(self, *, anew: bool) -> None:
        """Note the situation, to learn from once its outcome is known. `anew` also finds the candidates."""
        if anew:
            candidates = list(self._find_candidates())
            which = self._knowledge.which
            self._shares = [(candidate, which.of(candidate.features)) for candidate in candidates]
            self._trainer.add_choice(candidates)
        self._trainer.add_moment(self._now, self._situation.event, self._situation.when())

    def _find_candidates(self) -> Iterator[CheckCandidate]:
        situation = self._situation
        latest_first = list(reversed(self._knowledge.checks.values()))
        total = sum(check.runs for check in latest_first)
        least_common = min(sorted(check.runs for check in latest_first)[-CANDIDATES:], default=0.0)
        chosen = [
            (rank, check)
            for rank, check in enumerate(latest_first)
            if rank < CANDIDATES or check.runs >= least_common
        ]
        taken = situation.current | {check.identity for _, check in chosen}
        # Where two checks have the same variant, the one that already has a path is the better model for it.
        for rank, check in sorted(chosen, key=lambda pair: not any(map(is_path, pair[1].argv[1:]))):
            if check.identity not in situation.current:
                yield CheckCandidate(check.identity, check, situation.which(check, rank, total))
            if not self._learns:
                continue
            for kind, argv in variants(check, situation.files, situation.names, self._exists):
                identity = (check.folder, argv)
                if identity not in taken:
                    taken.add(identity)
                    yield CheckCandidate(identity, check, situation.which(check, rank, total, kind))

    # The agent's steps

    def _count_line(self, action: ClientAction) -> None:
        if action.tool != "Bash" or action.event == PERMISSION_EVENT:
            return
        self._knowledge.payoff.line_ended(
            _family_in_line(command)
            for command in commands_of(shell_line(action))
            if self._is_known(command) or classify.is_check_or_formatter(command.words)
        )

    def _counts_as_edit(self, writes: bool) -> bool:
        """With learning off any write does, since the client may be one whose tools are not known."""
        return writes and not self._learns

    def _on_call(self, ended: CallEnded, started: float | None) -> None:
        if started is not None and ended.call.server == SERVER:
            self._on_command(ended, started)
        elif started is not None or is_named_an_editor(ended.call.tool):
            self._on_edit(None, {})

    def _on_action(self, action: ClientAction) -> None:
        given = as_object(action.input)
        if action.tool == "Bash":
            self._on_line(action)
        elif edits_project(action, self._workspace) or self._counts_as_edit(action.writes):
            self._on_edit(edited_path(action, self._workspace), given)
        else:
            earlier_task = self._situation.task
            self._situation.used_tool(action.tool, given)
            self._look(anew=self._situation.task != earlier_task)

    def _on_line(self, action: ClientAction) -> None:
        """A shell line has ended. Those of its commands that are watched have been reported already."""
        had_check = self._line_had_check
        self._line_had_check = False
        commands = commands_of(shell_line(action))
        if had_check:
            # What came before the line's last check is no edit after it.
            last = max((at for at, command in enumerate(commands) if self._is_known(command)), default=-1)
            unchecked = commands[last + 1 :]
        else:
            unchecked = commands
            if action.seconds >= MIN_SECONDS + SHELL_START_S:
                for command in commands:
                    self._knowledge.quick.pop(_family_in_line(command), None)
        if not commands or any(map(classify.may_edit, unchecked)):
            self._on_edit(None, {})
        elif had_check:
            report = "\n".join(texts_in(action.output))
            if report and self._situation.saw_report(report):
                self._look(anew=True)
        else:
            self._situation.event = "shell"
            self._look(anew=False)

    def _is_known(self, command: SimpleCommand) -> bool:
        return self._knowledge.latest_of(_family_in_line(command)) is not None

    def _on_edit(self, path: str | None, given: JsonObject) -> None:
        self._trainer.on_edit(self._now)
        self._guessed_at = {}
        self._has_expired = False
        self._situation.edited(path, given)
        self._look(anew=True)

    def _on_command(self, ended: CallEnded, started: float) -> None:
        """A watched command has ended. Learn it, if it has shown itself to be a check."""
        knowledge = self._knowledge
        situation = self._situation
        argv = tuple(ended.call.arguments["argv"])
        environment = ended.call.arguments["environment"]
        folder = path_inside(self._workspace, ended.call.arguments["cwd"]) or "."
        result = ended.result or {}
        seconds = float(result.get("seconds", ended.at - started))
        known = knowledge.checks.get((folder, argv))
        if not known and not self._learns and seconds < rerun.MIN_DURATION_S:
            self._on_edit(None, {})
            return
        if not known and self._learns and not classify.is_check_or_formatter(argv):
            if seconds < MIN_SECONDS and not self._is_listed(argv):
                knowledge.was_quick(family_of(argv))
                return
            # What had to be killed may well be a server.
            if _was_killed(ended):
                return
        if known and known.identity not in situation.ran and known.environment != environment:
            self._replace_environment(known, environment)
        if "seconds" not in result:
            self._pay_back(argv, seconds, known or knowledge.latest_of(family_of(argv)))
        check = knowledge.ran(folder, argv, environment, seconds)
        if situation.last:
            situation.last.count_follower(check, after_edit=not situation.current)
        self._trainer.on_check(check.identity, started)
        situation.checked(check, passed=ended.succeeded)
        situation.saw_report(result_text(result))
        self._line_had_check = True
        self._look(anew=True)

    def _pay_back(self, argv: tuple[str, ...], seconds: float, like: Check | None) -> None:
        """Take from the last hit's saving what this real run has spent on building the same again."""
        # With no edit between, all its work would have been in the cache.
        usual = like.seconds if like and self._situation.edits else 0.0
        if lost_s := self._knowledge.payoff.paid_back(family_of(argv), seconds - usual):
            self._knowledge.settle(argv, -lost_s, 0.0)

    def _replace_environment(self, known: Check, environment: str) -> None:
        """Give this session's environment to all checks that still have the one of `known` from the last."""
        old = known.environment
        for check in self._knowledge.checks.values():
            if check.environment == old and check.identity not in self._situation.ran:
                check.environment = environment


def _family_in_line(command: SimpleCommand) -> str:
    return family_of(classify.without_timeout(command.words)[0])


def _was_killed(ended: CallEnded) -> bool:
    if ended.result is None:
        return True
    status = as_object(ended.result.get("structuredContent")).get("exit_status", 0)
    return bool(status < 0 or status == TIMED_OUT)
