"""The estimate for `install --checks`: each project's sessions, played to the live predictor and engine."""

import posixpath
import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from random import Random

from mcp_specproxy.calls import Call, Guess, JsonObject, result_text
from mcp_specproxy.checks.prediction.edits import edited_path, edits_project
from mcp_specproxy.checks.prediction.knowledge import CheckKnowledge, family_of, overhead_of
from mcp_specproxy.checks.prediction.payoff import HOOKS_COST_S, LOOKING_COST_S
from mcp_specproxy.checks.prediction.predictor import CheckPredictor
from mcp_specproxy.checks.shell import classify
from mcp_specproxy.checks.tool import (
    DEFINITION,
    SERVER,
    TOOL,
    command_names,
    command_settings,
    exec_call,
    ttl_of,
)
from mcp_specproxy.clients.claude_code.tools import SHELL, writes
from mcp_specproxy.config.root import Config
from mcp_specproxy.context import (
    PERMISSION_EVENT,
    STOP_EVENT,
    CallEnded,
    CallStarted,
    ClientAction,
    Context,
    UserPrompt,
)
from mcp_specproxy.core.real_call import SANDBOX_COMPARISON_S
from mcp_specproxy.engine.engine import Engine
from mcp_specproxy.estimate.shell_runs import CommandRun, LineTimer, as_posix, project_of
from mcp_specproxy.policy.decision import AllowedGuess, Facts
from mcp_specproxy.policy.policy import Policy
from mcp_specproxy.policy.probation import Verdict
from mcp_specproxy.replay.format import CallEvent
from mcp_specproxy.replay.simulation import VirtualDriver
from mcp_specproxy.replay.tally import Tally
from mcp_specproxy.replay.transcript_rows import Prompt, ToolUse, Transcript
from mcp_specproxy.sandboxed.executor import NEGLIGIBLE_S

# What a watched command pays for going through the proxy.
COMMAND_COST_S = 0.05
PROCESSORS = 2
# A transcript does not show whether a formatter changed a file. Where a later edit showed the file again, it
# had changed 23 of 258 freshly edited ones.
REFORMATTED = 0.1
# The figures of lines whose checks took no longer than this are kept apart.
NOTICED_S = 2.0
SLOW = "checks"
QUICK = "quick_checks"
# A shorter delay before a command is the client's own, and no question to the user.
SHORTEST_PROMPT_S = 3.0
# The model's last message of a turn takes about this long.
LAST_MESSAGE_S = 5.0
_TOTALS = ("waited_s", "saved_s", "wasted_s", "perfect_s")
_SERVED: JsonObject = {"content": []}


@dataclass(slots=True)
class _CommandTotals:
    """One command's figures."""

    runs: int = 0
    hits: int = 0
    waited_s: float = 0.0
    saved_s: float = 0.0
    wasted_s: float = 0.0


class ProjectReplay:
    """Plays one project's sessions in order. What is learned carries over, as it does through the store."""

    def __init__(self, transcripts: Sequence[Transcript], config: Config, knowledge: CheckKnowledge) -> None:
        self.knowledge = knowledge
        self.config = config
        self.timer = LineTimer(transcripts)
        self.commands: dict[str, _CommandTotals] = defaultdict(_CommandTotals)
        self.totals = {group: dict.fromkeys(_TOTALS, 0.0) for group in (SLOW, QUICK)}
        self.verdicts: list[Verdict] = []
        self.files: set[str] = set()
        """Those that are known to exist."""
        self.latest: dict[str | tuple[str, ...], float] = {}
        """How long each command, and each family, took last time."""
        for number, transcript in enumerate(transcripts):
            _SessionReplay(self, transcript, number).play()


