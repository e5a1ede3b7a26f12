"""A guess's copy of the home and temporary folders of a server's real instance.

A call may leave something there that the next one reads. So they are treated as the workspace is: synced
before a guess, checked before it is served, and promoted with it.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from specproxy_sandbox.errors import Stale, Unavailable
from specproxy_sandbox.fork import DISK_RESERVE
from specproxy_sandbox.journal import Journal
from specproxy_sandbox.mirror import mirror
from specproxy_sandbox.promotion import promoting
from specproxy_sandbox.snapshot import Difference, Snapshot, changed_paths, differences, outlast_tick


class PrivateCopy:
    """One fork's copy of the folder `original`, below which the real instance's private folders lie."""

    def __init__(self, original: str, folder: Path) -> None:
        """The copy and its journal are kept in `folder`."""
        self._original = original
        self._journal = Journal(folder, original)
        self._source = Snapshot()
        self._copy = Snapshot(str(folder / "tree"))
        self._changes: list[Difference] = []
        self.path = self._copy.prefix + original

    def sync(self) -> None:
        """Make the copy equal to the original. Raises Unavailable if the disk has no room for that."""
        os.makedirs(self.path, exist_ok=True)
        source = Snapshot().scan(self._original)
        copy = self._scan_copy()
        if source.size - copy.size > max(0, shutil.disk_usage(self.path).free - DISK_RESERVE):
            raise Unavailable(f"the disk of {self.path} has no room for {source.size:,} bytes")
        paths = changed_paths(self._source.listings, source.listings)
        paths |= changed_paths(self._copy.listings, copy.listings)
        outlast_tick(map(source.stamp, paths))
        # A file that changes meanwhile makes the guess stale, and the next sync copies it again.
        mirror(sorted(paths), source, copy, None)
        self._source = source
        self._copy = self._scan_copy() if paths else copy

    def has(self, path: str) -> bool:
        """Whether the real instance had something at this path of its container, at the last sync."""
        return self._source.stamp(self._original + path) is not None

    def why_stale(self) -> str | None:
        changed = changed_paths(self._source.listings, Snapshot().scan(self._original).listings)
        if not changed:
            return None
        return f"{min(changed).removeprefix(self._original)} changed in the real server's container"

    def collect(self) -> None:
        """Find what the guess has changed."""
        self._changes = [
            Difference(path, self._source.stamp(path), new)
            for path, _, new in differences(self._copy.listings, self._scan_copy().listings)
        ]

    @contextmanager
    def promoting(self) -> Iterator[None]:
        """Apply the guess's changes to the original, and take them back if the block fails.

        Raises:
            RunRefused: nothing was applied.
        """
        if why := self.why_stale():
            raise Stale(why)
        with promoting(self._changes, self._copy.prefix, self._journal) as commit:
            yield
            # What the block did cannot be taken back any more.
            with suppress(OSError):
                commit()

    def _scan_copy(self) -> Snapshot:
        return Snapshot(self._copy.prefix).scan(self._original)
