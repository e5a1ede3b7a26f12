"""The one handshake of an upstream that several clients share."""

from types import SimpleNamespace

import anyio
import pytest

from mcp_specproxy.config.root import ConversationSettings
from mcp_specproxy.config.servers import ServerSettings
from mcp_specproxy.gateway.sharing import SharedUpstream
from mcp_specproxy.gateway.targets import Backoff
from mcp_specproxy.wire.message import Message
from mcp_specproxy.wire.protocol import cancellation

pytestmark = pytest.mark.anyio


class Client(list):
    __hash__ = object.__hash__
    __eq__ = object.__eq__
    send = list.append

    async def drain(self):
        pass


async def answer_every_request(connection, _):
    while True:
        if (message := await connection.receive()).is_request:
            connection.send(Message.of(id=message.id, result={}))


async def test_a_client_that_cancels_its_handshake_does_not_leave_the_next_one_waiting():
    target = SimpleNamespace(
        backoff=Backoff(),
        settings=ServerSettings(command="unused", stateless=True),
        limits=ConversationSettings(),
        relay=answer_every_request,
    )
    impatient, patient = Client(), Client()
    async with anyio.create_task_group() as tasks:
        upstream = SharedUpstream("s", lambda: {"s": target}, tasks, is_pooled=True)
        for client in (impatient, patient):
            upstream.attach(client)

        upstream.greet(impatient, Message.of(id=1, method="initialize", params={}))
        upstream.submit(impatient, cancellation(1, None))
        upstream.greet(patient, Message.of(id=2, method="initialize", params={}))
        await anyio.wait_all_tasks_blocked()

        tasks.cancel_scope.cancel()
    assert [(reply.id, reply.result) for reply in patient if reply.is_reply] == [(2, {})]
