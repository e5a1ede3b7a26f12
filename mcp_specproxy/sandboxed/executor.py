"""The executor for `mode: sandbox`, which runs each speculation in a fork of the workspace."""

import itertools
import math
import os
import time
from collections.abc import Callable, Hashable
from functools import partial
from typing import TypeAlias

import anyio

from mcp_specproxy.calls import Call, JsonObject, Reply
from mcp_specproxy.config.tools import Mode
from mcp_specproxy.context import Context, ToolsListed
from mcp_specproxy.core.connection import Connection
from mcp_specproxy.core.interfaces import Execution, Executor, Refused
from mcp_specproxy.engine.records import CallRecord, Record
from mcp_specproxy.errors import logger, survive
from mcp_specproxy.identity import Identity
from mcp_specproxy.policy.decision import AllowedGuess
from mcp_specproxy.sandboxed.forks import Forks, HeldFork, Runner, Worker
from mcp_specproxy.sandboxed.history import CommandHistory, is_success, same_ending
from mcp_specproxy.sandboxed.setup import RETIRED_POLL_S, sandbox_home
from specproxy_sandbox import errors
from specproxy_sandbox.container_server import ServerContainers
from specproxy_sandbox.journal import recover
from specproxy_sandbox.pool import sweep
from specproxy_sandbox.run import Run
from specproxy_sandbox.snapshot import is_folder

PROGRESS_POLL_S = 0.1
# The disk, the files written, and all that a joined run has read, are checked every so many polls.
THOROUGH_EVERY = 5
# Observing a run costs time. One whose head start falls short of that by more than this is not joined.
NEGLIGIBLE_S = 0.5
# Only its duration shows that an unobserved run is waiting for something that the sandbox hides.
UNOBSERVED_PATIENCE = 2.0
UNOBSERVED_GRACE_S = 5.0
# A real call's own check of a finished run is followed by the promotion within this time.
JUST_CHECKED_S = 0.05
FILES_NAMED = 8

OnWaste: TypeAlias = Callable[[Call, float], None]
"""Is told the processor time that a guess took and that no real call would have."""


class _Unfit(errors.RunRefused):
    """The run is sound, but cannot answer the real call that has joined it."""


def _files_in_words(run: Run) -> str:
    """The files that a run has changed, from the workspace's top. Those of hidden caches come last."""
    files = [change for change in run.changes if not is_folder(change.new or change.old)]
    paths = [os.path.relpath(change.path, run.fork.workspace.path) for change in files]
    paths.sort(key=lambda path: (path.startswith(".") or "__pycache__" in path, path))
    rest = f" and {len(paths) - FILES_NAMED} more" if len(paths) > FILES_NAMED else ""
    return ", ".join(paths[:FILES_NAMED]) + rest


