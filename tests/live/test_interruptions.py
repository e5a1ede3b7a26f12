"""A proxy that is suspended, whose store is locked, or whose neighbour has died."""

import os
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

from mcp_specproxy.barriers.domains import FileDomains
from mcp_specproxy.store.database import FILE_NAME
from tests.support.scripted import Scripted

WRITE_AND_WAIT = """
import anyio, pathlib, sys
from mcp_specproxy.barriers.domains import FileDomains
print(anyio.run(FileDomains(pathlib.Path(sys.argv[1])).begin_write, []), flush=True)
input()
"""


def test_an_answer_that_came_while_the_proxy_was_suspended_gets_no_new_ttl(tmp_path):
    server = Scripted(tmp_path)
    with server.proxied({"ttl": 1}) as client:
        client.call("list", ids=["gated"])
        guess = server.await_guess("gated")
        client.process.send_signal(signal.SIGSTOP)
        try:
            server.open_gate("gated")
            server.await_answer(guess)
            server.put("gated", "second")
            time.sleep(1.5)
        finally:
            client.process.send_signal(signal.SIGCONT)
        assert client.text("get", id="gated") == "second"


@pytest.mark.parametrize("budget", [{}, {"calls_per_minute": 100}])
def test_a_locked_store_does_not_keep_the_proxy_from_ending(tmp_path, budget):
    server = Scripted(tmp_path)
    with server.proxied({"budget": budget}) as client:
        server.prefetch(client, "a")
        with closing(
            sqlite3.connect(tmp_path / "state" / FILE_NAME, isolation_level=None, timeout=30)
        ) as store:
            store.execute("BEGIN IMMEDIATE")
            client.call("list", ids=["b"])
            time.sleep(1.5)
            client.process.stdin.close()
            # Each wait for the lock takes 30 s.
            assert client.process.wait(25) == 0


@pytest.mark.anyio
async def test_a_dead_proxys_write_ends_although_its_process_id_lives_on(tmp_path):
    command, domains = [sys.executable, "-c", WRITE_AND_WAIT, tmp_path], FileDomains(tmp_path)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as writer:
        marker = tmp_path / "domains" / writer.stdout.readline().strip()
        assert await domains.stamp([]) is None
        writer.kill()
    marker.rename(marker.with_name(marker.name.replace(f".{writer.pid}.", f".{os.getpid()}.")))
    assert await domains.stamp([]) is not None


@pytest.mark.anyio
async def test_a_marker_without_a_lock_holds_only_for_a_process_that_is_older_than_it(tmp_path):
    domains = FileDomains(tmp_path)
    await domains.end_write(name := await domains.begin_write([]))
    (marker := tmp_path / "domains" / name).touch()
    assert await domains.stamp([]) is None
    os.utime(marker, (time.time() - 20 * 3600,) * 2)
    assert await domains.stamp([]) is not None
