"""One `subscriptions/listen` of the client, made of one for each member."""

from collections.abc import Sequence

import anyio

from mcp_specproxy.gateway.merged.members import MergedMember, from_each, union
from mcp_specproxy.gateway.targets import Sink
from mcp_specproxy.wire.message import Message, RequestId, as_id
from mcp_specproxy.wire.protocol import ACKNOWLEDGED, SUBSCRIPTION_KEY
from mcp_specproxy.wire.transport import Mailbox


class Subscriptions:
    """Stands before the client, to hold a subscription's notifications until it is acknowledged."""

    def __init__(self, client: Sink) -> None:
        self._client = client
        self._answers: dict[RequestId | None, dict[MergedMember, Mailbox]] = {}
        """By subscription, what each member says of it: an acknowledgement if it accepts, then a reply."""
        self._held: dict[RequestId | None, list[Message]] = {}

    def send(self, message: Message) -> None:
        held = self._held.get(as_id(message.meta.get(SUBSCRIPTION_KEY)))
        if held is not None:
            held.append(message)
        else:
            self._client.send(message)

    async def drain(self) -> None:
        await self._client.drain()

    def acknowledged(self, member: MergedMember, message: Message) -> None:
        """Note that a member has accepted its part of a subscription."""
        if box := self._answers.get(as_id(message.meta.get(SUBSCRIPTION_KEY)), {}).get(member):
            box.send(message)

    async def listen(self, request: Message, members: Sequence[MergedMember]) -> Message:
        """Subscribe at each member, and return the reply that ends the subscription.

        It ends as soon as any accepted part does, so that the client opens a whole one again.
        """
        boxes = {member: Mailbox() for member in members}
        held: list[Message] = []
        self._answers[request.id] = boxes
        self._held[request.id] = held
        ended = Mailbox()

        async def subscribe(member: MergedMember) -> None:
            boxes[member].send(await member.ask(request))

        async def await_end(member: MergedMember) -> None:
            while True:
                answer = await boxes[member].receive()
                if answer.is_reply:
                    ended.send(answer)

        try:
            async with anyio.create_task_group() as tasks:
                for member in members:
                    tasks.start_soon(subscribe, member)
                answers = await from_each(members, lambda member: boxes[member].receive())
                accepted = {member: answer.params for member, answer in answers.items() if answer.method}
                filters = union(params.get("notifications") for params in accepted.values())
                params = {"_meta": {SUBSCRIPTION_KEY: request.id}, "notifications": filters}
                for message in Message.of(method=ACKNOWLEDGED, params=params), *held:
                    self._client.send(message)
                del self._held[request.id]
                for member in accepted:
                    tasks.start_soon(await_end, member)
                reply = await ended.receive()
                tasks.cancel_scope.cancel()
            return reply
        finally:
            self._answers.pop(request.id, None)
            self._held.pop(request.id, None)
