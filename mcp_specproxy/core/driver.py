"""The driver, which runs one conversation's engine on the real clock."""

import math
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any, Concatenate, ParamSpec

import anyio

from mcp_specproxy.barriers.lookout import Lookout, Sighting
from mcp_specproxy.clock import now
from mcp_specproxy.engine.engine import Engine
from mcp_specproxy.engine.states import Command
from mcp_specproxy.errors import survive
from mcp_specproxy.policy.decision import Decision

# While another proxy writes, the end of its write is looked for at these intervals, doubling.
FIRST_POLL_S = 0.02
SLOWEST_POLL_S = 1.0
# While speculations run, the timer fires this often. A much longer silence means that we were suspended.
HEARTBEAT_S = 0.25
SUSPENDED_AFTER_S = 1.0

Arguments = ParamSpec("Arguments")


class Driver:
    """Gives the engine its events and the time, has its commands carried out, and owns the tasks for that."""

    def __init__(
        self,
        engine: Engine,
        lookout: Lookout,
        pause_file: Path,
        start_task: Callable[..., None],
        carry_out: Callable[[Command], None],
    ) -> None:
        """`start_task` is the connection's. Nothing is launched while `pause_file` exists."""
        self.engine = engine
        self.lookout = lookout
        self.is_stopped = False
        self._pause_file = pause_file
        self._start_task = start_task
        self._carry_out = carry_out
        self._is_closed = False
        self._scopes: set[anyio.CancelScope] = set()
        self._last_event = now()
        self._next_event: anyio.Event | None = None
        self._poll_s = FIRST_POLL_S
        self._timer = anyio.CancelScope()

    def report(
        self,
        event: Callable[Concatenate[float, Arguments], None],
        *arguments: Arguments.args,
        **options: Arguments.kwargs,
    ) -> None:
        """Call one of the engine's events with the time, carry out its commands, and set the timer."""
        at = now()
        silence = at - self._last_event
        self._last_event = at
        if silence > SUSPENDED_AFTER_S:
            self.engine.woke(at, silence)
        event(at, *arguments, **options)
        for command in self.engine.commands():
            with survive("speculation"):
                self._carry_out(command)
        if self._next_event:
            self._next_event.set()
            self._next_event = None
        self._set_timer()

    async def next_event(self) -> None:
        """Return once the engine has had another event."""
        self._next_event = self._next_event or anyio.Event()
        await self._next_event.wait()

    async def synchronize(self) -> None:
        """Tell the engine of every write in its domains so far, and of a pause. Comes before any match."""
        sighting = await self.lookout.look()
        if self.is_stopped:
            return
        if self._pause_file.exists():
            self.report(self.engine.suspend, "paused")
        elif sighting is Sighting.WRITING:
            self.report(self.engine.suspend, "barrier")
        else:
            self._poll_s = FIRST_POLL_S
            self.report(self.engine.suspend, None)
            if sighting is Sighting.WROTE:
                self.report(self.engine.barrier)
                self.report(self.engine.pool.verify_witnessed)

    async def tick(self) -> None:
        """Let the engine expire and launch what it can now."""
        await self.synchronize()
        self.report(self.engine.tick)

    async def keep_time(self) -> None:
        """Tick whenever the timer fires, until cancelled."""
        await self.synchronize()
        while True:
            with self._timer:
                await anyio.sleep_forever()
            self._timer = anyio.CancelScope()
            self._poll_s = min(SLOWEST_POLL_S, 2 * self._poll_s)
            await self.tick()

    def on_other_write(self, write: Decision | None) -> None:
        """A write that is not this conversation's is about to be sent on the connection."""
        if self.engine.pool.real_calls or self.engine.pool.speculations:
            self.report(self.engine.will_write, write)
            self._timer.cancel()

    def look_again(self) -> None:
        """Tick at once: a write has begun or ended, so what it discarded may be guessed again."""
        if self.engine.pool.suspended or self.engine.pool.speculations:
            self._timer.cancel()

    def start_task(self, part: str, work: Callable[..., Awaitable[object]], *arguments: Any) -> None:
        """Run a task that ends with the conversation at the latest. A failure in it is a fault of `part`."""
        if not self._is_closed:
            scope = anyio.CancelScope()
            self._scopes.add(scope)
            self._start_task(part, self._run_in, scope, work, arguments)

    def stop(self) -> None:
        """Launch nothing more."""
        self.is_stopped = True
        self.report(self.engine.suspend, "closed")

    def close(self) -> None:
        """Cancel the conversation's tasks, and start no more."""
        self._is_closed = True
        for scope in self._scopes:
            scope.cancel()

    async def _run_in(
        self, scope: anyio.CancelScope, work: Callable[..., Awaitable[object]], arguments: Sequence[Any]
    ) -> None:
        try:
            with scope:
                await work(*arguments)
        finally:
            self._scopes.remove(scope)

    def _set_timer(self) -> None:
        pool = self.engine.pool
        deadline = self.engine.deadline()
        wait = math.inf if deadline is None else deadline - now()
        if pool.suspended and not self.is_stopped:
            wait = min(wait, self._poll_s)
        if any(speculation.ended is None for speculation in pool.speculations.values()):
            wait = min(wait, HEARTBEAT_S)
        if wait == math.inf:
            return
        due = anyio.current_time() + wait
        if due < self._timer.deadline:
            self._timer.deadline = due
