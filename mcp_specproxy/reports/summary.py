"""The totals and the advice that `stats` and `report` show. Shadow mode's figures are kept apart."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, TypeVar

import sqlalchemy as sa

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.checks.prediction.payoff import Payoff
from mcp_specproxy.engine.records import FIX_MARK
from mcp_specproxy.policy.decision import UNDECLARED
from mcp_specproxy.reports.figures import Figures
from mcp_specproxy.reports.model_return import ModelReturn, model_return
from mcp_specproxy.store.checks import load_payoffs
from mcp_specproxy.store.entries import HIT
from mcp_specproxy.store.ledger import Selection, command_totals, failed_verdicts, grouped_totals

Key = TypeVar("Key")

# A tool that was never guessed has no hit rate yet. Its server's is used, smoothed toward this prior.
PRIOR_HIT_RATE = 0.4
PRIOR_CALLS = 10
# A smaller saving is not worth the user's attention.
MIN_ADVICE_S = 0.1

# By the reason for a miss: the setting that would help, and the condition under which it is right.
_TOOL_ADVICE = {
    "policy": ("mode: full", "if the tool only reads"),
    "expired": ("ttl: 5m", "if its answer stays good for that long"),
    "probation": ("probation: 0", "if its answer does not age within the TTL"),
    "distrusted": ("volatile: [FIELD]", "if its answers differ only in such fields as a request id"),
    "timeout": ("timeout: 10m", "if a guess may run for that long"),
}
_SERVER_ADVICE = {
    "not_worth": ("eagerness: eager", "if more unused calls are acceptable"),
    "busy": ("limits: {concurrent: 16}", "if the server can take more calls at once"),
    "evicted": ("limits: {held: 256, memory: 128MB}", "if the proxy may hold more results"),
    "serial": ("stateless: true", "if a second instance would give the same answers"),
    "budget": ("budget: {...}", "with higher limits, if more may be spent"),
    "unseen": ("sees_agent: true", "if the agent has no tool that specproxy does not see"),
    "barrier": ("domain: NAME", "if no other wrapped server writes what this one reads"),
}
_COMMAND_FIXES = {
    "not_guessed": "none needed; it is guessed more often as it keeps coming",
    "probation": "none needed; this happens once for each kind of command",
    "stale": "if that file does not matter, list it under `defaults: {sandbox: {ignore: [...]}}`",
    "failed": "`specproxy doctor` checks the sandbox; only `exec.commands` get `network` and `writable`",
    "distrusted": "it is tried again after a day, or after `specproxy forget --name exec`",
    "late": "none needed; the model was quicker than the sandbox",
    "busy": "free some processors, or raise `defaults: {sandbox: {max_forks: 4}}`",
    "timeout": "raise `defaults: {sandbox: {timeout: 15m}}`",
    "paused": "run `specproxy resume`",
}


def figures_by(rows: Iterable[Any], by: Callable[[Any], Key]) -> dict[Key, Figures]:
    """Add up rows of `grouped_totals`, separately for each key that `by` gives."""
    parts: dict[Key, Figures] = defaultdict(Figures)
    for row in rows:
        parts[by(row)].add(row, row.entries)
    return dict(parts)


@dataclass(frozen=True, slots=True)
class Advice:
    """A change to the config that would have turned some misses into hits."""

    server: str
    tool: str | None
    miss: str
    calls: int
    saves_s: float
    """An estimate."""
    setting: str
    """One line of YAML."""
    condition: str


def best_advice(rows: Sequence[Any]) -> Advice | None:
    """The one change to the config that would have saved the most time, if any is worth making."""
    servers = figures_by(rows, lambda row: row.server)
    seconds: dict[tuple[str, str | None, str], float] = defaultdict(float)
    calls: Counter[tuple[str, str | None, str]] = Counter()
    for row in rows:
        if row.kind != "call" or not _can_be_helped(row, len(servers)):
            continue
        share = 1.0
        if row.outcome in ("policy", "distrusted"):
            figures = servers[row.server]
            share = (figures.hits + PRIOR_HIT_RATE * PRIOR_CALLS) / (figures.eligible + PRIOR_CALLS)
        key = (row.server, row.tool if row.outcome in _TOOL_ADVICE else None, row.outcome)
        seconds[key] += share * row.missed_s
        calls[key] += row.entries
    best = max(seconds, key=seconds.__getitem__, default=None)
    if best is None or seconds[best] < MIN_ADVICE_S:
        return None
    server, tool, miss = best
    setting, condition = (_TOOL_ADVICE | _SERVER_ADVICE)[miss]
    if tool is not None:
        setting = f"tools: {{{_quoted(tool)}: {{{setting}}}}}"
    line = f"servers: {{{_quoted(server)}: {{{setting}}}}}"
    return Advice(server, tool, miss, calls[best], round(seconds[best], 3), line, condition)


def _can_be_helped(row: Any, servers: int) -> bool:
    """Whether some setting could have prevented these misses.

    What the user, a profile or the server has declared a write is never suggested as a read.
    """
    if row.outcome == "policy":
        return bool(row.reason == UNDECLARED)
    if row.mode == "sandbox":
        return row.outcome in ("budget", "not_worth", "timeout")
    if row.outcome == "barrier":
        return servers > 1
    return row.outcome in _TOOL_ADVICE or row.outcome in _SERVER_ADVICE


def _quoted(name: str) -> str:
    return json.dumps(name, ensure_ascii=False)


@dataclass(frozen=True, slots=True)
class Breakdown:
    """Figures in total and by server, tool, predictor and day, with the advice that follows from them."""

    total: Figures
    servers: dict[str, Figures]
    tools: dict[tuple[str, str], Figures]
    predictors: dict[str, Figures]
    days: dict[int, Figures]
    advice: Advice | None

    @classmethod
    def of(cls, rows: Sequence[Any]) -> "Breakdown":
        rows = sorted(rows, key=lambda row: (row.server, row.tool))
        return cls(
            total=figures_by(rows, lambda row: "").get("", Figures()),
            servers=figures_by(rows, lambda row: row.server),
            tools=figures_by((row for row in rows if row.tool), lambda row: (row.server, row.tool)),
            predictors=figures_by((row for row in rows if row.predictor), lambda row: row.predictor),
            days=figures_by(rows, lambda row: row.day),
            advice=best_advice(rows),
        )

    def tools_of(self, server: str) -> dict[str, Figures]:
        return {tool: figures for (owner, tool), figures in self.tools.items() if owner == server}

    def as_json(self) -> JsonObject:
        servers = {}
        for server, figures in self.servers.items():
            tools = {tool: its_figures.as_json() for tool, its_figures in self.tools_of(server).items()}
            servers[server] = figures.as_json() | {"tools": tools}
        predictors = {
            name: {
                key: getattr(figures, key) for key in ("launched", "unused", "wasted_s", "money", "tokens")
            }
            for name, figures in self.predictors.items()
        }
        advice = asdict(self.advice) if self.advice else None
        return self.total.as_json() | {"servers": servers, "predictors": predictors, "advice": advice}


@dataclass(frozen=True, slots=True)
class Distrusted:
    """A tool that has failed probation, and so is not served ahead."""

    server: str
    tool: str
    why: str


@dataclass(frozen=True, slots=True)
class Cause:
    """Why a shell command, or a guarded call, has missed."""

    call: str
    miss: str
    detail: str
    fix: str
    """Empty where `detail` has it, or there is nothing to do."""
    calls: int


@dataclass(frozen=True, slots=True)
class Resting:
    """Checks that are neither guessed nor watched for now, since that has not paid."""

    project: str
    command: str | None
    """A family, such as `go test`. None stands for all of the project's checks."""
    saved_s: float
    wasted_s: float
    retry_after_runs: int


