"""What one replica learns and spends holds on the other, for the tenants that it is meant for."""

import json

import anyio
import psycopg
import pytest

from tests.gateway.running import eventually, logged, notes, serving, value
from tests.support.postgres import postgres, postgres_cluster  # noqa: F401
from tests.support.starting import specproxy

pytestmark = pytest.mark.anyio


async def test_patterns_budgets_and_statistics_follow_the_tenant_across_replicas(tmp_path, postgres):  # noqa: F811
    tenants = {name: {"token": name} for name in ("teacher", "pupil", "stranger")}
    tenants["teacher"]["share_patterns"] = True
    tenants["pupil"] |= {"share_patterns": True, "budget": {"calls_per_minute": 1}}
    tools = {"read": "full", "list": {"mode": "never", "read_only": True}}
    server = notes(tmp_path, tools=tools, min_duration=0, sees_agent=True, eagerness="eager")
    config = {"servers": {"notes": server}, "tenants": tenants, "store": postgres}

    def stored(query):
        with psycopg.connect(postgres) as connection:
            return connection.execute(query).fetchall()

    async def lists(peer, topic):
        await peer.ask("tools/list")
        return value(await peer.call("list", topic=topic))["first"]

    with serving(tmp_path, config, name="a") as a, serving(tmp_path, config, name="b") as b:
        async with a.client(token="teacher") as teacher:
            for number in range(12):
                await teacher.call("read", name=await lists(teacher, f"secret-{number}"))
                await anyio.sleep(0.02)
        await eventually(lambda: len(stored("SELECT DISTINCT scope FROM patterns")) == 2)
        await eventually(lambda: stored("SELECT 1 FROM ledger"))

        async with b.client(token="stranger") as stranger, b.client(token="pupil") as pupil:
            await lists(stranger, "unlearned")
            await lists(pupil, "learned")
            await eventually(lambda: logged(tmp_path, "done learned-note"))
            async with a.client(token="pupil") as again, b.client(token="teacher") as teacher:
                await lists(again, "unaffordable")
                await lists(teacher, "remembered")
                await eventually(lambda: logged(tmp_path, "done remembered-note"))

    assert not logged(tmp_path, "done un")
    assert "secret" not in str(stored("SELECT name, rows FROM patterns WHERE scope != 'teacher'"))
    stats = specproxy("stats", "--json", "--config", a.config, "--tenant", "teacher", check=True)
    assert json.loads(stats.stdout)["calls"] == 25
