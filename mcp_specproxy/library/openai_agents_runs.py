"""How the runs of the OpenAI Agents SDK are seen, with no change to any agent, hook or model.

The SDK has no extension point that sees a run's options, its tools and its end. So four of its methods are
wrapped, once for the process. For an agent that `speculate` was not given, they only pass the call on.
"""

import functools
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Protocol

from agents import Agent, AgentBase, RunConfig, RunContextWrapper, Tool
from agents.run import AgentRunner

from mcp_specproxy.errors import survive


class RunFollower(Protocol):
    """Follows one run."""

    def offer(self, agent: Any, tools: list[Tool], context: RunContextWrapper[Any]) -> list[Tool]:
        """A turn of its agent begins. Returns the tools to use in it."""

    def instructions(self, own: str | None) -> str | None:
        """The system prompt to use in place of the agent's own."""

    def streamed(self, event: Any) -> None: ...

    def end(self) -> None: ...


class SeenRun:
    """One call of `Runner.run` or its like."""

    def __init__(self, options: dict[str, Any]) -> None:
        self.hooks = options.get("hooks")
        self._config = options.get("run_config")
        self.follower: RunFollower | None = None
        """That of the agent whose turn it is."""
        self._follow: object = None

    @functools.cached_property
    def config(self) -> RunConfig:
        return RunConfig(**self._config) if isinstance(self._config, dict) else self._config or RunConfig()

    def begin_turn(
        self, agent: AgentBase[Any], tools: list[Tool], context: RunContextWrapper[Any]
    ) -> list[Tool]:
        follow = _followed.get(id(agent))
        if follow is not self._follow:
            self.end()
            self._follow = follow
            self.follower = follow(self, context) if follow else None
        return self.follower.offer(agent, tools, context) if self.follower else tools

    def end(self) -> None:
        follower = self.follower
        self.follower = None
        if follower:
            follower.end()


Follow = Callable[[SeenRun, RunContextWrapper[Any]], RunFollower]
_followed: dict[int, Follow] = {}
"""By the id of an agent, which cannot be hashed."""
_run: ContextVar[SeenRun | None] = ContextVar("specproxy_agents_run", default=None)


def follow_agent(agent: AgentBase[Any], follow: Follow) -> None:
    """Have `follow` make a follower whenever a run comes to this agent."""
    _wrap_sdk()
    if id(agent) not in _followed:
        weakref.finalize(agent, _followed.pop, id(agent))
    _followed[id(agent)] = follow


def is_followed(agent: AgentBase[Any]) -> bool:
    return id(agent) in _followed


@functools.cache
def _wrap_sdk() -> None:
    plain_run = AgentRunner.run
    plain_run_streamed = AgentRunner.run_streamed
    plain_get_all_tools = AgentBase.get_all_tools
    plain_get_system_prompt = Agent.get_system_prompt

    async def run(*args: Any, **options: Any) -> Any:
        seen = SeenRun(options)
        outer = _run.get()
        _run.set(seen)
        try:
            return await plain_run(*args, **options)
        finally:
            _run.set(outer)
            seen.end()

    def run_streamed(*args: Any, **options: Any) -> Any:
        seen = SeenRun(options)
        token = _run.set(seen)
        try:
            result = plain_run_streamed(*args, **options)
        finally:
            _run.reset(token)
        with survive("the model's stream"):
            _listen_to(result, seen)
        return result

    async def get_all_tools(self: AgentBase[Any], run_context: RunContextWrapper[Any]) -> list[Tool]:
        tools = await plain_get_all_tools(self, run_context)
        if seen := _run.get():
            with survive("listing tools"):
                return seen.begin_turn(self, tools, run_context)
            seen.end()
        return tools

    async def get_system_prompt(self: Agent[Any], run_context: RunContextWrapper[Any]) -> str | None:
        own = await plain_get_system_prompt(self, run_context)
        seen = _run.get()
        return seen.follower.instructions(own) if seen and seen.follower and is_followed(self) else own

    wrappers: tuple[tuple[type, Callable[..., Any]], ...] = (
        (AgentRunner, run),
        (AgentRunner, run_streamed),
        (AgentBase, get_all_tools),
        (Agent, get_system_prompt),
    )
    for owner, wrapper in wrappers:
        name = wrapper.__name__
        setattr(owner, name, functools.wraps(getattr(owner, name))(wrapper))


def _listen_to(result: Any, seen: SeenRun) -> None:
    """Show the follower each of the model's events as it is queued, however late the application reads it."""
    result.run_loop_task.add_done_callback(lambda _: seen.end())
    queue = result._event_queue
    put = queue.put_nowait

    def put_nowait(event: object) -> None:
        put(event)
        if seen.follower and hasattr(event, "data"):
            with survive("the model's stream"):
                seen.follower.streamed(event.data)

    queue.put_nowait = put_nowait