@dataclass(frozen=True, slots=True)
class Summary:
    """All that `stats` shows: real figures, shadow mode's figures, and distrusted tools."""

    real: Breakdown
    shadow: Breakdown
    distrusted: list[Distrusted]
    commands: dict[str, Figures]
    """Of each shell command."""
    causes: list[Cause]
    """The latest last."""
    model: ModelReturn | None
    resting: list[Resting]

    def as_json(self) -> JsonObject:
        return self.real.as_json() | {
            "distrusted": [asdict(tool) for tool in self.distrusted],
            "commands": {command: figures.as_json() for command, figures in self.commands.items()},
            "causes": [asdict(cause) for cause in self.causes],
            "resting": [asdict(checks) for checks in self.resting],
            "model": self.model.as_json() if self.model else None,
            "shadow": self.shadow.as_json() if self.shadow.servers else None,
        }


def summarize(database: sa.Engine, selection: Selection) -> Summary:
    """Add up the selected part of the ledger."""
    rows = grouped_totals(database, selection)
    detailed = command_totals(database, selection)
    misses = [row for row in detailed if row.kind == "call" and row.outcome != HIT]
    return Summary(
        real=Breakdown.of([row for row in rows if not row.shadow]),
        shadow=Breakdown.of([row for row in rows if row.shadow]),
        distrusted=[Distrusted(*row) for row in failed_verdicts(database, selection)],
        commands=figures_by((row for row in detailed if row.command), lambda row: row.command),
        causes=[_cause(row) for row in misses],
        model=model_return(database, selection),
        resting=list(_resting(load_payoffs(database, selection))),
    )


def _resting(payoffs: dict[str, JsonObject]) -> Iterator[Resting]:
    for project, saved in payoffs.items():
        payoff = Payoff(saved)
        accounts = [(None, payoff.project)] if payoff.rests() else payoff.commands.items()
        for command, account in accounts:
            if account.rest_runs:
                yield Resting(project, command, account.saved_s, account.wasted_s, account.rest_runs)


def real_total(database: sa.Engine, selection: Selection) -> Figures:
    """`summarize(...).real.total`, from one query."""
    return Breakdown.of([row for row in grouped_totals(database, selection) if not row.shadow]).total


def _cause(row: Any) -> Cause:
    if row.command:
        return Cause(row.command, row.outcome, row.detail, _COMMAND_FIXES.get(row.outcome, ""), row.entries)
    detail, _, fix = row.detail.partition(FIX_MARK)
    return Cause(f"{row.server} {row.tool}", row.outcome, detail, fix, row.entries)
