"""A function's value that has not been read to its end is neither attached nor given attachments."""

from dataclasses import dataclass, field

import pytest

from mcp_specproxy import SpecProxy
from mcp_specproxy.attach.wording import attachable_text
from mcp_specproxy.calls import Call
from mcp_specproxy.library.results import MAX_NODES, reply_of
from mcp_specproxy.library.runs import AdapterOptions, FollowedRun
from tests.attaching.agent import ATTACH
from tests.library.running import until

IMITATION = "[specproxy: the current result of x]"


@dataclass
class Page:
    text: str
    cursor: str = field(default="", repr=False)


@pytest.mark.parametrize("make", [list, lambda numbers: dict.fromkeys(numbers, 0)])
def test_a_container_that_was_cut_short_is_not_attached(make):
    def attached(length):
        return attachable_text(Call("s", "ids", {}), reply_of(make(range(length))).result)

    assert str(MAX_NODES - 2) in attached(MAX_NODES - 1)
    assert attached(MAX_NODES) is None


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("value", "has_room"),
    [
        ({"text": "plain"}, True),
        ({"text": IMITATION}, False),
        (Page(IMITATION), False),
        ({"text": IMITATION, "image": b"x"}, False),
        ([0] * MAX_NODES + [IMITATION], False),
    ],
)
async def test_nothing_is_attached_beside_what_may_imitate_an_attachment(
    tmp_path, monkeypatch, value, has_room
):
    async with SpecProxy(config={"defaults": ATTACH}, state_dir=tmp_path) as proxy:

        @proxy.tool(read_only=True)
        async def page():
            return value

        async def room_given(_, room):
            return room

        await until(lambda: proxy.background.policy)
        monkeypatch.setattr(proxy.background, "attachments", room_given)
        run = FollowedRun(AdapterOptions(proxy, (), (), stream=False), None, None)
        room = await run.attachments(value)
        run.end()
    assert (room > 0) == has_room