class _ForkedCall(Execution):
    """One guess in a fork, from taking the fork to promoting its changes or giving it back."""

    _run: Run

    def __init__(
        self,
        allowed: AllowedGuess,
        connection: Connection,
        forks: Forks,
        history: CommandHistory,
        on_waste: OnWaste | None,
    ) -> None:
        self._on_waste = on_waste
        self._usual_s = history.usual_duration(allowed.decision.subject) or 0.0
        self._domains = connection.services.domains
        self._allowed = allowed
        self._call = allowed.guess.call
        self._decision = allowed.decision
        self._forks = forks
        self._history = history
        self._name = self._decision.subject if self._decision.family else self._call.tool
        self._held: HeldFork | None = None
        self._is_joined = False
        self._started_at = math.inf
        self._writes_seen: Hashable | None = None
        self._reply: Reply | None = None
        self._is_spoiled = False
        """Whether a check has found it stale, or unfit for the real call."""
        self._is_served = False
        self._really_happened = False
        """Whether the workspace has its effects too: it was promoted, or a real call agreed with it."""
        self._joined_when_finished = False
        self._checking = anyio.Lock()
        self._checked_at = -math.inf

    async def prepare(self) -> bool:
        try:
            self._held = await self._forks.take()
            self._run, self._writes_seen = await self._forks.sync_when_quiet(self._held, self._call)
        except (errors.RunRefused, OSError) as problem:
            self._forks.failed(problem)
            raise Refused("failed", str(problem)) from None
        if self._history.is_needless(self._allowed, self._run.fork.survey.files.edited):
            raise Refused("unchanged")
        return True

    async def call(self, meta: JsonObject) -> Reply:
        assert self._held
        self._started_at = time.monotonic()
        logger.debug("%s: started in a fork", self._name)
        refusal = None
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._watch, self._held.runner)
                reply = await self._held.runner.call(self._run, self._call, meta)
                tasks.cancel_scope.cancel()
            if not self._run.observed:
                self._refuse_doubtful(reply.result or {})
        except* (errors.RunRefused, OSError) as problems:
            refusal = self._refusal_for(problems.exceptions[0])
        if refusal:
            # Not inside `except*`, where Python before 3.11.4 would wrap it in a group.
            raise refusal
        self._reply = reply
        self.overhead = self._run.overhead
        is_compared = self._history.has_compared(self._decision, self._run.encoded)
        self.needs_comparison = bool(self._decision.comparisons) and not is_compared
        logger.debug("%s: finished in a fork, with %d changes", self._name, len(self._run.changes))
        return reply

    def _refusal_for(self, problem: Exception) -> Refused:
        """What the engine is told of a run that could not finish. A mishap counts against its command."""
        if isinstance(problem, _Unfit):
            return Refused("unfit", str(problem))
        if isinstance(problem, errors.Stale):
            logger.debug("sandbox: %s is stale: %s", self._name, problem)
            again = self._is_joined or self._history.may_restart(self._decision)
            return Refused("stale" if again else "failed", str(problem))
        if isinstance(problem, errors.Unusable):
            logger.debug("sandbox: %s is not served: %s", self._name, problem)
        else:
            self._history.went_wrong(self._decision, str(problem))
        return Refused("failed", str(problem))

    def _refuse_doubtful(self, result: JsonObject) -> None:
        """Refuse an unobserved run whose result hints that the sandbox has got in its way."""
        if not is_success(result):
            raise errors.Unusable("it failed, and where runs are not observed the sandbox may be the cause")
        if self._history.skips_more(self._decision, result):
            raise errors.RunRefused("it skipped more tests than before, perhaps for want of a service")

    def join(self, on_progress: Callable[[JsonObject], None]) -> None:
        self._is_joined = True
        self._joined_when_finished = self._reply is not None
        if self._reply is None:
            logger.debug("%s: joined in its fork", self._name)
            self.hurry(on_progress)

    def is_ahead(self) -> bool:
        head_start = time.monotonic() - self._started_at
        # If an unobserved run fails, the real call starts only then. It must not risk more than it can gain.
        needed = self._run.usual_overhead if self._run.observed else self._usual_s / 2
        return self._reply is not None or head_start + NEGLIGIBLE_S >= needed

    def hurry(self, on_progress: Callable[[JsonObject], None] | None = None) -> None:
        if self._held:
            self._held.runner.hurry(on_progress)

    async def fresh(self) -> bool:
        async with self._checking:
            held = self._held
            if held and not self._is_spoiled:
                writes_seen = await self._domains.stamp(())
                if why := await anyio.to_thread.run_sync(self._why_stale, held.runner, writes_seen):
                    logger.debug("sandbox: %s is stale: %s", self._name, why)
                    self._is_spoiled = True
                    self.refusal = Refused("stale", why)
                elif await self._is_unfit(held):
                    self._is_spoiled = True
                self._checked_at = time.monotonic()
        return self._held is not None and not self._is_spoiled

    async def _is_unfit(self, held: HeldFork) -> bool:
        if why := await anyio.to_thread.run_sync(held.runner.why_unfit):
            self.refusal = Refused("unfit", why)
        return why is not None

    def _why_stale(self, runner: Runner, writes_seen: Hashable | None) -> str | None:
        unseen = self._run.unseen_state
        if unseen and (writes_seen is None or writes_seen != self._writes_seen):
            return f"a write may have changed {unseen}"
        if why := self._run.why_stale():
            return why
        return None if runner.stands_in() else "the server has changed its directory"

    async def promote(self) -> bool:
        just_checked = self._joined_when_finished and time.monotonic() - self._checked_at < JUST_CHECKED_S
        held = self._held
        if self._is_spoiled or not held or await self._is_unfit(held):
            return False
        if self.needs_comparison:
            self.refusal = Refused(
                "unfit", f"{self._run.encoded[0]} has yet to be compared with a real run's"
            )
            return False
        answer = held.runner.answer(self._reply) if self._reply and self._run.changes else None
        try:
            with anyio.CancelScope(shield=True):
                await held.worker.do(partial(self._run.promote, just_checked=just_checked, answer=answer))
        except (errors.RunRefused, OSError) as problem:
            logger.debug("sandbox: %s was not promoted: %s", self._name, problem)
            self.refusal = Refused("stale", str(problem))
            if not isinstance(problem, errors.Stale):
                self._history.went_wrong(self._decision, str(problem))
            return False
        self._really_happened = True
        self._is_served = True
        self.promoted = _files_in_words(self._run)
        self._history.went_right(self._decision)
        return True

    async def agrees(self, real: JsonObject) -> bool | None:
        """Compare the run with the real call. A difference gives None, and counts as one mishap.

        It may come from an edit during the real call, so only repeated ones are a verdict.
        """
        ahead = self._reply.result if self._reply else None
        if ahead is None:
            return None
        if self._held and await self._is_unfit(self._held):
            return None
        if differing := await anyio.to_thread.run_sync(self._run.differing_paths):
            self._disagreed(f"only one of it and the real call changed {differing[0]}")
        elif not same_ending(ahead, real):
            self._disagreed("it ended otherwise than the real call")
        elif differing := await anyio.to_thread.run_sync(self._run.differing_contents):
            self._disagreed(f"{differing[0]} may hold the fork's path: the real call wrote it otherwise")
        else:
            self._really_happened = True
            self._history.compared(self._decision, self._run.encoded)
            self._history.went_right(self._decision)
        return self._really_happened or None

    def _disagreed(self, why: str) -> None:
        self.refusal = Refused("probation", why)
        self._history.went_wrong(self._decision, why)

    async def close(self) -> None:
        held = self._held
        self._held = None
        if not held:
            return
        has_run = self._started_at < math.inf
        try:
            if has_run and self._on_waste:
                self._on_waste(self._call, await anyio.to_thread.run_sync(self._wasted_s, held.runner))
        finally:
            self._forks.give_back(held, tainted=has_run and not self._really_happened)

    def _wasted_s(self, runner: Runner) -> float:
        process = runner.process()
        if self._is_served or process is None:
            return self._run.sync_s + self.overhead
        return self._run.sync_s + process.processor_time()

    async def _watch(self, runner: Runner) -> None:
        """Raises as soon as the run cannot be served, so that no real call waits for it in vain."""
        for poll in itertools.count(1):
            await anyio.sleep(PROGRESS_POLL_S)
            await anyio.to_thread.run_sync(
                self._check, runner, poll % THOROUGH_EVERY == 0, abandon_on_cancel=True
            )

    def _check(self, runner: Runner, thorough: bool) -> None:
        run = self._run
        if thorough:
            run.check_files()
        if process := runner.process():
            run.check_progress(process, thorough=thorough and self._is_joined and run.observed)
        if not self._is_joined:
            return
        if why := runner.why_unfit():
            raise _Unfit(why)
        waited = time.monotonic() - self._started_at
        patience = UNOBSERVED_PATIENCE * self._usual_s + UNOBSERVED_GRACE_S
        if not run.observed and waited > patience:
            raise errors.RunRefused("it takes far longer than usual, and may be waiting for a service")


