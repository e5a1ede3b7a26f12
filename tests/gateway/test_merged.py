"""All servers at /mcp, and on stdio."""

import json
import re
from contextlib import suppress
from types import SimpleNamespace

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp import Client, StdioServerParameters

from mcp_specproxy.gateway.merged.catalog import prefixed
from mcp_specproxy.gateway.merged.routing import Merged
from mcp_specproxy.gateway.supervisor import Supervisor
from mcp_specproxy.gateway.targets import Backoff
from mcp_specproxy.wire.message import Message
from mcp_specproxy.wire.transport import Closed, Mailbox
from tests.gateway.running import notes, value
from tests.remote.peer import Peer
from tests.support.programs import SPECPROXY, program

pytestmark = pytest.mark.anyio
eras = pytest.mark.parametrize("modern", [False, True], ids=["handshake", "stateless"])
NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
words = st.text("a_.é", max_size=4) | st.text(max_size=80)


@given(st.sets(st.tuples(words, words), max_size=30))
def test_prefixed_names_are_valid_and_never_collide(pairs):
    pairs |= {("a", "_b"), ("a_", "b"), ("a__b", "c"), ("a", "b__c"), ("a", "b.c"), ("a", "b_c")}
    names = {prefixed(*pair) for pair in pairs}
    assert len(names) == len(pairs)
    assert all(map(NAME.fullmatch, names))


@eras
async def test_every_page_of_every_running_server_is_listed_and_callable(shared, modern):
    async with shared.client(None, modern=modern) as peer:
        assert value(await peer.call("other__whoami"))["env"]["WHO"] == "other"
        names = [tool["name"] for tool in (await peer.ask("tools/list")).result["tools"]]
        assert value(await peer.call(names[-1], a=1)) == {"a": 1}
        assert (await peer.call("broken__echo")).body["error"]["code"] == -32602
    assert len(set(names)) == 20
    assert all(map(NAME.fullmatch, names))
    assert peer.greeting.result["instructions"] == "# notes\nI am notes\n\n# other\nI am other"


async def test_a_resource_is_read_from_its_own_server_listed_or_not(shared):
    async with shared.client(None) as peer:
        for uri in "notes://other", "unlisted://other":
            assert (await peer.ask("resources/read", uri=uri)).result["contents"][0]["text"] == "other"


async def test_two_servers_that_ask_under_one_id_get_their_own_answers(shared):
    async with shared.client(None, roots={}) as peer:
        asked = []
        for server in "notes", "other":
            asked.append(
                (server, peer.start("tools/call", name=f"{server}__ask"), await peer.hear("roots/list"))
            )
        for server, _, question in asked:
            peer.answer(question, {"for": server})
        for server, call, _ in asked:
            assert value(await peer.reply(call)) == {"for": server}


async def test_one_subscription_hears_every_server(shared):
    async with shared.client(None, modern=True) as peer:
        peer.start("subscriptions/listen", notifications={"promptsListChanged": True})
        acknowledged = await peer.hear("notifications/subscriptions/acknowledged")
        for server in "notes", "other":
            await peer.call(f"{server}__touch")
            await peer.hear("notifications/prompts/list_changed")
        assert (acknowledged.params["notifications"], peer.unread) == ({"promptsListChanged": True}, [])


@pytest.mark.integration
async def test_on_stdio_an_imported_server_of_the_older_era_makes_the_client_fall_back(tmp_path):
    servers = {"notes": notes(tmp_path), "everything": {"command": program("mcp-server-everything")}}
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    flags = [
        "serve",
        "--stdio",
        "--import",
        str(tmp_path / "mcp.json"),
        "--state-dir",
        str(tmp_path / "state"),
    ]
    async with Client(StdioServerParameters(command=SPECPROXY[0], args=[*SPECPROXY[1:], *flags])) as client:
        assert client.protocol_version == "2025-11-25"
        assert (await client.call_tool("everything__echo", {"message": "hi"})).content[0].text == "Echo: hi"
        assert (await client.call_tool("notes__echo", {})).content[0].text == "{}"
        assert (await client.get_prompt("everything__simple-prompt")).messages
        assert (await client.read_resource("demo://resource/dynamic/text/7")).contents


async def test_a_server_that_is_slow_to_start_holds_up_nobody_and_joins_later(monkeypatch):
    class Echo:
        def __init__(self):
            self.backoff, self.started = Backoff(), anyio.Event()

        async def relay(self, client, on_gone):
            await self.started.wait()
            result = {"capabilities": {"tools": {}}, "tools": [{"name": "t"}]}
            with suppress(Closed):
                while True:
                    if (message := await client.receive()).is_request:
                        client.send(Message.of(id=message.id, result=result))

    async def names():
        return [tool["name"] for tool in (await peer.ask("tools/list")).result["tools"]]

    monkeypatch.setattr("mcp_specproxy.gateway.merged.members.MEMBER_S", 0.3)
    servers, inbox = {"quick": Echo(), "slow": Echo()}, Mailbox()
    servers["quick"].started.set()
    async with anyio.create_task_group() as tasks:
        merged = Merged(
            lambda: servers,
            lambda name, client: Supervisor(name, lambda: servers, client, tasks),
            inbox,
            tasks,
        )
        peer = Peer(SimpleNamespace(send=merged.send, receive=inbox.receive))
        await peer.open()
        assert await names() == ["quick__t"]
        servers["slow"].started.set()
        await peer.hear("notifications/tools/list_changed")
        assert await names() == ["quick__t", "slow__t"]
        merged.close()
