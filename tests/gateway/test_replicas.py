"""Two replicas under load, while their upstreams, their database and one of them are killed."""

import itertools
import random
from collections import Counter
from contextlib import ExitStack, suppress

import anyio
import psutil
import pytest

from tests.gateway.database import stopped
from tests.gateway.running import eventually, guessing_notes, logged, serving, value
from tests.support.postgres import running_cluster

pytestmark = pytest.mark.anyio
WORKERS = 4
THINKING_S = 0.3


class Load:
    """Each worker lists through one replica, may write through the other, and reads through the first."""

    def __init__(self, folder, replicas):
        self.folder, self.replicas = folder, replicas
        self.counts = Counter()
        self.stale = []
        self.is_over = False

    async def work(self, number):
        server, chance, stateless = f"notes{number}", random.Random(number), number % 2 == 1
        first, second = (replica.client(server, modern=stateless) for replica in self.replicas)
        async with first as one, second as two:
            for turn in itertools.takewhile(lambda _: not self.is_over, itertools.count()):
                reader, writer = chance.sample([one, two], 2)
                await self.turn(reader, writer if chance.random() < 0.5 else None, f"{server}-{turn}")

    async def turn(self, reader, writer, topic):
        name = f"{topic}-note"
        await reader.call("list", topic=topic)
        with anyio.move_on_after(THINKING_S):
            while not logged(self.folder, f"done {name}"):
                await anyio.sleep(0.02)
        was_read_ahead = bool(logged(self.folder, f"done {name}"))
        wrote = writer and (await writer.call("write", name=name, value="new")).result
        if (reply := await reader.call("read", name=name)).result:
            self.stale += [name] if wrote and value(reply)["value"] != "new" else []
            self.counts["answers after a write"] += bool(wrote)
            self.counts["overtaken speculations"] += bool(wrote and was_read_ahead)
            self.counts["hits"] += was_read_ahead and len(logged(self.folder, f"done {name}")) == 1

    async def goes_on(self, *kinds):
        before = self.counts.copy()
        await eventually(lambda: all(self.counts[kind] >= before[kind] + WORKERS for kind in kinds))


@pytest.mark.integration
@pytest.mark.breaks("statistics", "the store", "the budget", "saving patterns")
async def test_no_answer_is_stale_and_no_write_is_sent_twice(tmp_path):
    with ExitStack() as stack:
        store = f"{stack.enter_context(running_cluster())}/postgres"
        servers = {f"notes{n}": guessing_notes(tmp_path, domain=f"notes{n}") for n in range(WORKERS)}
        config = {"servers": servers, "store": store}
        a, b = (stack.enter_context(serving(tmp_path, config, name=name)) for name in "ab")
        load = Load(tmp_path, [a, b])
        async with anyio.create_task_group() as tasks:
            for number in range(WORKERS):
                tasks.start_soon(load.work, number)
            await load.goes_on("hits", "overtaken speculations")

            for upstream in psutil.Process(a.process.pid).children():
                with suppress(psutil.NoSuchProcess):
                    if "notes_server.py" in " ".join(upstream.cmdline()):
                        upstream.kill()
            await load.goes_on("hits", "overtaken speculations")
            assert a.said("the server")

            outage = stopped(store)
            await anyio.to_thread.run_sync(outage.__enter__)
            try:
                await eventually(lambda: a.said("database is away") and b.said("database is away"))
                await load.goes_on("answers after a write")
                hits = load.counts["hits"]
                await load.goes_on("answers after a write")
                assert (load.counts["hits"], a.get("/readyz").json()["store"]) == (hits, "away")
            finally:
                await anyio.to_thread.run_sync(outage.__exit__, None, None, None)
            await load.goes_on("hits", "overtaken speculations")

            orphans = psutil.Process(b.process.pid).children()
            b.process.kill()
            await eventually(lambda: a.said("is gone"))
            await load.goes_on("hits")
            load.is_over = True
        await eventually(lambda: not any(map(is_running, orphans)))
    writes = logged(tmp_path, "write")
    print(load.counts, len(writes), "writes")
    assert load.stale == []
    assert len(writes) == len(set(writes))


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
