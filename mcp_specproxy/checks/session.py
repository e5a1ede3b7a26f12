"""What the proxy knows and allows of the shell commands in one workspace, beside their predictor."""

import math
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from mcp_specproxy.calls import Call
from mcp_specproxy.checks.environments import Environments
from mcp_specproxy.checks.prediction.knowledge import CheckKnowledge, family_of
from mcp_specproxy.checks.prediction.payoff import LOOKING_COST_S
from mcp_specproxy.checks.prediction.predictor import CheckPredictor
from mcp_specproxy.checks.shell import classify
from mcp_specproxy.checks.storage import CheckStorage
from mcp_specproxy.checks.tool import SERVER
from mcp_specproxy.clients.claude_code.flags import read_client_flags
from mcp_specproxy.clients.claude_code.rules import PermissionRules
from mcp_specproxy.clients.claude_code.tools import SHELL
from mcp_specproxy.clients.claude_paths import ClaudePaths
from mcp_specproxy.context import PERMISSION_EVENT, CallEnded, ClientAction, Context
from mcp_specproxy.core.interfaces import Observer
from mcp_specproxy.core.services import Services
from mcp_specproxy.engine.records import CallRecord, Miss, Record
from mcp_specproxy.predict.interface import Predictor


def why_no_project(workspace: str) -> str | None:
    """Why learned checks do not run ahead in this folder. A fork of it would copy far more than a project."""
    if Path(os.path.realpath(Path.home())).is_relative_to(workspace):
        return f"{workspace} holds your home folder, so it is no project to fork"
    return None


def idle_processors() -> int:
    """How many runs there is room for, by the load since the last time. One, on a battery."""
    with suppress(OSError, AttributeError):
        battery = psutil.sensors_battery()
        if battery and battery.power_plugged is False:
            return 1
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else math.inf
    idle = (os.cpu_count() or 1) * (1 - psutil.cpu_percent() / 100)
    return max(1, round(min(usable, idle)))


