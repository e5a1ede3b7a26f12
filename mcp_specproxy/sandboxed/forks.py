"""The forks that one session holds: one kept warm, and more while several guesses run."""

import math
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol, TypeVar

import anyio

from mcp_specproxy.calls import Call, JsonObject, Reply, texts_in
from mcp_specproxy.config.sandbox import SandboxConfig
from mcp_specproxy.core.connection import Connection
from mcp_specproxy.errors import survive, warn_once
from mcp_specproxy.sandboxed.setup import assemble
from specproxy_sandbox.backends.interface import Backend, Command
from specproxy_sandbox.container_server import ContainerRun, ServerContainers
from specproxy_sandbox.errors import RunRefused, Unavailable
from specproxy_sandbox.fork import Fork
from specproxy_sandbox.journal import Answer
from specproxy_sandbox.pool import Pool
from specproxy_sandbox.process import Process
from specproxy_sandbox.run import Run

T = TypeVar("T")

# An edit that follows another is likely to be followed by a third.
BURST_PATIENCE = 4
BURST_WITHIN_S = 1.0
SHORTEST_POLL_S = 0.02
# A run that has just been discarded gives its fork back within this time; a new fork is a whole copy.
HANDOVER_S = 0.2
# Finding out again that a workspace is too large, or an engine missing, takes seconds. The wait doubles.
FIRST_REST_S = 2.0
LONGEST_REST_S = 600.0


class Worker:
    """The one thread on which a fork is changed. Work runs in order, even if nobody waits for it any more."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "fork")
        self.submit = self._thread.submit

    async def do(self, work: Callable[..., T], *arguments: Any) -> T:
        return await result_of(self.submit(work, *arguments))

    def do_later(self, work: Callable[[], object]) -> None:
        """Queue work that nobody waits for."""
        self.submit(_surviving, work)

    def finish(self) -> None:
        self._thread.shutdown(wait=False)


async def result_of(future: Future[T]) -> T:
    return await anyio.to_thread.run_sync(future.result, abandon_on_cancel=True)


def in_background(work: Callable[[], None]) -> None:
    """Run work in a thread of its own, so that it does not queue behind a fork's. Thread-safe."""
    threading.Thread(target=_surviving, args=(work,), daemon=True).start()


def _surviving(work: Callable[[], object]) -> None:
    with survive("the sandbox"):
        work()


class Runner(Protocol):
    """Runs guesses in one fork, one at a time. Any method may raise `RunRefused`."""

    def command(self, call: Call | None) -> Command | None:
        """The command to run for this guess; or, for None, what can be started before any guess."""
        ...

    def is_ready(self, run: Run) -> bool:
        """Whether all that must be started beforehand is running."""
        ...

    async def get_ready(self, run: Run) -> None: ...

    async def call(self, run: Run, call: Call, meta: JsonObject) -> Reply:
        """Make the call. Returns its reply once the run's changes have been collected."""
        ...

    def process(self) -> Process | None:
        """The process that runs the call, once it has started."""
        ...

    def hurry(self, on_progress: Callable[[JsonObject], None] | None = None) -> None:
        """Run at full priority from now on, since a real call waits."""
        ...

    def stands_in(self) -> bool:
        """Whether the real call would start from the same state, as far as that is not in files. Blocks."""
        ...

    def why_unfit(self) -> str | None:
        """Why the run so far could not answer a real call, such as a time limit. Blocks."""
        ...

    def answer(self, reply: Reply) -> Answer | None:
        """What to keep with the promotion, if the caller can look for it after the proxy's death."""
        ...

    def reset(self) -> None:
        """End every process, and with it whatever a guess left in memory."""
        ...


class HeldFork:
    """A fork that a session keeps from one guess to the next, with whatever runs in it."""

    def __init__(self, backend: Backend, pool: Pool, make_runner: Callable[[Worker], Runner]) -> None:
        self.worker = Worker()
        self.runner = make_runner(self.worker)
        self._backend = backend
        self._pool = pool
        self._fork: Fork | None = None
        self._turn = anyio.Lock()
        self._released = False

    @property
    def has_fork(self) -> bool:
        return self._fork is not None

    def is_retired(self) -> bool:
        return self._fork is not None and self._fork.is_retired()

    async def warm(self) -> None:
        """Do now what the next guess would otherwise wait for."""
        async with self._turn:
            if self._released:
                return
            if self.runner.command(None) is None:
                await self.worker.do(lambda: self._acquired().sync())
                return
            run = await self.worker.do(self._sync, None)
            if not self._released and not self.runner.is_ready(run):
                await self.runner.get_ready(run)

    async def sync(self, call: Call) -> Run:
        """Make the fork equal to the workspace, and get ready to run this call in it."""
        async with self._turn:
            run = await self.worker.do(self._sync, call)
            if self.runner.is_ready(run):
                return run
            await self.runner.get_ready(run)
            # Again, so that what a server writes as it starts is not taken for the guess's doing.
            return await self.worker.do(self._sync, call)

    def release(self) -> None:
        self._released = True
        self.runner.reset()
        self.worker.do_later(self._release_fork)
        self.worker.finish()

    def _release_fork(self) -> None:
        if self._fork:
            self._fork.release()

    def _acquired(self) -> Fork:
        self._fork = self._fork or self._pool.acquire()
        return self._fork

    def _sync(self, call: Call | None) -> Run:
        command = self.runner.command(call)
        if command is None:
            raise RunRefused("there is nothing to run")
        texts = texts_in(call.arguments if call else None)
        if isinstance(self._backend, ServerContainers):
            return ContainerRun(self._backend, self._acquired(), command, texts)
        return Run(self._backend, self._acquired(), command, texts)


