"""`specproxy patterns`: list, export, import or forget what the predictor has learned."""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path

import sqlalchemy as sa
from pydantic import ValidationError

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.cli import flags
from mcp_specproxy.config.load import load_config
from mcp_specproxy.errors import UserError
from mcp_specproxy.predict.patterns.export import Export, impersonal, patterns_of, value_free
from mcp_specproxy.predict.patterns.storage import PatternStore, stored_servers
from mcp_specproxy.state import private_opener, state_dir
from mcp_specproxy.store.database import opened_store

MAX_IMPORT_BYTES = 128 * 2**20


def configure_patterns(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action",
        nargs="?",
        default="list",
        choices=("list", "export", "import", "forget"),
        help="default: list",
    )
    parser.add_argument(
        "file", nargs="?", type=Path, help="to import, or to export to (default: standard output)"
    )
    parser.add_argument(
        "--no-literals", action="store_true", help="export or import no values, nor digests of them"
    )
    parser.add_argument("--all", action="store_true", help="forget the patterns of every server")
    parser.add_argument("--tenant", default="", help="a tenant of the gateway")
    flags.add_name(parser)
    flags.add_config(parser)
    flags.add_state_dir(parser)
    flags.add_json(parser)


def run_patterns(options: argparse.Namespace) -> int:
    if options.file and options.action in ("list", "forget"):
        raise UserError(f"`patterns {options.action}` takes no file; choose a server with --name")
    action = {"list": _list, "export": _export, "import": _import, "forget": _forget}[options.action]
    with opened_store(state_dir(options.state_dir), load_config(options.config).store) as database:
        action(database, options)
    return 0


def _chosen_stores(database: sa.Engine, options: argparse.Namespace) -> list[PatternStore]:
    servers = stored_servers(database, options.tenant)
    if options.name:
        named = [server for server in servers if server.casefold() == options.name.casefold()]
        if servers and not named:
            raise UserError(
                f"nothing is known about {options.name}; there are patterns for {', '.join(servers)}"
            )
        servers = [options.name] if options.name in named else named
    return [PatternStore(database, options.tenant, server) for server in servers]


def _list(database: sa.Engine, options: argparse.Namespace) -> None:
    known = {store.server: patterns_of(store.load()) for store in _chosen_stores(database, options)}
    if options.json:
        rows = [
            {"server": server, **asdict(pattern)}
            for server, patterns in known.items()
            for pattern in patterns
        ]
        print(json.dumps({"patterns": rows}))
        return
    if not any(known.values()):
        print("Nothing has been learned yet.")
    for server, patterns in known.items():
        for tool in dict.fromkeys(pattern.tool for pattern in patterns):
            own = [pattern for pattern in patterns if pattern.tool == tool]
            print(f"{server}: {tool}")
            for parameter, functions in own[0].arguments.items():
                print(f"  {parameter} from {'; '.join(functions)}")
            for pattern in own:
                print(f"  {pattern.probability:4.0%} after {pattern.after} (seen {pattern.seen:.0f})")


def _export(database: sa.Engine, options: argparse.Namespace) -> None:
    servers: JsonObject = {}
    exportable = value_free if options.no_literals else impersonal
    for store in _chosen_stores(database, options):
        for (kind, name), rows in store.tables().items():
            if kept := exportable((kind, name), rows):
                servers.setdefault(store.server, {}).setdefault(kind, {})[name] = kept
    text = json.dumps({"specproxy_patterns": 1, "servers": servers}) + "\n"
    if options.file is None:
        sys.stdout.write(text)
        return
    try:
        with open(options.file, "w", encoding="utf-8", opener=private_opener) as file:
            file.write(text)
    except OSError as error:
        raise UserError(f"cannot write {options.file}: {error.strerror}") from None
    _print_outcome(options, "exported", list(servers))


def _import(database: sa.Engine, options: argparse.Namespace) -> None:
    if options.file is None:
        raise UserError("name the file to import: specproxy patterns import FILE")
    servers = _read_export(options.file).servers
    if options.name in servers:
        servers = {options.name: servers[options.name]}
    elif options.name and len(servers) == 1:
        servers = {options.name: servers.popitem()[1]}
    elif options.name:
        raise UserError(f"{options.file} has no server {options.name}, only: {', '.join(servers)}")
    for server, exported in servers.items():
        tables = exported.tables()
        if options.no_literals:
            tables = {table: value_free(table, rows) for table, rows in tables.items()}
        PatternStore(database, options.tenant, server).absorb(tables)
    _print_outcome(options, "imported", list(servers))


def _read_export(path: Path) -> Export:
    try:
        if path.stat().st_size > MAX_IMPORT_BYTES:
            raise UserError(f"{path} is larger than {MAX_IMPORT_BYTES // 2**20} MB, the limit for an import")
        return Export.model_validate(json.loads(path.read_bytes()))
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"])) or "top level"
        raise UserError(f"{path} is not an export of patterns: {where}: {problem['msg']}") from None
    except (OSError, ValueError, RecursionError) as error:
        raise UserError(f"cannot read the patterns in {path}: {error}") from None


def _forget(database: sa.Engine, options: argparse.Namespace) -> None:
    if not (options.name or options.all):
        raise UserError("say what to forget: --name SERVER, or --all")
    stores = _chosen_stores(database, options)
    for store in stores:
        store.forget()
    _print_outcome(options, "forgot", [store.server for store in stores])


def _print_outcome(options: argparse.Namespace, verb: str, servers: list[str]) -> None:
    message = f"{verb.capitalize()} the patterns of {', '.join(servers) or 'no server'}."
    print(json.dumps({verb: servers}) if options.json else message)