class _SessionReplay:
    """Acts out one session, and stands in for the sandbox."""

    def __init__(self, project: ProjectReplay, transcript: Transcript, number: int) -> None:
        self._project = project
        self._transcript = transcript
        self._workspace = posixpath.normpath(posixpath.join("/", as_posix(transcript.project)))
        settings = command_settings(project.config.server(SERVER), self._workspace)
        names = partial(command_names, project_of(transcript))
        self._policy = Policy(SERVER, settings, [DEFINITION], Facts(names=names))
        self._engine = Engine(self._policy, seed=number)
        self._engine.pool.scheduler.processors = PROCESSORS
        self._engine.pool.probation.recall(project.verdicts)
        self._tally = Tally()
        self._driver = VirtualDriver(self._engine, self, self._tally, transcript.steps[0].at)
        self._predictor = CheckPredictor(
            self._workspace,
            project.knowledge,
            ttl=ttl_of(settings),
            exists=project.files.__contains__,
            is_listed=project.config.exec.lists,
            may_run=self._may_run,
        )
        self._runs = {use.id: list(project.timer.runs(use)) for use in transcript.uses if use.name == SHELL}
        self._coming: list[CommandRun] = []
        """The commands of the steps that have yet to be played, the next one last."""
        self._since_edit = 0.0
        self._settled = 0
        self._calls = 0
        self._random = Random(number)
        self._unformatted: set[str] = set()
        self._rulings: dict[str, list[AllowedGuess]] = {}
        self._launched: list[float] = []
        """How long each guessed command would have taken by itself."""

    def play(self) -> None:
        """Play the whole session, and add its figures to the project's."""
        self._coming = [run for runs in self._runs.values() for run in runs][::-1]
        clock = self._driver.now
        for step in self._transcript.steps:
            pause = max(0.0, step.at - clock)
            clock = max(clock, step.at)
            if isinstance(step, Prompt):
                self._pause_for_user(pause)
                self._engine.prompted(self._driver.now)
                self._tell(UserPrompt(self._driver.now, step.text))
            else:
                self._play_use(step, pause, max(0.0, step.ended - clock))
                clock = max(clock, step.ended)
        self._pause_for_user(2 * LAST_MESSAGE_S)
        self._driver.close()
        self._settle_waste()
        self._predictor.finish()
        self._project.verdicts += self._driver.verdicts
        records = sorted(self._driver.speculations, key=lambda record: record.speculation_id)
        for record, seconds in zip(records, self._launched, strict=True):
            command = shlex.join(record.guess.call.arguments["argv"])
            self._project.totals[_group(seconds)]["wasted_s"] += record.wasted_s
            self._project.commands[command].wasted_s += record.wasted_s

    def answer(self, call: Call) -> tuple[JsonObject | None, float]:
        """A run ahead takes as long as the command's next real run, or else as its last.

        A transcript does not show what a command needs. One that is not named like a check is taken to use
        the network, and so to be refused.
        """
        argv = tuple(call.arguments["argv"])
        latest = self._project.latest
        following = next((run.seconds for run in reversed(self._coming) if run.argv == argv), None)
        seconds = latest.get(argv, latest.get(family_of(argv), 0.0)) if following is None else following
        self._launched.append(seconds)
        is_served = classify.is_check_or_formatter(argv) or self._project.config.exec.lists(argv)
        return _SERVED if is_served else None, seconds + overhead_of(seconds)

    def _may_run(self, call: Call) -> bool:
        return not self._project.config.exec.excludes(call.arguments["argv"])

    def _wait(self, seconds: float) -> None:
        self._driver.wait(seconds)
        self._since_edit += seconds

    def _pause_for_user(self, seconds: float) -> None:
        if seconds > LAST_MESSAGE_S:
            self._wait(LAST_MESSAGE_S)
            self._tell(ClientAction(self._driver.now, STOP_EVENT, "", None, None, writes=False))
            seconds -= LAST_MESSAGE_S
        self._wait(seconds)

    def _play_use(self, use: ToolUse, pause: float, seconds: float) -> None:
        """Play the pause before one use of a tool, with any question to the user, and then the use."""
        was_asked = use.name == SHELL and use.prompted_s > SHORTEST_PROMPT_S
        asked = min(pause, use.prompted_s) if was_asked else 0.0
        self._wait(pause - asked)
        if asked:
            cwd = as_posix(use.cwd)
            self._tell(ClientAction(self._driver.now, PERMISSION_EVENT, SHELL, use.input, cwd, writes=False))
            self._wait(asked)
        runs = self._runs.get(use.id, [])
        if runs:
            self._play_line(use, runs)
        self._wait(max(0.0, seconds - sum(run.seconds for run in runs)))
        given = dict(use.input)
        if "file_path" in given:
            given["file_path"] = as_posix(str(given["file_path"]))
        action = ClientAction(
            self._driver.now, "PostToolUse", use.name, given, None, writes=writes(use.name), seconds=seconds
        )
        if path := edited_path(action, self._workspace):
            self._project.files.add(path)
        if not runs and edits_project(action, self._workspace):
            self._unformatted.add(path or "")
            self._edit()
        self._tell(action)

    def _play_line(self, use: ToolUse, runs: Sequence[CommandRun]) -> None:
        named = [
            run for run in runs if classify.may_be_a_check(run.argv) and classify.is_named_a_check(run.argv)
        ]
        waited = sum(run.seconds for run in named)
        totals = self._project.totals[_group(waited)]
        totals["waited_s"] += waited
        totals["perfect_s"] += min(waited, self._since_edit)
        line_cost = HOOKS_COST_S + (0.0 if self._project.knowledge.payoff.rests() else LOOKING_COST_S)
        self._project.totals[SLOW]["saved_s"] -= line_cost
        for run in runs:
            is_inside = posixpath.commonpath([self._workspace, run.cwd]) == self._workspace
            is_watched = self._predictor.watches(run.argv) or self._project.config.exec.lists(run.argv)
            if is_watched and is_inside and run.command.is_plain and run.command.is_literal:
                totals["saved_s"] += self._play_command(run, use)
            else:
                self._wait(run.seconds)
            self._coming.pop()
            if classify.is_formatter(run.argv) and not run.command.writes_file:
                files = len(self._unformatted) or 1
                self._unformatted = set()
                if self._random.random() > (1 - REFORMATTED) ** files:
                    self._edit()
            elif classify.may_edit(run.command):
                self._edit()

    def _play_command(self, run: CommandRun, use: ToolUse) -> float:
        """Play a command that goes through the proxy, and return the seconds saved."""
        driver = self._driver
        engine = self._engine
        call = exec_call(run.argv, run.cwd, environment="; ".join(("env", *run.command.setup)))
        began = driver.now
        if match := engine.matcher.exact(began, self._policy.decide(call)):
            head_start = began - match.started
            if run.is_unfit or (match.ended is None and head_start + NEGLIGIBLE_S < overhead_of(run.seconds)):
                engine.drop(began, match, "unfit" if run.is_unfit else "late")
        self._calls += 1
        self._predictor.observe(CallStarted(began, self._calls, call, writes=True))
        hits = self._tally.total.hits
        answered = list[bool]()
        driver.call(
            self._calls,
            call,
            CallEvent(tool=TOOL, result=_SERVED, tool_s=run.seconds),
            lambda: answered.append(True),
        )
        while not answered:
            driver.advance()
        # Under probation the reply waits a little for the run ahead.
        while match and match.claim and match.id in engine.pool.speculations:
            if not driver.advance(began + run.seconds + SANDBOX_COMPARISON_S):
                driver.now = began + run.seconds + SANDBOX_COMPARISON_S
                break
        saved = run.seconds - (driver.now - began) - COMMAND_COST_S
        self._since_edit += run.seconds
        self._project.latest |= {run.argv: run.seconds, family_of(run.argv): run.seconds}
        figures = self._project.commands[shlex.join(run.argv)]
        figures.runs += 1
        figures.hits += self._tally.total.hits - hits
        figures.waited_s += run.seconds
        figures.saved_s += saved
        self._project.knowledge.settle(run.argv, saved, 0.0)
        content = [{"type": "text", "text": result_text(use.result)}]
        result = {"content": content, "isError": use.result.get("isError"), "seconds": run.seconds}
        self._tell(CallEnded(driver.now, self._calls, call, result))
        return saved

    def _edit(self) -> None:
        """Discard every run ahead, since a transcript does not show what a command reads."""
        self._since_edit = 0.0
        self._engine.pool.guesses.clear()
        for speculation in list(self._engine.pool.speculations.values()):
            self._engine.drop(self._driver.now, speculation, "stale")
        self._engine.barrier(self._driver.now)
        self._driver.wait(0)

    def _settle_waste(self) -> None:
        """Enter the runs that have ended in the accounts. Each is taken to keep one processor busy."""
        for record in self._driver.speculations[self._settled :]:
            self._project.knowledge.settle(record.guess.call.arguments["argv"], 0.0, record.wasted_s)
        self._settled = len(self._driver.speculations)

    def _allowed(self, guess: Guess) -> list[AllowedGuess]:
        """Policy is asked once for each command, as the same few are guessed after every step."""
        name = str(guess.call.arguments)
        if name not in self._rulings:
            self._rulings[name] = self._policy.candidates([guess])
        return [replace(allowed, guess=guess) for allowed in self._rulings[name]]

    def _tell(self, context: Context) -> None:
        self._settle_waste()
        self._predictor.observe(context)
        guesses = [allowed for guess in self._predictor.predict() for allowed in self._allowed(guess)]
        self._engine.propose(self._driver.now, {self._predictor.name: guesses})
        self._driver.wait(0)


