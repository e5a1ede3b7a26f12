"""The remote transport against the TypeScript and Python SDKs' own servers."""

import threading
from typing import Annotated
from urllib.parse import urlsplit

import anyio
import pytest
from mcp.server.mcpserver import Context, MCPServer
from pydantic import Field

from tests.remote.hosting import everything, hosted
from tests.remote.peer import PATIENCE_S, connected, text

pytestmark = pytest.mark.anyio
wires = pytest.mark.parametrize("wire", ["streamableHttp", "sse"])
eras = pytest.mark.parametrize("modern", [False, True], ids=["handshake", "stateless"])


def python_server(cancelled=None, **options):
    server = MCPServer("test")

    @server.tool(structured_output=False)
    def echo(words: str) -> str:
        return words

    @server.tool()
    def locate(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> str:
        return region

    @server.tool()
    async def hang(context: Context) -> None:
        try:
            await context.report_progress(1)
            await anyio.sleep_forever()
        finally:
            cancelled.set()

    return server.streamable_http_app(max_request_body_size=2**26, **options)


@pytest.mark.integration
@wires
async def test_either_wire_is_found_and_carries_progress_and_the_servers_requests(wire):
    with everything(wire) as url:
        async with connected(url) as peer:
            assert (await peer.open(sampling={})).result["serverInfo"]["name"] == "mcp-servers/everything"
            slow = {"name": "trigger-long-running-operation", "arguments": {"duration": 0.02, "steps": 2}}
            await peer.ask("tools/call", _meta={"progressToken": "p"}, **slow)
            assert (await peer.hear("notifications/progress")).params["progressToken"] == "p"

            call = peer.start("tools/call", name="trigger-sampling-request", arguments={"prompt": "hi"})
            question = await peer.hear("sampling/createMessage")
            answer = {"role": "assistant", "model": "m", "content": {"type": "text", "text": "sampled"}}
            peer.answer(question, answer)
            assert "sampled" in text(await peer.reply(call))


@pytest.mark.integration
@wires
async def test_a_restart_fails_the_pending_call_and_the_next_call_works(wire):
    slow = {"name": "trigger-long-running-operation", "arguments": {"duration": 100, "steps": 2000}}
    with everything(wire) as url:
        port = urlsplit(url).port
    async with connected(url) as peer:
        with everything(wire, port):
            await peer.open()
            pending = peer.start("tools/call", _meta={"progressToken": 1}, **slow)
            await peer.hear("notifications/progress")
        with everything(wire, port):
            assert "error" in (await peer.reply(pending)).body
            peer.unread.clear()
            assert text(await peer.call("echo", message="again")) == "Echo: again"


@eras
@pytest.mark.parametrize("json_response", [False, True])
async def test_ten_megabytes_of_multibyte_text_come_back_whole(modern, json_response):
    words = "é世🙂\u2028" * 850_000
    with hosted(python_server(json_response=json_response)) as origin:
        async with connected(f"{origin}/mcp", modern=modern) as peer:
            await peer.open()
            assert text(await peer.call("echo", words=words)) == words


@eras
async def test_a_cancellation_stops_the_tool(modern):
    cancelled = threading.Event()
    with hosted(python_server(cancelled)) as origin:
        async with connected(f"{origin}/mcp", modern=modern) as peer:
            await peer.open()
            call = peer.start("tools/call", _meta={"progressToken": 1}, name="hang", arguments={})
            await peer.hear("notifications/progress")
            peer.notify("notifications/cancelled", requestId=call)
            assert await anyio.to_thread.run_sync(cancelled.wait, PATIENCE_S)


@pytest.mark.parametrize("listed", [True, False])
async def test_a_marked_argument_travels_as_a_header_even_if_the_client_never_listed_tools(listed):
    with hosted(python_server()) as origin:
        async with connected(f"{origin}/mcp", modern=True) as peer:
            if listed:
                await peer.ask("tools/list")
            assert text(await peer.call("locate", region=" São Paulo\r\n")) == " São Paulo\r\n"


async def test_a_protocol_error_of_the_newer_era_arrives_as_the_server_wrote_it():
    with hosted(python_server()) as origin:
        async with connected(f"{origin}/mcp", modern=True) as peer:
            error = (await peer.ask("no/such")).body["error"]
    assert error["code"] == -32601
    assert "httpStatus" not in str(error)