class Forks:
    """Hands out a session's forks, and keeps one ready for the next guess."""

    def __init__(
        self,
        connection: Connection,
        workspace: str,
        make_runner: Callable[[Worker], Runner],
        config: SandboxConfig,
        containers: ServerContainers | None = None,
    ) -> None:
        self._containers = containers
        self._connection = connection
        self._workspace = workspace
        self._make_runner = make_runner
        self._config = config
        self._parts: tuple[Backend, Pool] | None = None
        self._assembling = anyio.Lock()
        self._taken: set[HeldFork] = set()
        self._given_back = anyio.Event()
        self._kept: HeldFork | None = None
        self._discarded_at = -math.inf
        self._resting_until = -math.inf
        self._rest = FIRST_REST_S
        self._unavailable = ""

    async def take(self) -> HeldFork:
        """The fork for one guess: the warm one, one that is about to be given back, or else a new one."""
        if self._taken and not self._kept:
            self._given_back = anyio.Event()
            with anyio.move_on_after(HANDOVER_S):
                await self._given_back.wait()
        held = await self._spare()
        self._kept = None
        self._taken.add(held)
        return held

    def give_back(self, held: HeldFork, *, tainted: bool) -> None:
        """Return a fork. It is `tainted` if it ran a guess that did not come true."""
        self._taken.discard(held)
        self._given_back.set()
        if self._connection.is_stopped or held.is_retired() or (self._kept and self._kept.has_fork):
            held.release()
            return
        self.close()
        self._kept = held
        if tainted:
            held.runner.reset()
            self._discarded_at = time.monotonic()
            if held.runner.command(None):
                self.warm()

    def warm(self) -> None:
        self._connection.start_task("the sandbox", self._warm)

    async def sync_when_quiet(self, held: HeldFork, call: Call) -> tuple[Run, Hashable | None]:
        """Sync a fork once edits have paused. The work is done during the wait, to save time.

        Also returns the stamp of the writes in all domains, as it was before the sync.
        """
        in_burst = time.monotonic() - self._discarded_at < BURST_WITHIN_S
        domains = self._connection.services.domains
        domain = self._connection.settings.domain
        while True:
            pause = self._config.settle * (BURST_PATIENCE if in_burst else 1)
            quiet_at = anyio.current_time() + pause
            stamp = await domains.stamp(domain)
            if stamp is None:
                await anyio.sleep(max(pause, SHORTEST_POLL_S))
                continue
            writes_seen = await domains.stamp(())
            run = await held.sync(call)
            await anyio.sleep_until(quiet_at)
            if stamp == await domains.stamp(domain):
                self._rest = FIRST_REST_S
                return run, writes_seen
            in_burst = True

    def failed(self, problem: Exception) -> None:
        """Log why nothing could run ahead. If the sandbox is unavailable, do not try again for a while."""
        warn_once(f"the sandbox of {self._connection.server}", f"nothing was run ahead: {problem}")
        if isinstance(problem, Unavailable):
            self._unavailable = str(problem)
            self._resting_until = time.monotonic() + self._rest
            self._rest = min(LONGEST_REST_S, 2 * self._rest)

    def drop_retired(self) -> None:
        """Let go of the idle fork, if `uninstall` has asked for it."""
        if self._kept and self._kept.is_retired():
            self.close()

    def close(self) -> None:
        if self._kept:
            self._kept.release()
        self._kept = None

    async def _warm(self) -> None:
        try:
            if self._kept or not self._taken:
                spare = await self._spare()
                await spare.warm()
        except (RunRefused, OSError) as problem:
            self.failed(problem)

    async def _spare(self) -> HeldFork:
        """The idle fork, which is made if there is none. The first call also proves the back end."""
        async with self._assembling:
            if time.monotonic() < self._resting_until:
                raise RunRefused(self._unavailable)
            if not self._parts:
                state = self._connection.services.state
                self._parts = await anyio.to_thread.run_sync(
                    assemble, self._config, self._workspace, state, self._containers, abandon_on_cancel=True
                )
            self._kept = self._kept or HeldFork(*self._parts, self._make_runner)
            return self._kept