class SandboxExecutor(Executor):
    """Runs guesses at tests and builds in forks of a workspace."""

    modes: tuple[Mode, ...] = ("sandbox",)

    def __init__(
        self,
        connection: Connection,
        workspace: str,
        make_runner: Callable[[Worker], Runner],
        is_listed: Callable[[Call], bool] | None = None,
        on_waste: OnWaste | None = None,
        containers: ServerContainers | None = None,
    ) -> None:
        """With `is_listed`, any other call may be guessed too, but runs fully confined. Call `warm` then.

        `containers` is for a server whose real instance runs in one.
        """
        self._connection = connection
        self._home = sandbox_home(connection.services.state)
        self._is_listed = is_listed
        self._on_waste = on_waste
        # On the loop, so that no real call meets half a promotion. With no journal it costs one listing.
        recover(self._home)
        config = connection.settings.sandbox
        self._history = CommandHistory(connection.record.timings.measured, connection.distrust)
        self._forks = Forks(connection, workspace, make_runner, config, containers)
        self._confined = self._forks
        """The forks for guesses that nothing vouches for."""
        if is_listed and config.confined() != config:
            self._confined = Forks(connection, workspace, make_runner, config.confined())

    def create(self, allowed: AllowedGuess, identity: Identity) -> Execution:
        guess = allowed.guess
        is_trusted = self._history.vouches_for(allowed)
        if self._is_listed:
            is_trusted = is_trusted and self._is_listed(guess.call) and not guess.is_unapproved
        elif not is_trusted:
            raise Refused("failed", "it has never really run")
        forks = self._forks if is_trusted else self._confined
        return _ForkedCall(allowed, self._connection, forks, self._history, self._on_waste)

    def warm(self) -> None:
        """Make the first fork now, which is a whole copy."""
        self._confined.warm()

    def saw(self, context: Context) -> None:
        if isinstance(context, ToolsListed) and context.tools and not self._is_listed:
            self._forks.warm()

    def record(self, record: Record) -> None:
        if isinstance(record, CallRecord) and record.decision.mode == "sandbox":
            self._history.real_ended(record.decision)

    async def run(self) -> None:
        try:
            with survive("removing old forks"):
                await anyio.to_thread.run_sync(sweep, self._home, abandon_on_cancel=True)
            while True:
                await anyio.sleep(RETIRED_POLL_S)
                self._forks.drop_retired()
                self._confined.drop_retired()
        finally:
            self._forks.close()
            self._confined.close()
