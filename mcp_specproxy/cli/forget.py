"""`specproxy forget`: erase what was learned and recorded. Logins and install receipts stay."""

import argparse
import json
import sys
from pathlib import Path

import sqlalchemy as sa

from mcp_specproxy.cli import flags
from mcp_specproxy.config.load import load_config
from mcp_specproxy.errors import UserError
from mcp_specproxy.faults import forget_faults
from mcp_specproxy.install.dialog import confirm
from mcp_specproxy.sandboxed.setup import forget_forks
from mcp_specproxy.state import state_dir
from mcp_specproxy.store.database import FILE_NAME, opened_store
from mcp_specproxy.telemetry.roots import forget_open_traces


def configure_forget(parser: argparse.ArgumentParser) -> None:
    flags.add_name(parser)
    parser.add_argument("--tenant", help="in a gateway's store, this tenant's data instead of your own")
    parser.add_argument(
        "--yes", "-y", action="store_true", help="do not ask, as it does on a terminal or for a shared store"
    )
    flags.add_config(parser)
    flags.add_state_dir(parser)
    flags.add_json(parser)


def _erase_rows(database: sa.Engine, owner: dict[str, str]) -> dict[str, int]:
    """Delete the owner's rows, and return their number by table.

    Tables are found by their columns, so that none is missed when the store grows.
    """
    tables = sa.MetaData()
    with database.begin() as connection:
        tables.reflect(connection)
        erased = {
            table.name: connection.execute(table.delete().filter_by(**owner)).rowcount
            for table in reversed(tables.sorted_tables)
            if all(column in table.columns for column in owner or ["scope"])
        }
    if database.dialect.name == "sqlite":
        # Deleted rows stay readable in the file's free pages until it is rebuilt, outside any transaction.
        with database.connect() as connection:
            connection.connection.cursor().execute("VACUUM")
    return erased


def _erase(state: Path, url: str | None, owner: dict[str, str]) -> dict[str, int]:
    if not url and not (state / FILE_NAME).exists():
        return {}
    try:
        with opened_store(state, url) as database:
            return _erase_rows(database, owner)
    except (UserError, sa.exc.DatabaseError) as error:
        if url or owner:
            raise UserError(f"cannot erase from the store: {getattr(error, 'orig', error)}") from None
    # The file is damaged, or of a newer format, and all of it is to go anyway.
    for file in state.glob(f"{FILE_NAME}*"):
        file.unlink()
    return {}


def run_forget(options: argparse.Namespace) -> int:
    config = load_config(options.config)
    state = state_dir(options.state_dir)
    owner = {"server": config.spelling(options.name)} if options.name else {}
    if options.tenant or config.store:
        owner["scope"] = options.tenant or ""
    what = f"the data of {options.name}" if options.name else "all patterns, verdicts, history and forks"
    asks = not options.yes and (sys.stdin.isatty() or config.store)
    if asks and not confirm(f"Erase {what} in {'the shared store' if config.store else state}?"):
        raise UserError("nothing was erased; --yes skips the question")
    erased = _erase(state, config.store, owner)
    if not (options.name or options.tenant):
        forget_forks(state)
        forget_faults(state)
        forget_open_traces(state)
    text = f"Erased {what} ({sum(erased.values())} rows). A running proxy keeps what it knows until it ends."
    print(json.dumps({"erased": erased}) if options.json else text)
    return 0
