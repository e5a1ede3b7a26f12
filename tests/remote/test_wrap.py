"""`specproxy wrap --url`, between the official client and real servers."""

import pytest
from mcp import Client, StdioServerParameters

from tests.remote.hosting import everything, hosted
from tests.remote.test_real_servers import python_server
from tests.support.programs import SPECPROXY

pytestmark = pytest.mark.anyio


async def session(server, tool, arguments):
    async with Client(server) as client:
        return (
            client.protocol_version,
            (await client.list_tools()).tools,
            await client.call_tool(tool, arguments),
        )


def wrapped(url, folder):
    flags = ["wrap", "--state-dir", str(folder), "--url", url]
    return StdioServerParameters(command=SPECPROXY[0], args=[*SPECPROXY[1:], *flags])


async def test_a_stateless_server_gives_the_same_answers(tmp_path):
    with hosted(python_server()) as origin:
        url, call = f"{origin}/mcp", ("locate", {"region": "é"})
        direct = await session(url, *call)
        assert await session(wrapped(url, tmp_path), *call) == direct
    assert direct[0] == "2026-07-28"


@pytest.mark.integration
async def test_a_server_of_the_oldest_transport_gives_the_same_answers_as_over_the_newer_one(tmp_path):
    with everything("sse") as old, everything("streamableHttp") as new:
        call = "get-sum", {"a": 1, "b": 2}
        assert await session(wrapped(old, tmp_path), *call) == await session(new, *call)
