"""The tool list of one MCP connection: asking for it, and keeping the policy in step with it."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import anyio

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.clients.claude_code.consent import servers_restriction
from mcp_specproxy.clients.permissions import LONGEST_RESULT, client_restrictions
from mcp_specproxy.clock import now
from mcp_specproxy.core.conversations import Conversations
from mcp_specproxy.errors import UserError, warn_once
from mcp_specproxy.identity import Identity
from mcp_specproxy.policy.decision import Facts
from mcp_specproxy.proxy.executor import ServerLink
from mcp_specproxy.wire.message import Message
from mcp_specproxy.wire.protocol import entries_in, has_next_page
from mcp_specproxy.wire.upstream import list_tools

# A client that has not subscribed is not told when the tools change, and so neither are we.
LIST_AGAIN_AFTER_S = 300.0
# A call that comes before any list waits this long for one. After that it is taken for a write.
FIRST_LIST_S = 0.25


class ToolList:
    """Keeps the conversations' policy in step with the server's tool list."""

    def __init__(self, conversations: Conversations, link: ServerLink) -> None:
        self._conversations = conversations
        self._link = link
        self._connection = conversations.connection
        self._services = self._connection.services
        self._server = self._connection.policy.server
        self._settings = self._connection.policy.sources.configured
        self._asked_at = -math.inf
        self._changes = 0
        self._rules: dict[str, Facts] = {}
        self._first_list: anyio.Event | None = anyio.Event()
        self._is_borrowed = False
        self._reply: tuple[Identity, Message, float] | None = None

    def saw_list(self, asker: Identity, request: Message, reply: Message) -> None:
        if reply.result is None or request.params.get("cursor") is not None:
            return
        if has_next_page(reply.result):
            self._list_again()
            return
        self._changes = self._changes + 1
        self._asked_at = now()
        self._adopt(entries_in([reply.result], "tools"))
        self._reply = (asker, reply, now()) if reply.raw else None

    def reply_for(self, asker: Identity, request: Message) -> Message | None:
        """The list as the server gave it a moment ago, for a client that asks again in each of its sessions.

        That spares each call a round trip, and on a serial server a wait behind a guess. Like a speculation,
        the list holds for the TTL, and until a write or the server's notice of a change.
        """
        is_returning = request.origin and (request.origin.conversation or self._settings.stateless)
        if not self._reply or not is_returning or request.id is None or request.params.keys() - {"_meta"}:
            return None
        earlier, reply, at = self._reply
        if not earlier.asks_like(asker) or self._link.handshake.stateless_era:
            return None
        return reply.with_id(request.id) if now() - at < self._settings.ttl else None

    def forget_reply(self) -> None:
        self._reply = None

    def changed(self) -> None:
        """Until the new list is known, no tool is."""
        self._services.directory.tools.pop(self._server, None)
        self._reply = None
        self._use([])
        self._list_again()

    def facts_changed(self) -> None:
        self._reply = None
        self._connection.discard_speculations()
        self._use(self._connection.policy.tools)

    async def before_call(self) -> None:
        """See that the list is current, and that there is one: without it a read would count as a write."""
        if now() - self._asked_at > LIST_AGAIN_AFTER_S:
            self._list_again()
        if first := self._first_list:
            settings, tools = self._services.directory.tools.get(self._server, (None, ()))
            if settings == self._settings:
                self._use(tools)
                self._is_borrowed = True
            else:
                with anyio.move_on_after(FIRST_LIST_S):
                    await first.wait()
            self._first_list = None

    def _list_again(self) -> None:
        self._changes = self._changes + 1
        self._asked_at = now()
        self._connection.start_task("listing tools", self._list, self._changes)

    async def _list(self, changes: int) -> None:
        try:
            tools = await list_tools(self._link.upstream, self._link.handshake)
        except UserError as problem:
            warn_once("listing tools", problem)
            if self._is_borrowed:
                self._use([])
            self._stop_waiting()
        else:
            if changes == self._changes:
                self._adopt(tools)

    def _adopt(self, tools: Sequence[JsonObject]) -> None:
        self._services.directory.tools[self._server] = self._settings, tools
        self._is_borrowed = False
        self._stop_waiting()
        self._use(tools)

    def _stop_waiting(self) -> None:
        if self._first_list:
            self._first_list.set()
            self._first_list = None

    def _use(self, tools: Sequence[JsonObject]) -> None:
        handshake = self._link.handshake
        client = handshake.client_name
        # A gateway's clients are on other machines, whose rules cannot be read.
        if self._services.peers and client not in self._rules:
            rules = partial(client_restrictions, client, self._server, os.environ, os.getcwd())
            self._rules = {
                client: Facts(
                    restrictions=rules(), hooks=rules(hooks=True) if self._settings.attaches else None
                )
            }
        facts = replace(
            self._rules.get(client, Facts(is_remote=True, restrictions=servers_restriction)),
            identity=handshake.identity,
            program=self._link.program,
            roots=handshake.root_uris,
            per_call_meta=handshake.per_call_meta,
            longest_result=LONGEST_RESULT.get(client),
        )
        self._conversations.set_tools(tools, facts)
