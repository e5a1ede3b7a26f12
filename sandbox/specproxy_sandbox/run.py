"""One command on one fork: what it depends on, what it did, and whether that can stand in for a real run."""

import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial

import psutil

from specproxy_sandbox import comparison
from specproxy_sandbox.backends.interface import Backend, Command
from specproxy_sandbox.cache_entries import CacheEntries
from specproxy_sandbox.changes import check_writes, collect_changes, promote_changes
from specproxy_sandbox.errors import RunRefused, Stale, Unusable
from specproxy_sandbox.fork import Fork
from specproxy_sandbox.journal import Answer
from specproxy_sandbox.notes import Notes
from specproxy_sandbox.outside_inputs import OutsideInputs, sign_of_a_service
from specproxy_sandbox.paths import links_in_proc, within
from specproxy_sandbox.process import Process
from specproxy_sandbox.reads import ObservedReads
from specproxy_sandbox.snapshot import Difference
from specproxy_sandbox.temporary import Leftovers
from specproxy_sandbox.view import tick_left

# Workers and the like end a moment after the command that started them.
STRAGGLER_GRACE = 0.5
_STRAGGLER_POLL = 0.005
# What an unobserved run prints when it meets the sandbox's walls.
_BLOCKED = re.compile(
    r"(?i)read-only file system|\bEROFS\b|network is unreachable|\b(bwrap|sandbox-exec): "
    r"|Killed: 9|connection refused|\bECONNREFUSED\b"
)
# A socket's path may have about 100 bytes, and a fork's is longer than the workspace's.
_TOO_LONG = re.compile(r"(?i)(AF_UNIX|socket) path.{0,20}too long|shorter than SUN_LEN")


