"""Context shared among the proxies that one client has started, over Unix sockets. Nothing goes to disk."""

import hashlib
import json
import os
import sys
import tempfile
from collections import deque
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import anyio
from anyio.abc import SocketStream
from anyio.streams.buffered import BufferedByteReceiveStream

from mcp_specproxy.calls import Call, result_text
from mcp_specproxy.clients.process import client_name
from mcp_specproxy.clock import now
from mcp_specproxy.context import CallEnded, CallStarted, ClientAction, Context, UserPrompt
from mcp_specproxy.core.directory import Directory
from mcp_specproxy.identity import Identity
from mcp_specproxy.state import make_private

# Predictors read only the start of a result anyway.
MAX_LINE_BYTES = 512 * 1024
MAX_BACKLOG = 64
# A client's first prompt comes while its other proxies are still starting.
PROMPT_KEPT_S = 10.0
# A peer that does not read, as when it is stopped in a debugger, must not hold up the others.
SEND_TIMEOUT_S = 1.0
_KINDS: dict[str, Any] = {kind.__name__: kind for kind in (CallStarted, CallEnded, UserPrompt, ClientAction)}
_BROKEN = (OSError, anyio.BrokenResourceError, anyio.ClosedResourceError)

Told: TypeAlias = tuple[Identity, Context]


class Peers:
    """Sends this process's context to the client's other proxies, and gives theirs to the directory."""

    def __init__(self, state: Path, server: str, directory: Directory) -> None:
        self.servers = {server}
        """The wrapped servers of this client, as far as they have been heard from."""
        self._state = state
        self._server = server
        self._directory = directory
        self._outbox: deque[Told] = deque(maxlen=MAX_BACKLOG)
        self._prompt: tuple[Identity, UserPrompt] | None = None
        self._news = anyio.Event()
        self._streams: dict[str, SocketStream] = {}
        self._siblings = 0

    @property
    def has_sibling(self) -> bool:
        """Whether the client runs another proxy of this very server, for other conversations."""
        return self._siblings > 0

    def publish(self, identity: Identity, context: Context) -> None:
        if isinstance(context, UserPrompt):
            self._prompt = identity, context
        # A newcomer makes itself known, so there is no need to look for one.
        if self._streams:
            self._outbox.append((identity, context))
            self._news.set()

    async def run(self) -> None:
        if sys.platform == "win32":
            return
        folder = await anyio.to_thread.run_sync(self._meeting_place)
        own = os.path.join(folder, str(os.getpid()))
        try:
            async with await anyio.create_unix_listener(own) as listener, anyio.create_task_group() as tasks:
                tasks.start_soon(listener.serve, self._receive)
                while True:
                    await self._send(folder, own)
                    await self._news.wait()
        finally:
            with suppress(OSError):
                os.unlink(own)
                os.rmdir(folder)

    def _meeting_place(self) -> str:
        """Under the temporary folder, because a socket's path may have only about a hundred bytes."""
        if sys.platform == "win32":
            raise NotImplementedError
        digest = hashlib.sha256(os.fsencode(f"{self._state} {client_name()} {os.getuid()}")).hexdigest()[:16]
        base = tempfile.gettempdir()
        folder = os.path.join(base if len(base) < 64 else "/tmp", f"specproxy-{digest}")
        make_private(folder)
        return folder

    async def _send(self, folder: str, own: str) -> None:
        self._news = anyio.Event()
        contexts = self._outbox
        self._outbox = deque(maxlen=MAX_BACKLOG)
        paths = [entry.path for entry in os.scandir(folder) if entry.path != own]
        lines = b"".join(map(_encode, contexts)) if paths else b""
        for gone in self._streams.keys() - paths:
            await self._streams.pop(gone).aclose()
        for path in paths:
            try:
                with anyio.fail_after(SEND_TIMEOUT_S):
                    if path not in self._streams:
                        self._streams[path] = await anyio.connect_unix(path)
                        await self._streams[path].send(self._greeting(contexts))
                    await self._streams[path].send(lines)
            except _BROKEN as error:
                if stream := self._streams.pop(path, None):
                    await stream.aclose()
                if isinstance(error, ConnectionRefusedError) and not _is_running(path):
                    Path(path).unlink(missing_ok=True)

    def _greeting(self, following: deque[Told]) -> bytes:
        """The server's name, and the prompt that the newcomer may have missed while it was starting."""
        told = self._prompt
        name = json.dumps(self._server).encode() + b"\n"
        is_missed = told and now() - told[1].at < PROMPT_KEPT_S and told not in following
        return name + _encode(told) if told and is_missed else name

    async def _receive(self, stream: SocketStream) -> None:
        lines = BufferedByteReceiveStream(stream)
        with suppress(*_BROKEN, anyio.IncompleteRead, anyio.DelimiterNotFound):
            async with stream:
                server = json.loads(await lines.receive_until(b"\n", MAX_LINE_BYTES))
                self.servers.add(server)
                # Greet a newcomer, so that it knows of this server too.
                self._news.set()
                is_sibling = server == self._server
                if is_sibling:
                    self._siblings += 1
                    if venue := self._directory.local_venues.get(server):
                        venue.withdraw_invitations()
                try:
                    while True:
                        self._heard(server, *_decode(await lines.receive_until(b"\n", MAX_LINE_BYTES)))
                finally:
                    if is_sibling:
                        self._siblings -= 1

    def _heard(self, server: str, identity: Identity, context: Context) -> None:
        # Without a name, nothing says which of the siblings it is meant for.
        if identity.naming != "connection" or not self.has_sibling:
            self._directory.heard(server, identity, context)


def _is_running(path: str) -> bool:
    import psutil

    return psutil.pid_exists(int(os.path.basename(path)))


def _encode(told: Told) -> bytes:
    identity, context = told
    whose = (
        []
        if identity.key == Identity().key
        else [[identity.naming, identity.name, identity.user, identity.meta]]
    )
    for version in (context, _shortened(context)):
        fields = {name: getattr(version, name) for name in version.__slots__ if name != "at"}
        if isinstance(version, CallStarted | CallEnded):
            fields["call"] = [version.call.server, version.call.tool, version.call.arguments]
            # Apart from the call ids of any other proxy of this server.
            fields["call_id"] = os.getpid() << 32 | version.call_id
        line = json.dumps([type(version).__name__, fields, *whose]).encode() + b"\n"
        if len(line) < MAX_LINE_BYTES:
            return line
    return b""


def _shortened(context: Context) -> Context:
    if isinstance(context, CallEnded) and context.result:
        return context.with_text(result_text(context.result)[: MAX_LINE_BYTES // 16])
    return replace(context, input=None, output=None) if isinstance(context, ClientAction) else context


def _decode(line: bytes) -> Told:
    kind, fields, *whose = json.loads(line)
    if "call" in fields:
        fields["call"] = Call(*fields["call"])
    context: Context = _KINDS[kind](at=now(), **fields)
    return Identity(*whose[0]) if whose else Identity(), context
