"""Reloading, draining, and freeing what clients leave behind."""

import httpx2
import psutil
import pytest

from mcp_specproxy.gateway.targets import Backoff
from tests.gateway.running import eventually, logged, notes, serving, value
from tests.remote.peer import opening

pytestmark = pytest.mark.anyio


async def held(peer, tool="hold"):
    call = peer.start("tools/call", {"progressToken": 1}, name=tool, arguments={"until": "gate"})
    await peer.hear("notifications/progress")
    return call


async def test_a_reload_drops_no_call_or_session_and_restarts_only_what_changed(tmp_path):
    servers = {"notes": notes(tmp_path, "old"), "same": notes(tmp_path)}
    with serving(tmp_path, {"servers": servers}) as gateway:
        async with gateway.client(None) as peer, gateway.client(modern=True) as stateless:
            old, same = [value(await peer.call(f"{name}__whoami"))["pid"] for name in servers]
            stateless.start("subscriptions/listen", notifications={"promptsListChanged": True})
            await stateless.hear("notifications/subscriptions/acknowledged")
            call = await held(peer, "notes__hold")

            await gateway.reload("servers: [broken")
            assert gateway.said("not reloaded")
            await gateway.reload(
                {"servers": servers | {"notes": notes(tmp_path, "new"), "added": notes(tmp_path)}}
            )
            await peer.hear("notifications/tools/list_changed")
            assert value(await peer.call("notes__whoami"))["env"]["WHO"] == "new"
            assert value(await peer.call("same__whoami"))["pid"] == same
            assert value(await peer.call("added__echo")) == {}
            await stateless.call("touch")
            await stateless.hear("notifications/prompts/list_changed")

            (tmp_path / "gate").touch()
            assert value(await peer.reply(call)) == {"until": "gate"}
            await eventually(lambda: not psutil.pid_exists(old))


async def test_sigterm_lets_calls_finish_refuses_new_ones_and_leaves_no_process(tmp_path):
    with serving(tmp_path, {"servers": {"notes": notes(tmp_path)}}) as gateway:
        async with gateway.client(roots={}) as peer:
            pid = value(await peer.call("whoami"))["pid"]
            call = peer.start("tools/call", name="ask")
            question = await peer.hear("roots/list")
            gateway.process.terminate()
            await eventually(lambda: gateway.get("/readyz").status_code == 503)
            assert (await peer.call("write")).body["error"]["data"]["httpStatus"] == 503
            peer.answer(question, {"roots": []})
            assert value(await peer.reply(call)) == {"roots": []}
            await eventually(lambda: gateway.process.poll() is not None)
    assert (gateway.process.returncode, psutil.pid_exists(pid), logged(tmp_path, "write")) == (0, False, [])


async def test_a_call_that_outlasts_the_drain_gets_an_error(tmp_path):
    with serving(
        tmp_path, {"servers": {"notes": notes(tmp_path)}, "gateway": {"drain_timeout": 0}}
    ) as gateway:
        async with gateway.client() as peer:
            call = await held(peer)
            gateway.process.terminate()
            assert "shut down" in (await peer.reply(call)).body["error"]["message"]
            await eventually(lambda: gateway.process.poll() is not None)


async def test_a_vanished_clients_session_is_freed_and_a_waiting_ones_is_not(tmp_path):
    with serving(
        tmp_path, {"servers": {"notes": notes(tmp_path)}, "gateway": {"idle_timeout": 1}}
    ) as gateway:
        async with gateway.client(modern=True) as waiting:
            call = await held(waiting)
            kept = set(psutil.Process(gateway.process.pid).children())
            hello = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": opening()}
            assert httpx2.post(gateway.url(), json=hello, timeout=60).headers["mcp-session-id"]
            await eventually(lambda: set(psutil.Process(gateway.process.pid).children()) == kept)
            assert 'specproxy_sessions{tenant="local"} 1.0' in gateway.get("/metrics").text
            (tmp_path / "gate").touch()
            assert value(await waiting.reply(call))


def test_the_back_off_doubles_to_a_ceiling_and_counts_a_common_death_once(monkeypatch):
    monkeypatch.setattr("mcp_specproxy.gateway.targets.monotonic", lambda: 100.0)
    backoff, waits = Backoff(), []
    for _ in range(11):
        backoff.failed(started_at=100)
        backoff.failed(started_at=99)
        waits.append(round(backoff.remaining(), 1))
    assert waits == [0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 12.8, 25.6, 30, 30]
    backoff.succeeded()
    assert backoff.remaining() == 0
