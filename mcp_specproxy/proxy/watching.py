"""Watching the Claude Code that started this proxy, so that its own actions are seen with no hooks."""

import os
from collections.abc import Collection
from pathlib import Path

import anyio

from mcp_specproxy.clients.catalog import CLAUDE_CODE, Target
from mcp_specproxy.clients.claude_code.activity import Activity
from mcp_specproxy.clients.claude_code.flags import find_client, read_client_flags
from mcp_specproxy.clients.claude_code.hook_switches import why_hooks_are_off
from mcp_specproxy.clients.claude_code.own_entry import proxies_by_entry
from mcp_specproxy.clients.claude_code.settings import SettingsFiles
from mcp_specproxy.clients.claude_code.tools import server_and_tool
from mcp_specproxy.clients.claude_code.transcript import LiveTranscript
from mcp_specproxy.clock import now
from mcp_specproxy.context import ClientAction, UserPrompt
from mcp_specproxy.core.conversations import Conversations
from mcp_specproxy.identity import Identity
from mcp_specproxy.wire.handshake import Handshake
from mcp_specproxy.wire.message import Message
from mcp_specproxy.wire.naming import with_protocol_of

# This only decides how soon guesses follow a prompt or an action: the client is also looked at before a hit.
LOOK_EVERY_S = 0.1
# The first prompt is written while the servers are still starting. Older rows are history.
RECENT_S = 10.0


class ClientWatch:
    """Passes the client's prompts and actions to its conversation, and says when it may have written."""

    def __init__(
        self, conversations: Conversations, handshake: Handshake, session_id: str, wrapped: Collection[str]
    ) -> None:
        """`wrapped` has the names of the client's proxies that share barriers with this one, and grows."""
        self._conversations = conversations
        self._connection = conversations.connection
        self._handshake = handshake
        self._wrapped = wrapped
        project = Path(os.environ.get("CLAUDE_PROJECT_DIR") or Path.cwd())
        target = Target(CLAUDE_CODE, "project", project, os.environ)
        flags = read_client_flags()
        self._proxies = proxies_by_entry(target, flags)
        self._settings = SettingsFiles(target.claude_paths, flags)
        client = find_client()
        pid = client.pid if client else None
        transcript = LiveTranscript(target.claude_paths, session_id, pid, now() - RECENT_S)
        self._activity = Activity(transcript, pid, self._is_wrapped)

    def called(self, request: Message) -> None:
        use_id = request.meta.get("claudecode/toolUseId")
        if isinstance(use_id, str):
            self._activity.called(now(), use_id, str(request.params.get("name")))

    def reported(self, context: UserPrompt | ClientAction) -> None:
        self._activity.reported(context)

    def stamp(self) -> int | None:
        if self._connection.is_stopped:
            return None
        activity = self._activity
        core = self._conversations.latest(with_protocol_of(Identity(), self._handshake.meta))
        if core.has_hooks and why_hooks_are_off("user", self._settings.read().loaded, os.environ):
            # They have been switched off in mid-session.
            core.has_hooks = False
            activity.reports_ended()
        for context in activity.look(now()):
            core.hear(context)
        core.set_sight(core.has_hooks or activity.is_visible(now()))
        return None if activity.is_writing else activity.changes

    async def run(self) -> None:
        last = None
        while True:
            stamp = self.stamp() if self._connection.policy.eligible else None
            if stamp != last:
                self._connection.look_again()
            last = stamp
            await anyio.sleep(LOOK_EVERY_S)

    def _is_wrapped(self, tool: str) -> bool:
        named = server_and_tool(tool)
        if named is None:
            return False
        proxy = self._proxies.get(named[0], named[0])
        return proxy is not None and proxy.casefold() in map(str.casefold, self._wrapped)
