"""Barriers between replicas, on a real PostgreSQL."""

from contextlib import asynccontextmanager, closing
from urllib.parse import urlsplit

import anyio
import pytest
from starlette.responses import Response

from mcp_specproxy.barriers import replicas
from mcp_specproxy.barriers.domains import FileDomains
from mcp_specproxy.barriers.roster import Replica
from mcp_specproxy.store.lazy import Store
from tests.gateway.database import Cable
from tests.remote.hosting import free_port, hosted
from tests.remote.peer import PATIENCE_S
from tests.support.postgres import postgres, postgres_cluster  # noqa: F401

pytestmark = pytest.mark.anyio


@pytest.fixture
def replica(tmp_path, postgres, monkeypatch):  # noqa: F811
    for name, seconds in ("LEASE_S", 0.8), ("HEARTBEAT_S", 0.1), ("ROUND_S", 1), ("VIEW_S", 1):
        monkeypatch.setattr(replicas, name, seconds)

    @asynccontextmanager
    async def start(name, url=postgres, port=None):
        with closing(Store(tmp_path, url)) as store:
            async with replicas.open_link(Replica(name, "here", None, port), store.open) as joined:
                yield replicas.SharedDomains(FileDomains(tmp_path / name), joined)

    start.url = postgres
    return start


async def stamp(domains, *names):
    """The next stamp that there is."""
    with anyio.fail_after(PATIENCE_S):
        while (found := await domains.stamp(names)) is None:
            await anyio.sleep(0.02)
    return found


async def test_a_write_is_a_barrier_from_start_to_end_in_its_own_domains_only(replica):
    async with replica("a") as a, replica("b") as b:
        before = [await stamp(b, *names) for names in (["shop"], [], ["mail"])]
        token = await a.begin_write(["shop"])
        assert [await b.stamp(["shop"]), await b.stamp([]), await a.stamp(["shop"])] == [None] * 3
        assert await stamp(b, "mail") == before[2]
        await a.end_write(token)
        assert await stamp(b, "shop") != before[0]
        assert await stamp(b) != before[1]


async def test_a_replica_that_came_wrote_and_left_is_not_missed(replica):
    async with replica("b") as b:
        before = await stamp(b, "shop")
        async with replica("a") as a:
            await a.end_write(await a.begin_write([]))
        assert await stamp(b, "shop") != before


async def test_a_replica_that_is_cut_off_still_writes_and_nobody_has_a_stamp_until_it_is_back(replica):
    async def health(scope, receive, send):
        knocks.append(scope["type"])
        if scope["type"] == "http":
            await Response('{"replica": "a"}')(scope, receive, send)

    knocks = []
    with closing(Cable(replica.url)) as cable, hosted(health) as origin:
        async with replica("a", cable.url, urlsplit(origin).port) as a, replica("b") as b:
            before = await stamp(b)
            cable.plugged_in.clear()
            with anyio.fail_after(PATIENCE_S):
                await a.end_write(await a.begin_write([]))
                while knocks.count("http") < 3:
                    assert await b.stamp([]) is None
            assert await a.stamp([]) is None
            cable.plugged_in.set()
            assert await stamp(b) != before
            await stamp(a)


async def test_a_dead_replica_holds_up_only_the_domain_of_its_unfinished_write(replica, monkeypatch):
    with closing(Cable(replica.url)) as cable:
        async with replica("a", cable.url, free_port()) as a, replica("b") as b:
            before = await stamp(b, "mail")
            await a.begin_write(["shop"])
            cable.plugged_in.clear()
            await a.end_write(await a.begin_write(["mail"]))
            assert await stamp(b, "mail") != before
            assert await b.stamp(["shop"]) is None
            monkeypatch.setattr(replicas, "ORPHAN_S", 0)
            await stamp(b, "shop")