class CheckSession(Observer):
    """Says which commands are watched and may run ahead, and tells their predictor what guessing came to.

    With learning off, only the listed commands are watched, nothing is stored, and no account is kept. The
    client need not be Claude Code then, so its rules are not read.
    """

    def __init__(self, services: Services, workspace: str, ttl: float, *, learns: bool) -> None:
        self.learns = learns
        self.environments = Environments(services.config.exec.ignore_env)
        self.project = workspace
        self._ttl = ttl
        self._services = services
        self._workspace = workspace
        self._rules: PermissionRules | None = None
        self._reading_rules = threading.Lock()
        self._storage: CheckStorage | None = None
        if learns:
            paths = ClaudePaths.find(os.environ, Path(workspace))
            self.project = _project_of(paths)
            self._rules = PermissionRules(paths, read_client_flags())
            self._storage = CheckStorage(services, self.project, workspace, self.environments)
        self._knowledge = CheckKnowledge()
        self._predictor: CheckPredictor | None = None
        self._is_warm = False
        self.warm: Callable[[], None] = lambda: None
        """Makes the first fork, once there is an executor."""
        self.switch_watching: Callable[[bool], None] = lambda is_on: None
        """Says whether the shell's lines are worth looking at."""
        self.delayed: Callable[[float], None] = lambda seconds: None
        """Is told of the time that watching has cost outside any command, for the statistics."""
        self._last_saved_s = 0.0

    def watches(self, argv: Sequence[str]) -> bool:
        """Whether a command should go through the proxy."""
        settings = self._services.config.exec
        if settings.lists(argv):
            return True
        if not self.learns or settings.excludes(argv):
            return False
        return self._predictor.watches(argv) if self._predictor else classify.may_be_a_check(argv)

    def is_listed(self, call: Call) -> bool:
        return self._services.config.exec.lists(call.arguments["argv"])

    def why_not(self, call: Call) -> str | None:
        """Why this command may not run ahead now. Safe to call from any thread."""
        argv = call.arguments["argv"]
        settings = self._services.config.exec
        if settings.excludes(argv):
            return "`exec.exclude` names it"
        if self._rules is None:
            return None
        inheritance = self.environments.get(call.arguments.get("environment"))
        variables = inheritance.env if inheritance else {}
        with self._reading_rules:
            return self._rules.command_restriction(
                classify.spellings(argv), variables, is_listed=settings.lists(argv)
            )

    def why_not_guessed(self, call: Call) -> tuple[Miss, str] | None:
        """The cause of a miss that nobody guessed, and its explanation for the user."""
        if why := self.why_not(call):
            return "guarded", why
        if self._knowledge.payoff.rests(family_of(tuple(call.arguments["argv"]))):
            return "not_guessed", "running it ahead has not paid"
        folder = os.path.relpath(call.arguments["cwd"], self._workspace)
        check = self._knowledge.checks.get((folder, tuple(call.arguments["argv"])))
        if check is None:
            return "not_guessed", "it was new"
        if check.environment != call.arguments["environment"]:
            return "not_guessed", self._other_environment(check.environment, call.arguments["environment"])
        return "not_guessed", "it seemed too unlikely just then to be worth the processor"

    def _other_environment(self, old: str | None, new: str) -> str:
        before = self.environments.get(old)
        after = self.environments.get(new)
        if not before or not after:
            names = ", ".join(sorted(self.environments.lacking)[:5]) or "a variable"
            return f"{names} may be secret, and so was not kept; set it before you start Claude Code"
        names = ", ".join(self.environments.differences(before, after)[:5]) or "stdin"
        return f"it inherited another {names} than last time; see `exec.ignore_env`"

    def open_predictors(self) -> list[Predictor]:
        """Load what is known of the project, and make its predictor. Called in a thread."""
        if self._storage:
            self._knowledge = self._storage.load()
        self._predictor = CheckPredictor(
            self._workspace,
            self._knowledge,
            ttl=self._ttl,
            exists=lambda path: os.path.exists(os.path.join(self._workspace, path)),
            learns=self.learns,
            is_listed=self._services.config.exec.lists,
            may_run=lambda call: self.why_not(call) is None,
            save=self._save,
        )
        return [self._predictor]

    def _save(self) -> None:
        if self._storage:
            self._storage.save(self._knowledge)

    def saw(self, context: Context) -> None:
        if isinstance(context, CallEnded) and context.call.server == SERVER:
            self._note_cache(context)
        is_resting = self._knowledge.payoff.rests()
        is_watching = not is_resting or bool(self._services.config.exec.commands)
        self.switch_watching(is_watching)
        if isinstance(context, ClientAction):
            was_looked_at = is_watching and context.tool == SHELL and context.event != PERMISSION_EVENT
            if lost_s := LOOKING_COST_S * was_looked_at + self._knowledge.payoff.take_paid_back():
                self.delayed(lost_s)
        if self._knowledge.checks and not self._is_warm and not is_resting:
            self._is_warm = True
            self.warm()

    def record(self, record: Record) -> None:
        if isinstance(record, CallRecord):
            self._last_saved_s = record.saved_s
            # A command that only ever hits is never timed, and must not be stopped for that.
            self.settle(record.call, record.saved_s + record.unsure_s - record.slowed_s, 0.0)

    def wasted(self, call: Call, processor_s: float) -> None:
        self.settle(call, 0.0, processor_s)

    def settle(self, call: Call, saved_s: float, wasted_s: float) -> None:
        """Enter in the accounts what watching this command, or running it ahead, has saved or wasted."""
        if self.learns:
            self._knowledge.settle(call.arguments["argv"], saved_s, wasted_s)

    def _note_cache(self, ended: CallEnded) -> None:
        """Note a hit that has left the real cache without its work. Its record has come just before."""
        if self.learns and (ended.result or {}).get("loses_cache"):
            self._knowledge.payoff.lost_cache(
                family_of(tuple(ended.call.arguments["argv"])), self._last_saved_s
            )


def _project_of(paths: ClaudePaths) -> str:
    """The workspace's path in the repository's main checkout, so that worktrees share what is learned."""
    folders = (paths.project, *paths.project.parents)
    checkout = next((folder for folder in folders if (folder / ".git").exists()), None)
    return str(paths.repository / paths.project.relative_to(checkout) if checkout else paths.project)
