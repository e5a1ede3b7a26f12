"""Whether the store and the telemetry collector work, and what has failed lately."""

import time
from collections.abc import Iterator
from pathlib import Path

import sqlalchemy as sa

from mcp_specproxy.cli.doctor.finding import Finding
from mcp_specproxy.config.root import Config
from mcp_specproxy.errors import UserError
from mcp_specproxy.faults import LOG_VARIABLE, describe_faults, read_faults
from mcp_specproxy.state import pause_file
from mcp_specproxy.store.database import FILE_NAME, open_store
from mcp_specproxy.telemetry.export import check_collector

RECENT_DAYS = 7


def check_store(config: Config, state: Path) -> Iterator[Finding]:
    """Check that the store opens, and that speculation is not paused."""
    if pause_file(state).exists():
        yield Finding("speculation", "warning", "it is paused", "run `specproxy resume`")
    where = "the database at `store`" if config.store else str(state / FILE_NAME)
    try:
        open_store(state, config.store).dispose()
    except (UserError, OSError, sa.exc.SQLAlchemyError) as error:
        if config.store:
            fix = "correct `store` in the config, or start the database"
        elif isinstance(error, OSError):
            fix = f"make {state} a folder that you can write, or set SPECPROXY_STATE_DIR"
        else:
            fix = "run `specproxy forget` to start with an empty store"
        yield Finding("store", "problem", f"{where}: {getattr(error, 'orig', error)}", fix)
    else:
        yield Finding("store", "ok", where)


def check_faults(state: Path) -> Finding:
    """Check whether any proxy has swallowed an exception lately."""
    faults = read_faults(state, time.time() - RECENT_DAYS * 86400)
    if not faults:
        return Finding("faults", "ok", f"none in the last {RECENT_DAYS} days")
    fix = f"mend any problem above; or set {LOG_VARIABLE} to a file, and report the traceback that it gets"
    return Finding("faults", "warning", describe_faults(faults), fix)


def check_telemetry(config: Config) -> Finding:
    """Check that the collector takes a span."""
    try:
        config.apply_telemetry()
    except UserError as error:
        return Finding("telemetry", "problem", str(error), "set the variable: no proxy starts until then")
    outcome = check_collector()
    if outcome is None:
        return Finding("telemetry", "off", "no OTEL_* variable names a collector, here or under `telemetry`")
    works, detail = outcome
    if works:
        return Finding("telemetry", "ok", detail)
    return Finding("telemetry", "problem", detail, "start the collector, or correct the OTEL_* variables")
