"""A private PostgreSQL cluster on loopback.

Import both fixtures where they are needed: `from tests.support.postgres import postgres, postgres_cluster`.
`postgres` is the URL of an empty database; for SQLAlchemy, replace its scheme by `postgresql+psycopg`.
"""

import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest

from tests.support.programs import only_in_integration_tests, program


def _binaries():
    only_in_integration_tests("PostgreSQL")
    # Debian keeps the server's programs off the PATH.
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return (debian[-1] if debian else Path(program("initdb")).resolve()).parent


@contextmanager
def running_cluster():
    """Yield the URL of a new cluster, without a database name."""
    binaries = _binaries()
    # PostgreSQL refuses to run as root, and pytest's own temporary folders are closed to other users.
    user = "nobody" if os.name == "posix" and os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="specproxy-postgres-") as folder:
        if user:
            shutil.chown(folder, user)

        def run(name, *arguments):
            command = [binaries / name, "--pgdata", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        run("initdb", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")
        options = f"-p {port} -c listen_addresses=127.0.0.1 -c unix_socket_directories='' -c fsync=off"
        run("pg_ctl", "--wait", "--log=log", "--options", options, "start")
        try:
            yield f"postgresql://postgres@127.0.0.1:{port}"
        finally:
            run("pg_ctl", "--wait", "--mode=immediate", "stop")


@pytest.fixture(scope="session")
def postgres_cluster():
    with running_cluster() as url:
        yield url


def new_database(cluster):
    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(f"{cluster}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{cluster}/{name}"


@pytest.fixture
def postgres(postgres_cluster):
    return new_database(postgres_cluster)
