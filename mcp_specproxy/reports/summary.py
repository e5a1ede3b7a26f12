"""The totals and the advice that `stats` and `report` show. Shadow mode's figures are kept apart."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import sqlalchemy as sa

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.checks.prediction.payoff import Payoff
from mcp_specproxy.config.root import Config
from mcp_specproxy.engine.records import FIX_MARK
from mcp_specproxy.reports.advice import Advice, best_advice
from mcp_specproxy.reports.figures import Figures, figures_by
from mcp_specproxy.reports.model_return import ModelReturn, model_return
from mcp_specproxy.store.checks import load_payoffs
from mcp_specproxy.store.entries import HIT
from mcp_specproxy.store.ledger import Selection, command_totals, failed_verdicts, grouped_totals

_COMMAND_FIXES = {
    "failed": "`specproxy doctor` checks the sandbox; only `exec.commands` get `network` and `writable`",
}


@dataclass(frozen=True, slots=True)
class Breakdown:
    """Figures in total and by server, tool, predictor and day, with the advice that follows from them."""

    total: Figures
    servers: dict[str, Figures]
    tools: dict[tuple[str, str], Figures]
    """What belongs to no tool, such as a model's requests, is under the empty name."""
    predictors: dict[str, Figures]
    days: dict[int, Figures]
    advice: Advice | None
    rows: Sequence[Any]

    @classmethod
    def of(cls, rows: Sequence[Any], config: Config) -> "Breakdown":
        rows = sorted(rows, key=lambda row: (row.server, row.tool))
        return cls(
            total=_total(rows),
            servers=figures_by(rows, lambda row: row.server),
            tools=figures_by(rows, lambda row: (row.server, row.tool)),
            predictors=figures_by((row for row in rows if row.predictor), lambda row: row.predictor),
            days=figures_by(rows, lambda row: row.day),
            advice=best_advice(rows, config),
            rows=rows,
        )

    def of_servers(self, servers: Collection[str]) -> Figures:
        return _total(row for row in self.rows if row.server in servers)

    def tools_of(self, server: str) -> dict[str, Figures]:
        return {tool: figures for (owner, tool), figures in self.tools.items() if owner == server}

    def as_json(self) -> JsonObject:
        servers = {}
        for server, figures in self.servers.items():
            tools = {
                tool: its_figures.as_json() for tool, its_figures in self.tools_of(server).items() if tool
            }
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
    """Why a shell command has missed, or a call whose miss has more to it than its kind."""

    call: str
    miss: str
    detail: str
    fix: str
    """Empty where `detail` has it, or there is nothing to do."""
    calls: int
    missed_s: float
    """How much of their time the pauses before them could have hidden."""
    is_past: bool
    """A guard caused it, and the tool has hit since, as it does once the user has lifted that guard."""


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


def summarize(database: sa.Engine, selection: Selection, config: Config | None = None) -> Summary:
    """Add up the selected part of the ledger. The advice is what `config` does not have yet."""
    config = config or Config()
    rows = grouped_totals(database, selection)
    detailed = command_totals(database, selection)
    misses = [row for row in detailed if row.kind == "call" and row.outcome != HIT]
    hits = [row for row in rows if row.kind == "call" and row.outcome == HIT and not row.shadow]
    return Summary(
        real=Breakdown.of([row for row in rows if not row.shadow], config),
        shadow=Breakdown.of([row for row in rows if row.shadow], config),
        distrusted=[Distrusted(*row) for row in failed_verdicts(database, selection)],
        commands=figures_by((row for row in detailed if row.command), lambda row: row.command),
        causes=[_cause(row, hits) for row in misses],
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
    return _total(row for row in grouped_totals(database, selection) if not row.shadow)


def _total(rows: Iterable[Any]) -> Figures:
    return figures_by(rows, lambda row: "").get("", Figures())


def _cause(row: Any, hits: Iterable[Any]) -> Cause:
    detail, _, fix = row.detail.partition(FIX_MARK)
    if row.command:
        fix = _COMMAND_FIXES.get(row.outcome, "")
    call = row.command or f"{row.server} {row.tool}"
    later_hits = (
        hit for hit in hits if (hit.server, hit.tool) == (row.server, row.tool) and hit.latest > row.latest
    )
    is_past = row.outcome == "guarded" and not row.command and any(later_hits)
    return Cause(call, row.outcome, detail, fix, row.entries, round(row.missed_s, 3), is_past)