def _group(seconds: float) -> str:
    return SLOW if seconds > NOTICED_S else QUICK


def by_project(transcripts: Sequence[Transcript]) -> list[list[Transcript]]:
    """The sessions that have any step, in one list for each project."""
    projects = defaultdict(list)
    for transcript in transcripts:
        if transcript.steps:
            projects[project_of(transcript)].append(transcript)
    return list(projects.values())


def estimate_checks(transcripts: Sequence[Transcript], config: Config) -> JsonObject:
    """The report's `checks` and `quick_checks`, with the totals, and its `shell`, by command."""
    totals: dict[str, Counter[str]] = {SLOW: Counter(), QUICK: Counter()}
    figures: dict[str, Counter[str]] = defaultdict(Counter)
    for sessions in by_project(transcripts):
        replay = ProjectReplay(sessions, config, CheckKnowledge())
        for group, seconds in replay.totals.items():
            totals[group].update(seconds)
        for command, counted in replay.commands.items():
            figures[command].update(asdict(counted))
    rows = [{"command": command, **_rounded(counted)} for command, counted in figures.items()]
    return {
        **{group: {name: round(seconds[name], 3) for name in _TOTALS} for group, seconds in totals.items()},
        "shell": sorted(rows, key=lambda row: row["saved_s"], reverse=True),
    }


def _rounded(figures: Counter[str]) -> JsonObject:
    return {name: round(figure, 3) for name, figure in figures.items()}
