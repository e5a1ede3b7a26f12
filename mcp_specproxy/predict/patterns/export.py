"""Learned patterns as the `patterns` command handles them: exported, imported and listed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from mcp_specproxy.predict.patterns.knowledge import (
    MAX_COUNTS,
    MAX_CUES,
    MAX_LITERAL_CHARS,
    MAX_LITERALS,
    Knowledge,
    KnownLiteral,
    Rows,
    TableName,
)
from mcp_specproxy.predict.patterns.provenance import EVERY_CALL, NOWHERE
from mcp_specproxy.predict.patterns.text import VALUE_MARK
from mcp_specproxy.predict.patterns.weights import MAX_FEATURES, MAX_PRECISION, trim_weights

Name = Annotated[str, Field(max_length=1000, pattern=r"^[^\x00]*$")]
Amount = Annotated[float, Field(gt=0, le=1e6)]
_Weight = tuple[Annotated[float, Field(ge=-100, le=100)], Annotated[float, Field(ge=0, le=MAX_PRECISION)]]
_Literal = tuple[
    Amount,
    Annotated[str, Field(max_length=MAX_LITERAL_CHARS)] | None,
    Annotated[list[Name], Field(max_length=MAX_CUES)],
]

MAX_SOURCES_SHOWN = 3
MIN_SHARE_SHOWN = 0.2


class ServerTables(BaseModel):
    """One server's learned tables in an export file, within the limits that `Knowledge` keeps."""

    model_config = ConfigDict(extra="forbid")

    weights: dict[Name, Annotated[dict[Name, _Weight], Field(max_length=MAX_FEATURES)]] = {}
    counts: dict[Name, Annotated[dict[Name, Amount], Field(max_length=MAX_COUNTS)]] = {}
    literals: dict[Name, Annotated[dict[Name, _Literal], Field(max_length=MAX_LITERALS)]] = {}

    def tables(self) -> dict[TableName, Rows]:
        return {
            (kind, name): rows for kind, named in self.model_dump().items() for name, rows in named.items()
        }


class Export(BaseModel):
    """The file that `specproxy patterns export` writes."""

    specproxy_patterns: Literal[1]
    servers: dict[Name, ServerTables]


def impersonal(table: TableName, rows: Rows) -> Rows:
    """A table's rows without the literals that belong to particular users."""
    if table[0] != "literals":
        return rows
    sessions = sum(row[0] for row in rows.values())
    return {name: row[:3] for name, row in rows.items() if KnownLiteral(*row).is_for("nobody", sessions)}


def value_free(table: TableName, rows: Rows) -> Rows:
    """A table's rows that hold only tool, parameter and field names: no value, and no digest of one."""
    if table[0] == "literals":
        return {}
    return {name: row for name, row in rows.items() if VALUE_MARK not in name}


def combined(table: TableName, ours: Rows, theirs: Rows) -> Rows:
    """Merge an imported table: each row keeps the version with more evidence. Idempotent."""
    kind = table[0]

    def evidence(name: str, rows: Mapping[str, Rows]) -> float:
        row: object = rows.get(name)
        if isinstance(row, list | tuple):
            # A weight's precision, or a literal's count of sessions.
            return float(row[1 if kind == "weights" else 0])
        return row if isinstance(row, int | float) else -1

    rows = ours | {name: row for name, row in theirs.items() if evidence(name, theirs) > evidence(name, ours)}
    if kind == "weights":
        return trim_weights(rows)
    limit = MAX_COUNTS if kind == "counts" else MAX_LITERALS
    kept = set(sorted(rows, key=lambda name: -evidence(name, rows))[:limit])
    return {name: row for name, row in rows.items() if name in kept}


@dataclass(frozen=True, slots=True)
class Pattern:
    """A learned habit, for display: after one step, the client tends to call this tool."""

    after: str
    tool: str
    arguments: dict[str, list[str]]
    """Where each argument has come from, most often first."""
    probability: float
    """How often the tool came next."""
    seen: float


def patterns_of(knowledge: Knowledge) -> list[Pattern]:
    """The patterns that lead to a tool that may run ahead, most frequent first."""
    arguments: dict[str, dict[str, list[str]]] = {}
    for table, given in knowledge.counts.items():
        tool = table.removeprefix("given ")
        if tool != table:
            arguments[tool] = {
                name: _describe_sources(knowledge, f"{tool}({name})") for name in given if name != EVERY_CALL
            }
    patterns = [
        Pattern(table.removeprefix("after "), tool, arguments[tool], seen / sum(counts.values()), seen)
        for table, counts in knowledge.counts.items()
        if table.startswith("after ")
        for tool, seen in counts.items()
        if tool in arguments
    ]
    return sorted(patterns, key=lambda pattern: (-pattern.seen, pattern.after, pattern.tool))


def _describe_sources(knowledge: Knowledge, full_name: str) -> list[str]:
    """Where a parameter's values come from, in words: paths, constants and templates."""
    literals = []
    for table, name in (("values", "constant"), ("templates", "template")):
        known = knowledge.literals.get(f"{table} {full_name}", {}).values()
        enough = MIN_SHARE_SHOWN * sum(literal.sessions for literal in known)
        literals += [f"{name} {k.text!r}" for k in known if k.text is not None and k.sessions >= enough]
    sources = knowledge.counted(f"sources {full_name}")
    paths = sorted(sources, key=lambda path: -sources[path])[:MAX_SOURCES_SHOWN]
    return [path.strip() for path in paths if path != NOWHERE] + literals or ["no known source"]
