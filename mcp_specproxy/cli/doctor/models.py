"""Whether each model answers, for which tools it can pay, and whether the models have paid lately."""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import anyio
import sqlalchemy as sa

from mcp_specproxy.cli.doctor.finding import Finding
from mcp_specproxy.cli.doctor.services import RECENT_DAYS
from mcp_specproxy.config.root import Config
from mcp_specproxy.config.servers import ServerSettings
from mcp_specproxy.errors import UserError
from mcp_specproxy.predict.model.checkup import Checkup, check_model
from mcp_specproxy.reports.model_prospects import Prospects, ServerTimes, recorded_times
from mcp_specproxy.reports.model_return import model_return
from mcp_specproxy.reports.text import duration, model_verdict
from mcp_specproxy.store.database import opened_store
from mcp_specproxy.store.ledger import Selection

MAX_TOOLS_NAMED = 5


def check_models(config: Config, state: Path) -> Iterator[Finding]:
    """Check that each configured model answers, and is worth asking."""
    if not config.speculator:
        yield Finding("model", "off", "no `speculator` is configured")
        return
    times: dict[str, ServerTimes] = {}
    recent = None
    # If the store does not open, `check_store` has said why.
    with (
        suppress(UserError, OSError, sa.exc.SQLAlchemyError),
        opened_store(state, config.store) as database,
    ):
        times = recorded_times(database)
        recent = model_return(database, Selection(time.time() - RECENT_DAYS * 86400))
    for settings in config.speculator:
        checkup = anyio.run(check_model, settings, config.money_for_models(config.defaults.budget))
        yield Finding("model", "ok" if checkup.ok else "problem", checkup.detail, checkup.fix)
        if checkup.ok:
            yield from check_prospects(settings.model, checkup, config, times)
    if recent:
        verdict, fix = model_verdict(recent)
        yield Finding("model", "warning" if fix else "ok", f"in the last {RECENT_DAYS} days, {verdict}", fix)


def check_prospects(
    model: str, checkup: Checkup, config: Config, times: Mapping[str, ServerTimes]
) -> Iterator[Finding]:
    """Say for which of each server's tools a model's time and price can pay."""
    if not times:
        prospects = Prospects.of(ServerTimes(), config.defaults, checkup.answer_s, checkup.money)
        yield _finding(f"no tool has been timed yet; {model}", prospects, checkup)
    for server in sorted(times):
        settings = config.servers.get(config.spelling(server), ServerSettings()).over(config.defaults)
        prospects = Prospects.of(times[server], settings, checkup.answer_s, checkup.money)
        yield _finding(f"on {server}, {model}", prospects, checkup)


def _finding(subject: str, prospects: Prospects, checkup: Checkup) -> Finding:
    threshold = duration(prospects.break_even_s)
    if prospects.lead_s <= prospects.break_even_s:
        detail = (
            f"{subject} cannot pay: it answers in {duration(checkup.answer_s)}, a hit must save {threshold}, "
            f"and the agent usually pauses for {duration(prospects.times.pause_s)}"
        )
        is_slow = checkup.answer_s > prospects.break_even_s
        fix = "use a faster model or a GPU" if is_slow else "use a cheaper model, or lower view_size"
        return Finding("model", "warning", detail, fix)
    if not prospects.times.durations:
        detail = (
            f"{subject} can pay for tools that take over {threshold}; a hit saves up to "
            f"{duration(prospects.lead_s)} if the agent pauses for {duration(prospects.times.pause_s)}"
        )
        return Finding("model", "ok", detail)
    if not prospects.savings:
        return Finding("model", "off", f"{subject} cannot pay: no read has taken over {threshold}")
    return Finding("model", "ok", f"{subject} can pay for {_paying_tools(prospects)}")


def _paying_tools(prospects: Prospects) -> str:
    savings = prospects.savings
    named = [
        f"{tool} (a hit saves {duration(saved)}, "
        f"so {math.ceil(100 * prospects.needed_hit_rate(saved))}% of requests must hit)"
        for tool, saved in savings.items()
    ]
    text = _listed(named)
    if too_quick := sorted(prospects.times.durations.keys() - savings.keys()):
        text += f"; too quick to pay: {_listed(too_quick)}"
    return text


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - MAX_TOOLS_NAMED} more" if len(names) > MAX_TOOLS_NAMED else ""
    return ", ".join(names[:MAX_TOOLS_NAMED]) + more
