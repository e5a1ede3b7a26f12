"""Reading the rows of a Claude Code transcript, also while the client is still writing it."""

import glob
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from mcp_specproxy.calls import JsonObject, as_object
from mcp_specproxy.clients.claude_paths import ClaudePaths

# A resumed session's file can have hundreds of megabytes, and only its end is news.
TAIL_BYTES = 2**20

_WRITTEN_BY_CLIENT = re.compile(r"<(local-command-|task-notification|system-reminder)|\[Request interrupted")


def time_of(row: JsonObject) -> float:
    return datetime.fromisoformat(row["timestamp"]).timestamp()


def blocks_of(content: Any) -> list[JsonObject]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return [dict(block) for block in content]


def text_of(blocks: list[JsonObject]) -> str:
    """The text of a message, without the notices that the client has put in."""
    texts = [block["text"] for block in blocks if block.get("type") == "text"]
    return "\n".join(text for text in texts if not _WRITTEN_BY_CLIENT.match(text))


class LiveTranscript:
    """The files of a running client's current session: its own transcript, and its subagents'."""

    def __init__(self, paths: ClaudePaths, session: str, pid: int | None, since: float) -> None:
        """`session` is the id that the client gave its servers. Rows from before `since` are left out."""
        self._paths = paths
        self._session = session
        self._status_file = paths.folder / "sessions" / f"{pid}.json"
        self._since = since
        self._main = self._usual_path()
        self._offsets: dict[str, int] = {}

    def new_rows(self) -> Iterator[JsonObject]:
        """The whole rows that have been added since the last time."""
        self._follow_session()
        yield from self._read(str(self._main))
        for folder, _, names in os.walk(self._main.with_suffix("") / "subagents"):
            for name in names:
                if name.endswith(".jsonl"):
                    yield from self._read(os.path.join(folder, name))

    def search(self) -> None:
        """Look in every project's folder, since the client shortens long names and moves sessions."""
        found = self._paths.transcripts.glob(f"*/{glob.escape(self._session)}.jsonl")
        with suppress(OSError):
            self._main = max(found, key=os.path.getmtime, default=self._main)

    def _usual_path(self) -> Path:
        folder = re.sub(r"[^a-zA-Z0-9]", "-", str(self._paths.project))
        return self._paths.transcripts / folder / f"{self._session}.jsonl"

    def _follow_session(self) -> None:
        """`/clear` and `/resume` change the session, but do not restart its servers."""
        with suppress(OSError, ValueError):
            session = as_object(json.loads(self._status_file.read_bytes())).get("sessionId")
            if isinstance(session, str) and session != self._session:
                self._session = session
                self._main = self._main.with_name(f"{session}.jsonl")

    def _read(self, path: str) -> Iterator[JsonObject]:
        try:
            status = os.stat(path)
            if path not in self._offsets:
                is_old = status.st_mtime < self._since
                self._offsets[path] = status.st_size if is_old else max(0, status.st_size - TAIL_BYTES)
            if status.st_size <= self._offsets[path]:
                # The client shortens the file when it takes a message back.
                self._offsets[path] = status.st_size
                return
            with open(path, "rb") as file:
                file.seek(self._offsets[path])
                lines = file.read().split(b"\n")[:-1]
        except OSError:
            return
        self._offsets[path] += sum(len(line) + 1 for line in lines)
        for line in lines:
            if row := self._recent_row(line):
                yield row

    def _recent_row(self, line: bytes) -> JsonObject | None:
        with suppress(ValueError, TypeError, KeyError, RecursionError):
            row = as_object(json.loads(line))
            return row if time_of(row) >= self._since else None
        return None
