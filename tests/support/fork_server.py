"""Imports specproxy once, and forks a copy of itself for each command. Run as `fork_server.py SOCKET_FD`.

`starting.py` is its other side. Each request is a line of JSON, and so is each answer.
"""

import gc
import importlib
import json
import os
import pkgutil
import socket
import sys
import tempfile
from pathlib import Path

import anyio
import pydantic
import sqlalchemy as sa
from alembic import command

from mcp_specproxy.cli import main
from mcp_specproxy.config.load import load_config
from mcp_specproxy.redaction import Redactor
from mcp_specproxy.store.database import opened_store

MAX_REQUEST_BYTES = 2**16
PACKAGES = ["mcp_specproxy", "specproxy_canonicalizers", "specproxy_sandbox"]
# Scripts, other platforms' modules, and those whose imports are large and rarely needed.
LEFT_OUT = {"__main__", "windows", "library", "migrations", "demo", "login", "oauth", "meaning"}


def import_package(name):
    package = importlib.import_module(name)
    for module in pkgutil.iter_modules(getattr(package, "__path__", [])):
        if module.name not in LEFT_OUT:
            import_package(f"{name}.{module.name}")


def build_models(base):
    """Pydantic builds the config's validators on their first use."""
    for model in base.__subclasses__():
        if model.__module__.startswith("mcp_specproxy."):
            model.model_rebuild()
        build_models(model)


def migrate_once():
    """From now on, a new SQLite store gets a copy of one that was migrated here."""
    with (
        tempfile.TemporaryDirectory() as folder,
        opened_store(Path(folder)) as store,
        store.connect() as template,
    ):
        _begin, *statements, _commit = template.connection.iterdump()
    really_upgrade = command.upgrade

    def upgrade(config, revision):
        connection = config.attributes["connection"]
        if connection.dialect.name == "sqlite" and not sa.inspect(connection).get_table_names():
            for statement in statements:
                connection.connection.execute(statement)
        else:
            really_upgrade(config, revision)

    command.upgrade = upgrade


def warm_up():
    """Do the slow things that every proxy does, and that depend on no setting."""
    for name in PACKAGES:
        import_package(name)
    build_models(pydantic.BaseModel)
    migrate_once()
    with tempfile.NamedTemporaryFile("w") as config:
        print(
            json.dumps({"servers": {"s": {"command": "s", "min_duration": 0, "sees_agent": True}}}),
            file=config,
            flush=True,
        )
        load_config(config.name).server("s")
    # Each child has a TMPDIR of its own.
    tempfile.tempdir = None
    anyio.run(anyio.sleep, 0)
    Redactor()("a-word-as-long-as-a-key")


def receive(connection):
    """The next request and the descriptors that came with it. The request is None at the end."""
    line, descriptors, _, _ = socket.recv_fds(connection, MAX_REQUEST_BYTES, 3)
    while line and not line.endswith(b"\n"):
        line += connection.recv(MAX_REQUEST_BYTES)
    return json.loads(line or "null"), descriptors


def exit_status(pid):
    ended, status = os.waitpid(pid, os.WNOHANG)
    return os.waitstatus_to_exitcode(status) if ended else None


def serve(connection):
    """Answer requests. Returns only in a new child, with its request and its standard streams."""
    while True:
        request, streams = receive(connection)
        if request is None:
            os._exit(0)
        if "poll" in request:
            answer = exit_status(request["poll"])
        else:
            answer = os.fork()
            if answer == 0:
                return request, streams
        for descriptor in streams:
            os.close(descriptor)
        connection.sendall(json.dumps(answer).encode() + b"\n")


def become_specproxy(request, streams):
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
        os.close(descriptor)
    # Python has noted whether its first streams could seek.
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    sys.stdout = open(1, "w", closefd=False)  # noqa: SIM115
    sys.stderr = open(2, "w", buffering=1, errors="backslashreplace", closefd=False)  # noqa: SIM115
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    sys.argv[1:] = request["arguments"]
    sys.exit(main())


if __name__ == "__main__":
    gc.disable()
    warm_up()
    # Otherwise a child's garbage collector would touch, and so copy, every page.
    gc.freeze()
    gc.enable()
    with socket.socket(fileno=int(sys.argv[1])) as tests:
        task = serve(tests)
    become_specproxy(*task)
