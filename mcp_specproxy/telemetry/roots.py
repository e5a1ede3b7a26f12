"""How the proxies of one client agree on a trace, and on who writes its root span.

Each server has a proxy of its own, and they start and stop in any order. So a conversation's open traces are
kept in a small file. A proxy joins one, and adds its totals as it leaves. The last to leave writes the root.
"""

import json
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path

import psutil
from filelock import FileLock

from mcp_specproxy.state import private_dir, private_opener
from mcp_specproxy.telemetry.spans import Place, Span, add_totals, root_span

FOLDER = "open-traces"
# The lock is held for a fraction of a millisecond. A proxy that cannot get it makes a trace of its own.
LOCK_TIMEOUT_S = 0.02
LOCK_POLL_S = 0.0005
# Killed proxies leave their files behind.
ABANDONED_AFTER_S = 24 * 3600


@dataclass(slots=True)
class Root:
    """The root span of a trace that is still open."""

    trace: int
    span: int
    sampled: bool
    started: float
    ended: float
    prompt: str = ""
    """A digest of the prompt that began it, if one did."""
    totals: dict[str, float] = field(default_factory=dict)
    """Empty until a span is under it."""
    members: dict[str, int | None] = field(default_factory=dict)
    """Whoever has joined it, with their process; or with None, once they have left."""

    @property
    def place(self) -> Place:
        return Place(self.trace, self.span, None, self.sampled)

    @property
    def is_over(self) -> bool:
        return not any(pid and psutil.pid_exists(pid) for pid in self.members.values())

    def as_span(self) -> Span:
        return root_span(self.place, self.started, self.ended, self.totals, has_prompt=bool(self.prompt))


class SharedRoots:
    """One member's access to the open traces of its conversation."""

    def __init__(self, state: Path, conversation: str, member: str) -> None:
        self.conversation = conversation
        self._state = state
        self._member = member

    def join(self, new: Root, *, alone: bool = False) -> Root:
        """Join the conversation's latest trace; or open `new`, if this member or its prompt is past that.

        Returns the member's own copy, for its own totals. With `alone` it opens `new` in any case.
        """
        with self._opened() as roots:
            if alone or not roots or self._is_past(roots[-1], new):
                roots.append(new)
            root = roots[-1]
            root.members[self._member] = os.getpid()
        return Root(root.trace, root.span, root.sampled, root.started, root.started, root.prompt)

    def leave(self, own: Root) -> list[Span]:
        """Add the member's totals to its trace. Returns the root spans that nobody else will write."""
        with self._opened() as roots:
            root = next((root for root in roots if root.span == own.span), None)
            if root is None:
                roots.append(own)
            else:
                root.members[self._member] = None
                root.started = min(root.started, own.started)
                root.ended = max(root.ended, own.ended)
                add_totals(root.totals, own.totals)
            over = [root for root in roots if root.is_over]
            roots[:] = [root for root in roots if root not in over]
        return [root.as_span() for root in over if root.totals]

    def _is_past(self, latest: Root, new: Root) -> bool:
        if latest.is_over:
            return True
        if not new.prompt or new.started < latest.started:
            return False
        # A user may say the same twice.
        return new.prompt != latest.prompt or self._member in latest.members

    @contextmanager
    def _opened(self) -> Iterator[list[Root]]:
        """The open traces, oldest first, to be changed in the block. Empty if they cannot be read."""
        roots: list[Root] = []
        with ExitStack() as locked:
            file = None
            with suppress(OSError):
                folder = _folder(self._state)
                lock = FileLock(folder / "lock", mode=0o600)
                locked.enter_context(lock.acquire(LOCK_TIMEOUT_S, LOCK_POLL_S))
                file = folder / f"{self.conversation}.json"
            if file:
                with suppress(OSError, ValueError, TypeError):
                    roots += [Root(**fields) for fields in json.loads(file.read_bytes())]
            yield roots
            if file:
                with suppress(OSError):
                    _save(file, roots)


def forget_open_traces(state: Path) -> None:
    """Delete what killed proxies have left. One that still runs then writes a root of its own."""
    for file in (state / FOLDER).glob("*.json"):
        file.unlink(missing_ok=True)


@cache
def _folder(state: Path) -> Path:
    folder = private_dir(state, FOLDER)
    for file in folder.glob("*.json"):
        with suppress(OSError):
            if file.stat().st_mtime < time.time() - ABANDONED_AFTER_S:
                file.unlink()
    return folder


def _save(file: Path, roots: list[Root]) -> None:
    if not roots:
        file.unlink(missing_ok=True)
        return
    with open(file, "w", encoding="utf-8", opener=private_opener) as stream:
        json.dump([asdict(root) for root in roots], stream)
