"""The demo's scripted agent, and its two runs: direct, and through the proxy."""

import json
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import anyio

from mcp_specproxy.calls import result_text
from mcp_specproxy.cli.demo import server
from mcp_specproxy.clock import now
from mcp_specproxy.errors import UserError
from mcp_specproxy.store.database import open_store
from mcp_specproxy.store.entries import Entry
from mcp_specproxy.store.ledger import Selection, latest_conversations
from mcp_specproxy.version import __version__
from mcp_specproxy.wire.handshake import Handshake
from mcp_specproxy.wire.process import program_for
from mcp_specproxy.wire.stdio import open_stdio
from mcp_specproxy.wire.upstream import Upstream, list_tools, own_connection

TOPICS = ("login timeout", "broken export", "slow search", "wrong totals", "lost drafts", "double emails")

# A client starts its servers some seconds before its first call, and the proxy loads meanwhile.
SETTLE_S = 1.5
# The proxy is told which tools only read, and nothing of the order in which they are called.
# Its data is made up, so the log may show it.
POLICY = "servers: {tracker: {tools: {'get_*': full, 'search_*': full}}}\nstatistics: {arguments: true}\n"


@dataclass(frozen=True, slots=True)
class AgentCall:
    """One call of the agent, with its times and its answer."""

    task: int
    tool: str
    started: float
    ended: float
    answer: Any


class Agent:
    """The scripted agent. For each task it follows a bug from a search to its issue, commit and build."""

    def __init__(self, upstream: Upstream, think_s: float, on_step: Callable[[], None]) -> None:
        self.steps: list[AgentCall] = []
        self._upstream = upstream
        self._think_s = think_s
        self._on_step = on_step
        self._task = 0

    async def work(self, tasks: int) -> Sequence[AgentCall]:
        for task in range(tasks):
            self._task = task
            await self._triage(f"{TOPICS[task % len(TOPICS)]} {task}")
        return self.steps

    async def _triage(self, topic: str) -> None:
        found = await self._call("search_issues", query=topic)
        issue = await self._call("get_issue", issue_id=found["issues"][0]["issue_id"])
        commit = await self._call("get_commit", sha=issue["caused_by"])
        build = await self._call("get_build", build_id=commit["build_id"])
        if self._task % 3 == 2:
            await self._call(
                "add_comment", issue_id=issue["issue_id"], text=f"{build['failed_tests']} tests fail"
            )
            # A cache would give the issue as it was before the comment.
            await self._call("get_issue", issue_id=issue["issue_id"])

    async def _call(self, tool: str, **arguments: str) -> Any:
        await anyio.sleep(self._think_s)
        started = now()
        reply = await self._upstream.ask("tools/call", {"name": tool, "arguments": arguments}, {}).reply()
        if reply.result is None:
            raise UserError(f"the demo's call to {tool} failed: {reply.body.get('error')}")
        answer = json.loads(result_text(reply.result))
        self.steps.append(AgentCall(self._task, tool, started, now(), answer))
        self._on_step()
        return answer


@dataclass(frozen=True, slots=True)
class Pace:
    """How many tasks the agent does, and how long it thinks and the server takes for each call."""

    tasks: int
    think_s: float
    tool_s: float


@dataclass(frozen=True, slots=True)
class DemoRun:
    """One run of the agent, either direct or through the proxy."""

    steps: Sequence[AgentCall]
    started: float
    upstream_calls: int
    """By the server's own log."""

    @property
    def seconds(self) -> float:
        return self.steps[-1].ended - self.started

    def last_task(self) -> "DemoRun":
        """The part of this run that belongs to its last task."""
        earlier = [step for step in self.steps if step.task < self.steps[-1].task]
        return replace(self, steps=self.steps[len(earlier) :], started=earlier[-1].ended) if earlier else self


@dataclass(frozen=True, slots=True)
class Comparison:
    """The direct run and the proxied run of the same tasks."""

    direct: DemoRun
    proxied: DemoRun
    entries: Sequence[Entry]
    """The proxy's ledger."""

    @property
    def same_answers(self) -> bool:
        return [step.answer for step in self.direct.steps] == [step.answer for step in self.proxied.steps]


async def compare(pace: Pace, keep: Path | None, on_step: Callable[[], None]) -> Comparison:
    """Run the agent direct and through the proxy, whose state stays in `keep` if that is given.

    The two runs go side by side, which halves the wait: both mostly sleep.
    """
    runs: dict[str, DemoRun] = {}
    with tempfile.TemporaryDirectory(prefix="specproxy-demo-") as name:
        folder = Path(name)
        state = keep or folder / "state"
        config = folder / "config.yaml"
        config.write_text(POLICY, encoding="utf-8")
        database = open_store(state)
        wrap = [sys.executable, "-P", "-m", "mcp_specproxy", "wrap", "--name", "tracker"]
        wrap += ["--config", str(config), "--state-dir", str(state), "--"]

        async def run(way: str, prefix: list[str]) -> None:
            runs[way] = await _run(prefix, pace, folder / f"{way}.log", on_step)

        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(run, "direct", [])
                tasks.start_soon(run, "proxied", wrap)
            entries = latest_conversations(database, Selection(runs["proxied"].started, "tracker"), 1)
        except ExceptionGroup as group:
            raise group.exceptions[0] from None
        finally:
            database.dispose()
    return Comparison(runs["direct"], runs["proxied"], entries)


async def _run(prefix: list[str], pace: Pace, log: Path, on_step: Callable[[], None]) -> DemoRun:
    command = [*prefix, sys.executable, "-I", server.__file__, str(pace.tool_s), str(log)]
    handshake = Handshake()
    us = {"name": "specproxy demo", "version": __version__}
    handshake.initialize = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": us}
    async with (
        open_stdio(program_for(command, {}, None)) as stdio,
        own_connection(stdio, handshake) as upstream,
    ):
        await list_tools(upstream, handshake)
        await anyio.sleep(SETTLE_S)
        started = now()
        steps = await Agent(upstream, pace.think_s, on_step).work(pace.tasks)
    return DemoRun(steps, started, len(log.read_text(encoding="utf-8").splitlines()))
