"""Running a guess at a shell command in a fork, and whether that run can answer the real command."""

import base64
import json
import shlex
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from pathlib import Path

from mcp_specproxy.calls import Call, JsonObject, Reply
from mcp_specproxy.checks.environments import Environments, Inheritance
from mcp_specproxy.checks.shell.filters import cutting_filter
from mcp_specproxy.checks.shell.lines import SimpleCommand
from mcp_specproxy.checks.tool import exec_result
from mcp_specproxy.sandboxed.forks import Worker, in_background
from specproxy_sandbox.backends.interface import Command
from specproxy_sandbox.capture import Capture, Outcome
from specproxy_sandbox.errors import RunRefused
from specproxy_sandbox.journal import Answer
from specproxy_sandbox.process import Process
from specproxy_sandbox.run import Run


@dataclass(frozen=True, slots=True, eq=False)
class Invocation:
    """A command as the agent ran it, with its timeout, redirections and filters.

    Those are no part of its key, but may rule out a result.
    """

    call: Call
    stderr_to_stdout: bool
    timeout_s: float | None = None
    pipelines: Sequence[Sequence[SimpleCommand]] = ()
    """The filters after it: one list for each place in the line that it may be."""
    answer_file: Path | None = None
    """Where the command looks for its answer if the proxy dies."""

    def mismatch_reason(self, outcome: Outcome, seconds: float, *, ran_merged: bool) -> str | None:
        """Why a run ahead with this outcome so far cannot answer it, if it cannot."""
        if self.timeout_s is not None and seconds >= self.timeout_s:
            return f"the run ahead outlasted the line's timeout of {self.timeout_s:g} s"
        output = outcome.merged if self.stderr_to_stdout else outcome.stdout
        if output is None or (ran_merged and not self.stderr_to_stdout and output):
            return "its stdout and stderr could not be both told apart and kept in order"
        for filters in self.pipelines:
            if cutting := cutting_filter(filters, output):
                return f"`{shlex.join(cutting.words)}` might have cut the run short; `tail` would not"
        return None


@dataclass(slots=True)
class ShellState:
    """What the runners of one workspace share with its adapter."""

    environments: Environments
    why_not: Callable[[Call], str | None]
    """Why a command may not run ahead now."""
    invocations: list[Invocation] = field(default_factory=list)
    """The real commands that have yet to be answered."""
    output_order_lost: set[tuple[str, ...]] = field(default_factory=set)
    """The commands whose order of output was lost. They run with their streams as the agent had them last."""


class CommandRunner:
    """A `Runner` for plain commands."""

    def __init__(self, worker: Worker, shell: ShellState) -> None:
        self._worker = worker
        self._shell = shell
        self._capture: Future[Capture] | None = None
        self._call: Call | None = None
        self._merged = False
        self._started = 0.0
        self._ended = float("inf")

    def command(self, call: Call | None) -> Command | None:
        if call is None:
            return None
        if why := self._shell.why_not(call):
            raise RunRefused(why)
        cwd = call.arguments["cwd"]
        return Command(call.arguments["argv"], cwd, self._inheritance(call).env_in(cwd))

    def is_ready(self, run: Run) -> bool:
        return True

    async def get_ready(self, run: Run) -> None:
        """A command has nothing to start beforehand."""

    async def call(self, run: Run, call: Call, meta: JsonObject) -> Reply:
        self.reset()
        setting = self._inheritance(call).setting
        argv = tuple(call.arguments["argv"])
        self._call = call
        self._merged = setting.merged and (argv in self._shell.output_order_lost or not run.observed)
        self._started = time.monotonic()
        self._ended = float("inf")
        capture = self._worker.submit(Capture, run, replace(setting, merged=self._merged))
        self._capture = capture
        outcome = await self._worker.do(lambda: capture.result().wait())
        self._ended = time.monotonic()
        if outcome.merged is None:
            self._shell.output_order_lost.add(argv)
        result = exec_result(outcome.status, outcome.stdout, outcome.stderr)
        result["seconds"] = max(0.0, self._ended - self._started - run.overhead)
        result["loses_cache"] = run.loses_cache
        return Reply(result, size=len(outcome.stdout) + len(outcome.stderr), original=outcome)

    def process(self) -> Process | None:
        capture = self._running()
        return capture.process if capture else None

    def hurry(self, on_progress: Callable[[JsonObject], None] | None = None) -> None:
        self._with_process(lambda process: in_background(process.hurry))

    def stands_in(self) -> bool:
        return True

    def why_unfit(self) -> str | None:
        invocations = self._invocations()
        capture = self._running()
        if not invocations or not capture:
            return None
        outcome = capture.so_far()
        seconds = min(self._ended, time.monotonic()) - self._started
        if outcome.merged is None:
            self._shell.output_order_lost.add(tuple(invocations[0].call.arguments["argv"]))
        for invocation in invocations:
            if reason := invocation.mismatch_reason(outcome, seconds, ran_merged=self._merged):
                return reason
        return None

    def answer(self, reply: Reply) -> Answer | None:
        invocation = next(iter(self._invocations()), None)
        if not invocation or not invocation.answer_file:
            return None
        return Answer(
            invocation.answer_file,
            json.dumps(served(reply.original, merged=invocation.stderr_to_stdout)).encode(),
        )

    def _invocations(self) -> list[Invocation]:
        """The waiting real commands that are this run's, the earliest first."""
        return [invocation for invocation in self._shell.invocations.copy() if invocation.call == self._call]

    def reset(self) -> None:
        self._with_process(Process.stop)
        if capture := self._capture:
            self._worker.do_later(lambda: None if capture.exception() else capture.result().process.close())
        self._capture = None

    def _running(self) -> Capture | None:
        capture = self._capture
        return capture.result() if capture and capture.done() and not capture.exception() else None

    def _with_process(self, act: Callable[[Process], None]) -> None:
        def once_started(capture: Future[Capture]) -> None:
            if not capture.exception():
                act(capture.result().process)

        if self._capture:
            self._capture.add_done_callback(once_started)

    def _inheritance(self, call: Call) -> Inheritance:
        if found := self._shell.environments.get(call.arguments["environment"]):
            return found
        raise RunRefused("the command's environment is no longer known")


def served(outcome: Outcome, *, merged: bool) -> JsonObject:
    """The answer that has the client replay a promoted run."""
    streams = (outcome.merged or b"", b"") if merged else (outcome.stdout, outcome.stderr)
    encoded = [base64.b64encode(stream).decode() for stream in streams]
    return {"result": {"structuredContent": {"exit_status": outcome.status}, "streams": encoded}}
