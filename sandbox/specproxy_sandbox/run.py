"""One command on one fork: what it depends on, what it did, and whether that can stand in for a real run."""

import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress

import psutil

from specproxy_sandbox import comparison, repository
from specproxy_sandbox.backends.interface import Backend, Command, observes
from specproxy_sandbox.cache_entries import CacheEntries
from specproxy_sandbox.errors import RunRefused, Stale, Unusable
from specproxy_sandbox.fork import EarlierRun, Fork
from specproxy_sandbox.journal import Answer
from specproxy_sandbox.notes import Notes
from specproxy_sandbox.observing.harmless import is_bytecode
from specproxy_sandbox.observing.record import AccessRecord, Read
from specproxy_sandbox.outside_inputs import OutsideInputs, sign_of_a_service
from specproxy_sandbox.paths import links_in_proc, within
from specproxy_sandbox.process import Process
from specproxy_sandbox.reads import changed_reads
from specproxy_sandbox.snapshot import Difference
from specproxy_sandbox.temporary import Leftovers

# Workers and the like end a moment after the command that started them.
STRAGGLER_GRACE = 0.5
_STRAGGLER_POLL = 0.005
MAX_REMEMBERED = 16
# What an unobserved run prints when it meets the sandbox's walls.
_BLOCKED = re.compile(
    r"(?i)read-only file system|\bEROFS\b|network is unreachable|\b(bwrap|sandbox-exec): "
    r"|Killed: 9|connection refused|\bECONNREFUSED\b"
)
# A socket's path may have about 100 bytes, and a fork's is longer than the workspace's.
_TOO_LONG = re.compile(r"(?i)(AF_UNIX|socket) path.{0,20}too long|shorter than SUN_LEN")
_LOG = re.compile(r"\.(log|out)$")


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
        self.observed = observes(backend)
        texts = list(texts)
        before = time.thread_time()
        fork.level(observed=self.observed)
        self.sync_s = time.thread_time() - before
        """The processor time that the sync took."""
        self.fork = fork
        self.changes: list[Difference] = []
        self.encoded: list[str] = []
        """The changed files that may hold the fork's path in a form that cannot be mapped or found."""
        self._cache_entries = CacheEntries(fork)
        self._name = (tuple(command.argv), command.cwd, tuple(texts))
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
        self._record: AccessRecord | None = None
        self._members: dict[int, str] = {}
        self._failed_attempts = self._reads_checked = 0
        self._is_finished = False
        self._overhead = self._overhead_before = 0.0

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
        if not self._record:
            return "what an unobserved run reads"
        self._record.update()
        return self._record.service

    @property
    def usual_overhead(self) -> float:
        """The seconds that observing added to the last run of this command."""
        earlier = self.fork.earlier_runs.get(self._name)
        return earlier.overhead if earlier else 0.0

    @property
    def overhead(self) -> float:
        """The seconds that observing added to this run, once it has ended."""
        return self._overhead

    @property
    def loses_cache(self) -> bool:
        """Whether a later real run may have to build again what this one has put in a private cache."""
        return self._cache_entries.are_lost or not self.observed

    # While it runs

    def follow(self, process: Process) -> None:
        """Say which process executes this run."""
        self._record = process.record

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
        if thorough and (why := self.why_stale()):
            raise Stale(why)
        if self._record:
            checked = self._reads_checked
            new = self._record.reads_so_far(checked)
            self._reads_checked = checked + len(new)
            if changed := self._first_changed(new):
                raise Stale(f"{changed} changed after the fork")

    def check_disk(self) -> None:
        """Raises RunRefused if the run has written too much."""
        self.fork.check_disk()

    def check_state(self, process: Process) -> None:
        """Check, once the process has answered, that all the run's effects are in files.

        Raises:
            RunRefused: the run left state that is not in files, or needed what the sandbox withheld.
        """
        self.follow(process)
        self._check_walls(process)
        self._overhead = process.overhead() - self._overhead_before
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
        if self._record:
            self._record.raise_if_ended(finished=True)
            if not self._record.has_begun:
                raise RunRefused(f"the sandbox did not start: {output[-500:].strip()}")
        elif self._confined and (blocked := _first_line_with(_BLOCKED, output)):
            raise RunRefused(f"the run met the sandbox's walls ({blocked!r}); see `writable` and `network`")
        if self.fork.relocation and (too_long := _TOO_LONG.search(output)):
            raise RunRefused(f"{self.fork.prefix} is too long a path for the run's socket ({too_long[0]!r})")
        if folder := self._leftovers.lost_folder_in(output):
            raise Unusable(f"its report names {folder}, a temporary folder that only the sandbox has")
        if self.fork.relocation:
            self.fork.relocation.require_mapped(output, "the run's output")
        self._leftovers.collect()
        self.changes = self.fork.changes()
        self.encoded = comparison.encoded_files(
            self.fork, [c for c in self.changes if c.path not in self._notes]
        )
        self._is_finished = True
        if self._record:
            remembered = self.fork.earlier_runs
            remembered.pop(self._name, None)
            remembered[self._name] = EarlierRun(self._record.reads_so_far(), self._overhead)
            if len(remembered) > MAX_REMEMBERED:
                del remembered[next(iter(remembered))]

    # Checking and promoting

    def fresh(self) -> bool:
        """Whether all that the run may depend on is unchanged since the fork was synced."""
        return self.why_stale() is None

    def why_stale(self) -> str | None:
        """The first change that makes the run stale, in words."""
        if not self.observed:
            changed = next(iter(self._outside_inputs.changes() or self.fork.outside_changes()), None)
            return changed and f"{changed} changed after the fork"
        reads = self._record.reads_so_far() if self._record else []
        reads += [(change.path, "stamp") for change in self.changes]
        if changed := self._first_changed(reads) or self._likely_to_be_read():
            return f"{changed} changed after the fork"
        outside = next(self._record.changes_outside(), None) if self._record else None
        return outside or self._cache_entries.why_stale()

    def _first_changed(self, reads: Sequence[Read]) -> str | None:
        written = self._record.written_so_far() if self._record else set()
        for path in changed_reads(self.fork, reads, written):
            # A run in flight may be about to replace the bytecode that it has just found out of date.
            if not self._is_finished and is_bytecode(path) and os.path.lexists(path):
                continue
            if path not in self._notes:
                return path
            so_far = self._record.reads_so_far() if self._record else []
            if not self._notes.is_unused(path, [read[0] for read in (*so_far, *reads)]):
                return path
        return None

    def _likely_to_be_read(self) -> str | None:
        """A changed path that a run in flight has yet to read. No real call should wait to find that out."""
        if self._is_finished:
            return None
        if earlier := self.fork.earlier_runs.get(self._name):
            return self._first_changed(earlier.reads)
        changed = [
            path for path in self.fork.outside_changes() if not (_LOG.search(path) or is_bytecode(path))
        ]
        sources = set(changed) - repository.ignored(self.fork.workspace.root, changed)
        return min((path for path in sources if not repository.is_git_state(path)), default=None)

    def differing_paths(self) -> list[str]:
        """The paths that only one of two runs changed: this one, and a real run of the command since."""
        return comparison.differing_paths(self.fork, self.changes, self._record)

    def differing_contents(self) -> list[str]:
        """Those of `encoded` that a real run of the command has since written otherwise."""
        return list(comparison.differing_contents(self.fork, self.encoded))

    def promote(self, *, just_checked: bool = False, answer: Answer | None = None) -> None:
        """Apply the run's changes to the workspace, and keep its `answer` with them.

        Raises:
            RunRefused: something that matters has changed. The workspace is then as it was.
        """
        if not self.observed and (changed := self._outside_inputs.changes()):
            raise Stale(f"{changed[0]} changed after the fork")
        self.fork.promote(
            self._notes.merged(self.changes) if self._record else self.changes,
            just_checked=just_checked,
            why_stale=self.why_stale if self._record else None,
            alongside=self._promoting_outside(),
            answer=answer,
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
    return (
        None if found is None else output[output.rfind("\n", 0, found.start()) + 1 :].partition("\n")[0][:300]
    )


def _name_of(pid: int) -> str:
    with suppress(psutil.Error):
        return " ".join(psutil.Process(pid).cmdline())[:200]
    return f"process {pid}"