class Run:
    """One sandboxed run, from syncing its fork to promoting its changes. A `Process` executes it.

    An observed run depends on what its record shows. Any other is taken to depend on the whole workspace and
    on its `OutsideInputs`.
    """

    def __init__(
        self,
        backend: Backend,
        fork: Fork,
        command: Command,
        texts: Iterable[str],
        visible: Sequence[str] = ("/",),
    ) -> None:
        """Sync `fork`, and work out how to launch `command`.

        `texts` are the arguments of the guess. `visible` is what the command can see of this machine.

        Raises:
            RunRefused: the fork failed; or nothing would show what the guess does with a folder, an output or
                a service that it names.
        """
        self.observed = backend.observes
        texts = list(texts)
        before = time.thread_time()
        fork.sync(observed=self.observed)
        self.sync_s = time.thread_time() - before
        """The processor time that the sync took."""
        self.fork = fork
        self.changes: list[Difference] = []
        self.encoded: list[str] = []
        """The changed files that may hold the fork's path in a form that cannot be mapped or found."""
        self.overhead = 0.0
        """The seconds that observing added to this run, once it has ended."""
        self._cache_entries = CacheEntries(fork)
        self._confined = backend.name != "worktree"
        self._outside_inputs = OutsideInputs(
            command, texts, fork.survey.trees, watch=not self.observed, visible=visible
        )
        reads = [*self._outside_inputs.reads, *fork.survey.inputs, *sorted(fork.wanted)]
        self.launch = backend.launch(fork, command, reads)
        if not self.observed:
            self._refuse_named_paths()
            self._refuse_a_service(command, texts)
        self._leftovers = Leftovers(self.launch.temporary, self.launch.mounted)
        self._notes = Notes(fork, command)
        self._reads = ObservedReads(fork, self._notes, (tuple(command.argv), command.cwd, tuple(texts)))
        self._members: dict[int, str] = {}
        self._failed_attempts = 0
        self._overhead_before = 0.0
        self._checked_at = 0
        """The workspace's change time when an unobserved run was last checked against it."""

    def _refuse_named_paths(self) -> None:
        for path in self._outside_inputs.named:
            if not os.path.isfile(path) and not within(os.path.realpath(path), *self.fork.survey.inputs):
                raise RunRefused(
                    f"the call names {path}, outside the workspace; if it is only read, see `inputs`"
                )

    def _refuse_a_service(self, command: Command, texts: list[str]) -> None:
        if sign := sign_of_a_service(command, texts):
            raise RunRefused(f"runs are not observed here, and this one may use a service: {sign}")

    @property
    def setup(self) -> object:
        """How its process is started. Runs with equal setups can use the same instance of a server."""
        return self.launch

    @property
    def unseen_state(self) -> str | None:
        """What the result may depend on that no check can see, so that any write may have changed it."""
        record = self._reads.record
        if not record:
            return "what an unobserved run reads"
        record.update()
        return record.service

    @property
    def usual_overhead(self) -> float:
        """The seconds that observing added to the last run of this command."""
        earlier = self._reads.earlier_run
        return earlier.overhead if earlier else 0.0

    @property
    def loses_cache(self) -> bool:
        """Whether a later real run may have to build again what this one has put in a private cache."""
        return self._cache_entries.are_lost or not self.observed

    # While it runs

    def follow(self, process: Process) -> None:
        """Say which process executes this run."""
        self._reads.record = process.record

    def note_state(self, process: Process) -> None:
        """Record an idle server's state, so that only later changes count against the guess.

        Raises:
            RunRefused: the server has a file open that the sync has replaced.
        """
        self.follow(process)
        self.fork.link_neighbours()
        self._members = process.members()
        self._failed_attempts = process.network.failed_attempts() if process.network else 0
        self._leftovers.note_state()
        if process.record:
            process.record.mark()
        self._overhead_before = process.overhead()
        if replaced := next(self._replaced_under(self._members), None):
            raise Stale(f"{replaced} has changed since the server opened it")

    def _replaced_under(self, members: Iterable[int]) -> Iterator[str]:
        for name, link in links_in_proc(members):
            target = link.removeprefix(self.fork.prefix)
            path = target.removesuffix(" (deleted)")
            if name != "cwd" and path != target and self.fork.survey.files.stamp(path):
                yield path

    def check_progress(self, process: Process, *, thorough: bool = False) -> None:
        """Raises RunRefused as soon as a run in flight cannot be served.

        It looks only at what the run has read since the last time, unless `thorough`.
        """
        self._check_walls(process)
        why = self.why_stale() if thorough else None
        if why:
            raise Stale(why)
        if changed := self._reads.first_new_change():
            raise Stale(f"{changed} changed after the fork")

    def check_files(self) -> None:
        """Raises RunRefused if the run has written too much, or into a file that cannot be replaced."""
        self.fork.check_disk()
        check_writes(self.fork)

    def check_state(self, process: Process) -> None:
        """Check, once the process has answered, that all the run's effects are in files.

        Raises:
            RunRefused: the run left state that is not in files, or needed what the sandbox withheld.
        """
        self.follow(process)
        self._check_walls(process)
        self.overhead = process.overhead() - self._overhead_before
        await_stragglers(lambda: self._why_straggling(process), _STRAGGLER_POLL)
        if process.record:
            process.record.update()
            self._cache_entries.collect(process.record.cache_entries)

    def _why_straggling(self, process: Process) -> str | None:
        if left := dict(process.members().items() - self._members.items()):
            return f"the run left a process running, or in another directory: {_name_of(max(left))}"
        return None

    def _check_walls(self, process: Process) -> None:
        if process.record:
            process.record.raise_if_ended()
        if process.network and process.network.failed_attempts() > self._failed_attempts:
            raise RunRefused("the run tried to use the network; set `network: true` if guesses may")

    def collect(self, output: str) -> None:
        """Find the changes of a run that has ended, and whose answer was `output`.

        Raises:
            RunRefused: the run did something that cannot be promoted, or that the sandbox blocked.
        """
        self.fork.unlink_neighbours()
        self._check_output(output)
        self._leftovers.collect()
        self.changes = collect_changes(self.fork)
        without_notes = [change for change in self.changes if change.path not in self._notes]
        self.encoded = comparison.encoded_files(self.fork, without_notes)
        if self.observed:
            self._reads.finish(self.overhead)

    def _check_output(self, output: str) -> None:
        """Raises RunRefused if the output may have been shaped by the sandbox."""
        if record := self._reads.record:
            record.raise_if_ended(finished=True)
            if not record.has_begun:
                raise RunRefused(f"the sandbox did not start: {output[-500:].strip()}")
        elif self._confined:
            blocked = _first_line_with(_BLOCKED, output)
            if blocked:
                raise RunRefused(
                    f"the run met the sandbox's walls ({blocked!r}); see `writable` and `network`"
                )
        too_long = _TOO_LONG.search(output) if self.fork.relocation else None
        if too_long:
            raise RunRefused(f"{self.fork.prefix} is too long a path for the run's socket ({too_long[0]!r})")
        if folder := self._leftovers.lost_folder_in(output):
            raise Unusable(f"its report names {folder}, a temporary folder that only the sandbox has")
        if self.fork.relocation:
            self.fork.relocation.require_mapped(output, "the run's output")

    # Checking and promoting

    def why_stale(self) -> str | None:
        """The first change to what the run may depend on, in words. None if the run is still fresh."""
        if self.observed:
            return self._reads.why_stale(self.changes) or self._cache_entries.why_stale()
        return self._why_stale_unobserved(just_checked=False)

    def _why_stale_unobserved(self, *, just_checked: bool) -> str | None:
        changed = self._outside_inputs.changes()
        workspace_time = os.stat(self.fork.workspace.path).st_ctime_ns
        if not changed and not (just_checked and workspace_time == self._checked_at):
            # A promotion within the same tick would not move that time, so `promote` must check again.
            self._checked_at = 0 if tick_left(workspace_time) else workspace_time
            changed = self.fork.outside_changes()
        return f"{changed[0]} changed after the fork" if changed else None

    def differing_paths(self) -> list[str]:
        """The paths that only one of two runs changed: this one, and a real run of the command since."""
        return comparison.differing_paths(self.fork, self.changes, self._reads.record)

    def differing_contents(self) -> list[str]:
        """Those of `encoded` that a real run of the command has since written otherwise."""
        return list(comparison.differing_contents(self.fork, self.encoded))

    def promote(self, *, just_checked: bool = False, answer: Answer | None = None) -> None:
        """Apply the run's changes to the workspace, and keep its `answer` with them.

        `just_checked` says that `why_stale` has found nothing since the real call came. For an unobserved
        run the workspace is then scanned again only if another promotion has come between, whose staging
        folder moves the workspace's time.

        Raises:
            RunRefused: something that matters has changed. The workspace is then as it was.
        """
        if self.observed:
            changes = self._notes.merged(self.changes)
            why_stale = self.why_stale
        else:
            changes = self.changes
            why_stale = partial(self._why_stale_unobserved, just_checked=just_checked)
        promote_changes(
            self.fork, changes, why_stale=why_stale, alongside=self._promoting_outside(), answer=answer
        )
        self._cache_entries.promote()

    def _promoting_outside(self) -> AbstractContextManager[None]:
        """Applies the run's changes outside the workspace, and takes them back if its block fails."""
        return self._leftovers.promoting(self.fork.relocation)


def await_stragglers(why_not_done: Callable[[], str | None], poll_s: float) -> None:
    """Wait for a run's last processes to end. Raises RunRefused, with the reason, if they take too long."""
    deadline = time.monotonic() + STRAGGLER_GRACE
    while why := why_not_done():
        if time.monotonic() > deadline:
            raise RunRefused(why)
        time.sleep(poll_s)


def _first_line_with(pattern: re.Pattern[str], output: str) -> str | None:
    found = pattern.search(output)
    if found is None:
        return None
    start = output.rfind("\n", 0, found.start()) + 1
    return output[start:].partition("\n")[0][:300]


def _name_of(pid: int) -> str:
    with suppress(psutil.Error):
        return " ".join(psutil.Process(pid).cmdline())[:200]
    return f"process {pid}"
