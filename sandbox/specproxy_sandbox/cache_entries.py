"""Carries a served run's new cache entries over to the real caches, so that no later run repeats its work.

Only files that stand by themselves are carried: see `caches.stands_alone`. What else a run writes in a
cache is thrown away, since half of another tool's bookkeeping could damage that cache.
"""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from specproxy_sandbox.caches import indexes_go_test_result, is_go_index, is_named_by_hash
from specproxy_sandbox.fork import Fork
from specproxy_sandbox.promotion import copy_out


class CacheEntries:
    """The entries that one run has written."""

    def __init__(self, fork: Fork) -> None:
        self._fork = fork
        self._copies: dict[str, Path] = {}
        self._test_results: list[str] = []
        self.are_lost = False
        """Whether the run has built something that the real cache will lack."""

    def collect(self, written: Mapping[str, str]) -> None:
        """Copy the entries out of the sandbox while it stands. `written` says where each real path's is."""
        folder = self._fork.scratch / "cache entries"
        for number, (real, source) in enumerate(written.items()):
            if is_go_index(real) and indexes_go_test_result(source):
                self._test_results.append(real)
            if os.path.lexists(real) or not os.path.isfile(source):
                continue
            if self._fork.relocation and is_named_by_hash(real):
                # Its name is a hash of the fork's path, so no real run would look for it.
                self.are_lost = True
                continue
            folder.mkdir(exist_ok=True)
            copy_out(source, str(folder / str(number)), real, self._fork.relocation)
            self._copies[real] = folder / str(number)

    def why_stale(self) -> str | None:
        """Once Go has cached one of the run's tests, a real run would skip that test, and say so."""
        if any(map(os.path.lexists, self._test_results)):
            return "another run has since cached some of its tests"
        return None

    def promote(self) -> None:
        """Add each entry whole or not at all. One that fails is only made again by a later run."""
        # An index entry comes after the data that it names.
        for real in sorted(self._copies, key=is_go_index):
            draft = Path(f"{real}.{os.getpid()}")
            with suppress(OSError):
                try:
                    draft.parent.mkdir(parents=True, exist_ok=True)
                    shutil.move(self._copies[real], draft)
                    os.link(draft, real)
                finally:
                    draft.unlink(missing_ok=True)
