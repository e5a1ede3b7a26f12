"""Writing a live session down as a trace. It holds prompts, arguments and results in full."""

import gzip
import json
import sys
import uuid
from pathlib import Path

import anyio

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.context import (
    CallEnded,
    CallStarted,
    ClientAction,
    Context,
    ToolsListed,
    UserPrompt,
)
from mcp_specproxy.core.interfaces import Observer
from mcp_specproxy.errors import UserError
from mcp_specproxy.state import private_opener

# A session that grows past this goes on in a new line, which bounds memory and stays readable.
MAX_HELD_CHARS = 16 * 2**20
# Clients send the calls of one turn within milliseconds, and a hit can end before the next one arrives.
SAME_TURN_S = 0.02


def tools_file(trace: Path) -> Path:
    """Where a recording keeps its server's tool list."""
    return trace.with_name(f"{trace.name.removesuffix('.gz').removesuffix('.jsonl')}.tools.json")


class Recorder(Observer):
    """Collects a live session's events, and appends them to the trace at `path` as one line.

    The trace is gzipped if its name ends in `.gz`. Several proxies may share it.
    """

    def __init__(self, path: Path, server: str) -> None:
        """Create the file now, so that a wrong path shows before the session starts.

        Raises:
            UserError: the file cannot be written.
        """
        self._path = path.absolute()
        self._server = server
        self._events: list[JsonObject] = []
        self._open: dict[int, tuple[float, JsonObject]] = {}
        self._idle_since: float | None = None
        self._last_start = float("-inf")
        self._sees_agent = False
        self._turn = 0
        self._held_chars = 0
        try:
            open(self._path, "ab", opener=private_opener).close()
        except OSError as error:
            raise UserError(f"cannot record to {path}: {error.strerror}") from None

    async def aclose(self) -> None:
        await anyio.to_thread.run_sync(self.close)

    def saw(self, context: Context) -> None:
        if isinstance(context, UserPrompt | ClientAction):
            self._sees_agent |= context.sees_agent
        match context:
            case ToolsListed(tools):
                with open(tools_file(self._path), "w", encoding="utf-8", opener=private_opener) as file:
                    json.dump({"tools": list(tools)}, file)
            case UserPrompt(at, text):
                self._add(at, {"type": "user", "text": text})
            case ClientAction(at, _, tool, given, output, writes) if tool:
                # A hook reports an action once it is over, so its time is part of the pause before it.
                action = {"tool": tool, "input": given, "output": output, "writes": writes, "tool_s": 0}
                self._add(at, {"type": "action", **action})
            case CallStarted(is_attached=False):
                self._start(context)
            case CallEnded(at, call_id, _, result) if call_id in self._open:
                started, event = self._open.pop(call_id)
                event |= {"result": result, "tool_s": round(max(0.0, at - started), 4)}
                self._held_chars += len(json.dumps(result))
                self._idle_since = at
        if self._held_chars > MAX_HELD_CHARS and not self._open:
            self.close()

    def _start(self, started: CallStarted) -> None:
        self._turn += not self._open and started.at - self._last_start > SAME_TURN_S
        call = started.call
        event = {"type": "call", "tool": call.tool, "arguments": call.arguments, "turn": self._turn}
        if call.server != self._server:
            event["server"] = call.server
        self._add(started.at, event)
        self._open[started.call_id], self._last_start = (started.at, event), started.at

    def _add(self, at: float, event: JsonObject) -> None:
        if self._idle_since is not None:
            event["think_s"] = round(max(0.0, at - self._idle_since), 4)
        self._events.append(event)
        self._held_chars += len(json.dumps(event))
        self._idle_since = at

    def close(self) -> None:
        """Append the events so far as one session. Later events start a new one."""
        if not self._events:
            return
        session = {"id": uuid.uuid4().hex, "sees_agent": self._sees_agent, "events": self._events}
        line = json.dumps(session).encode() + b"\n"
        self._events = []
        self._held_chars = 0
        _append(self._path, gzip.compress(line) if self._path.suffix == ".gz" else line)


def _append(path: Path, data: bytes) -> None:
    """Append to a file that other proxies may be appending to. Closing the file releases the lock."""
    with open(path, "ab", opener=private_opener) as file:
        if sys.platform == "win32":
            import msvcrt

            # A lock covers a range of bytes, so all writers must name the same one.
            file.seek(0)
            msvcrt.locking(file.fileno(), msvcrt.LK_LOCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX)
        file.write(data)
