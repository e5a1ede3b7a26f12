"""The one change to the config that would have saved the most.

It is never one that the config already has, never more guessing on a server where guessing loses time, and
never one that switches off a check on answers, such as `probation`, `sees_agent` or `ignore`.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from mcp_specproxy.config.root import Config
from mcp_specproxy.config.servers import ServerSettings
from mcp_specproxy.config.tools import ToolRule
from mcp_specproxy.policy.decision import UNDECLARED
from mcp_specproxy.policy.doubts import doubt_about
from mcp_specproxy.reports.figures import Figures, figures_by

# A tool that was never guessed has no hit rate yet. Its server's is used, smoothed toward this prior.
PRIOR_HIT_RATE = 0.4
PRIOR_CALLS = 10
# A smaller saving is not worth the user's attention.
MIN_ADVICE_S = 1.0
LONGER_TTL_S = 300
SLOWED = "slowed"
"""Stands for the kind of miss in advice to guess less."""


@dataclass(frozen=True, slots=True)
class Advice:
    """A change to the config that would have turned some misses into hits, or spared real calls a delay."""

    server: str
    tool: str | None
    miss: str
    calls: int
    saves_s: float
    """An estimate."""
    setting: str
    """One line of YAML."""
    condition: str


def best_advice(rows: Sequence[Any], config: Config) -> Advice | None:
    """The best advice for these rows of `grouped_totals`, if any is worth following."""
    servers = figures_by(rows, lambda row: row.server)
    candidates = [*_against_losses(servers, config), *_against_misses(rows, servers, config)]
    worthwhile = [advice for advice in candidates if advice.saves_s >= MIN_ADVICE_S]
    return max(worthwhile, key=lambda advice: (advice.miss == SLOWED, advice.saves_s), default=None)


def _against_losses(servers: dict[str, Figures], config: Config) -> Iterator[Advice]:
    for server, figures in servers.items():
        has_wasted_calls = figures.unused and server != "exec"
        if has_wasted_calls and figures.net_saved_s < 0 and not config.server(server).serial:
            condition = "since guesses seem to hold up its real calls"
            line = _line(server, None, "serial: true")
            yield Advice(server, None, SLOWED, figures.calls, round(-figures.net_saved_s, 3), line, condition)


def _against_misses(rows: Sequence[Any], servers: dict[str, Figures], config: Config) -> Iterator[Advice]:
    seconds: dict[tuple[str, str | None, str, str, str], float] = defaultdict(float)
    calls: Counter[tuple[str, str | None, str, str, str]] = Counter()
    settings_of = {server: config.server(server) for server in servers}
    for row in rows:
        if row.kind != "call" or row.mode == "sandbox":
            continue
        figures = servers[row.server]
        settings = settings_of[row.server]
        tool = row.tool
        change = _tool_change(row, settings)
        if not change and figures.net_saved_s > figures.slowed_s:
            tool = None
            change = _server_change(row.outcome, settings)
        if change and figures.net_saved_s > -MIN_ADVICE_S:
            share = (figures.hits + PRIOR_HIT_RATE * PRIOR_CALLS) / (figures.eligible + PRIOR_CALLS)
            key = row.server, tool, row.outcome, *change
            seconds[key] += row.missed_s * (share if row.outcome == "policy" else 1.0)
            calls[key] += row.entries
    for key, saves_s in seconds.items():
        server, tool, miss, setting, condition = key
        yield Advice(
            server, tool, miss, calls[key], round(saves_s, 3), _line(server, tool, setting), condition
        )


def _tool_change(row: Any, settings: ServerSettings) -> tuple[str, str] | None:
    """A tool's setting that would have prevented these misses, and the condition under which it is right."""
    rules = _rules_for(row.tool, settings)
    if row.outcome == "policy" and row.reason == UNDECLARED:
        if not any(rule.mode for rule in rules) and not doubt_about({"name": row.tool}):
            return "mode: full", "if the tool only reads"
    elif row.outcome == "expired":
        ttl = next((rule.ttl for rule in rules if rule.ttl is not None), settings.ttl)
        if ttl < LONGER_TTL_S:
            return f"ttl: {LONGER_TTL_S}s", "if its answer stays good for that long"
    return None


def _server_change(miss: str, settings: ServerSettings) -> tuple[str, str] | None:
    """The same for a server's settings. Each of these means more guessing."""
    limits = settings.limits
    if miss == "not_worth" and settings.eagerness == "balanced":
        return "eagerness: eager", "if more unused calls are acceptable"
    # Unless it is set, the limit rises by itself while the server keeps up.
    if miss == "busy" and "concurrent" in limits.model_fields_set:
        return f"limits: {{concurrent: {2 * limits.concurrent}}}", "if the server can take more calls at once"
    if miss == "evicted":
        more = f"held: {2 * limits.held}, memory: {2 * limits.memory}"
        return f"limits: {{{more}}}", "if the proxy may hold more results"
    return None


def _rules_for(tool: str, settings: ServerSettings) -> list[ToolRule]:
    matching = [pattern for pattern in settings.tools if pattern == tool or fnmatchcase(tool, pattern)]
    matching.sort(key=lambda pattern: pattern != tool)
    return [rule for pattern in matching for rule in settings.tools[pattern]]


def _line(server: str, tool: str | None, setting: str) -> str:
    if tool is not None:
        setting = f"tools: {{{json.dumps(tool, ensure_ascii=False)}: {{{setting}}}}}"
    return f"servers: {{{json.dumps(server, ensure_ascii=False)}: {{{setting}}}}}"
