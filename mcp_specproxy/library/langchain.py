"""Speculation for LangChain and LangGraph: `create_agent(..., middleware=[Speculation(proxy)])`."""

import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Self

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest
from langchain.tools import ToolRuntime
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)
from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.tracers.context import register_configure_hook
from langgraph.config import get_config
from langgraph.types import Command

from mcp_specproxy.calls import as_object
from mcp_specproxy.errors import survive
from mcp_specproxy.library.admission import OfferedTool
from mcp_specproxy.library.calls import FunctionCall
from mcp_specproxy.library.conversation import current
from mcp_specproxy.library.langchain_guards import Guards
from mcp_specproxy.library.obstacles import RETURNS_AWAITABLE, Obstacle
from mcp_specproxy.library.proxy import SpecProxy, followed
from mcp_specproxy.library.results import fields_of
from mcp_specproxy.library.runs import (
    AdapterOptions,
    FollowedRun,
    decorated,
    joined,
    outer_decorators,
    text_blocks,
    unreachable,
)
from mcp_specproxy.library.tools import Tool, is_async_function

ToolResult = ToolMessage | Command[Any]


class _StreamListener(BaseCallbackHandler):
    run_inline = True

    def __init__(self, run: FollowedRun) -> None:
        self._run = run

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **_: Any) -> None:
        message = getattr(chunk, "message", None)
        if isinstance(message, AIMessageChunk):
            for piece in message.tool_call_chunks:
                with survive("the model's stream"):
                    self._run.streamed(piece["index"], piece["name"], piece["args"])


_listener: ContextVar[_StreamListener | None] = ContextVar("specproxy_stream", default=None)
register_configure_hook(_listener, inheritable=True)


@dataclass
class _Thread:
    """What is kept of a run between the middleware's hooks."""

    key: object
    run: FollowedRun
    prompt: BaseMessage | None = None
    tools: dict[str, tuple[BaseTool, BaseTool, Tool]] = field(default_factory=dict)
    """By name: the tool as it was given, a copy whose function is followed, and the proxy's own."""


class Speculation(AgentMiddleware[Any, Any, Any]):
    """Runs an agent's likely next reads ahead: its function tools, and those of its MCP servers.

    The conversation is named by the `thread_id`, and its user by the run's `context`. In a graph of your own,
    give `wrap_tool_call` and `awrap_tool_call` to the `ToolNode`.

    Args:
        read_only: Globs on the tools that may run ahead, besides those decorated or annotated as read-only.
        trusted: Globs on the tools that need no approval and may overlap other calls, where the adapter
            cannot tell, as beside a middleware of your own.
        stream: Whether to start each read as soon as it has been written, when the model streams.
    """

    def __init__(
        self,
        proxy: SpecProxy,
        *,
        read_only: Iterable[str] | str = (),
        trusted: Iterable[str] | str = (),
        stream: bool = True,
    ) -> None:
        self._options = AdapterOptions(proxy, read_only, trusted, stream=stream)
        self._background = proxy.background
        self._threads: dict[object, _Thread] = {}
        self._lock = threading.Lock()

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        with self._turn(request, handler, is_async=False) as written:
            response = handler(request)
            written += response.result
            return response

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        with self._turn(request, handler, is_async=True) as written:
            response = await handler(self._announcing(request))
            written += response.result
            return response

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolResult]
    ) -> ToolResult:
        with self._calling(request, is_async=False) as ours:
            return handler(ours)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolResult]]
    ) -> ToolResult:
        with self._calling(request, is_async=True) as ours:
            result = await handler(ours)
        goes_to_the_application = ours.tool and ours.tool.return_direct
        if not isinstance(result, ToolMessage) or result.status == "error" or goes_to_the_application:
            return result
        thread = self._thread(request.state, request.runtime.context)
        texts = await thread.run.attachments(result.content)
        if not texts:
            return result
        return result.model_copy(update={"content": _with_texts(result.content, texts)})

    def _announcing(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        """The request with a word on attachments in its system message, if there may be any."""
        instructions = self._thread(request.state, request.runtime.context).run.instructions
        if not instructions:
            return request
        own = request.system_message or SystemMessage("")
        content = _with_texts(own.content, [instructions])
        return request.override(system_message=own.model_copy(update={"content": content}))

    @contextmanager
    def _turn(
        self, request: ModelRequest[Any], handler: object, *, is_async: bool
    ) -> Iterator[list[BaseMessage]]:
        """Follow one turn of the model. The block adds the model's messages to the list that it is given.

        If the turn fails, or writes no call, the run is over.
        """
        thread = self._thread(request.state, request.runtime.context)
        tools = [tool for tool in request.tools if isinstance(tool, BaseTool)]
        thread.run.begin_turn(has_hidden_tools=len(tools) < len(request.tools))
        with survive("listing tools"):
            runtime = request.runtime
            for_tools: ToolRuntime[Any, Any] = ToolRuntime(
                request.state,
                runtime.context,
                get_config(),
                runtime.stream_writer,
                None,
                runtime.store,
                tools,
            )
            self._offer(thread, for_tools, tools, Guards(for_tools.config, handler), is_async)
        written: list[BaseMessage] = []
        token = _listener.set(_StreamListener(thread.run) if self._options.streams else None)
        try:
            yield written
        finally:
            _listener.reset(token)
            if not any(isinstance(message, AIMessage) and message.tool_calls for message in written):
                self._threads.pop(thread.key, None)
                thread.run.end()

    @contextmanager
    def _calling(self, request: ToolCallRequest, *, is_async: bool) -> Iterator[ToolCallRequest]:
        """Follow one real call. Yields the request to hand on, with a tool whose function is followed."""
        thread = self._thread(request.state, request.runtime.context)
        ours = None
        tool = None
        with survive("listing tools"):
            # In a graph of the application's own, the model's turns are not seen.
            if not thread.run.turns:
                guards = Guards(request.runtime.config, None)
                # An agent that resumes has not shown which of its tools the model is offered.
                tools = [request.tool] if guards.is_agent and request.tool else request.runtime.tools
                self._offer(thread, request.runtime, tools, guards, is_async)
            if request.tool:
                ours, tool = self._followed(thread, request.tool, is_async)
        with thread.run.conversation.as_current():
            if ours and tool and _function_of(ours, is_async):
                yield request.override(tool=ours)
            else:
                tool = tool or self._options.unreachable_tool(request.tool_call["name"])
                with FunctionCall(self._background, tool, (), request.tool_call["args"]):
                    yield request

    def _thread(self, state: Any, context: object) -> _Thread:
        """The run that a hook is called in, which is started if it is new."""
        name = None
        messages = _messages(state)
        with suppress(RuntimeError):
            name = get_config().get("configurable", {}).get("thread_id")
        outer = current.get()
        # The graph gives each message an id, so the first one tells apart runs that have no thread.
        key = name or (messages and messages[0].id), id(context), outer
        with self._lock:
            thread = self._threads.pop(key, None)
            if thread is None or not thread.run.conversation.is_open:
                thread = _Thread(key, FollowedRun(self._options, name and str(name), context))
            self._threads[key] = thread
            # An interrupted run, or a graph of the application's own, does not say when it is over.
            if len(self._threads) > self._background.services.config.conversations.max:
                self._threads.pop(next(iter(self._threads))).run.end()
        return thread

    def _offer(
        self,
        thread: _Thread,
        runtime: ToolRuntime[Any, Any],
        tools: Sequence[BaseTool],
        guards: Guards,
        is_async: bool,
    ) -> None:
        offers = {}
        for given in tools:
            found = [*guards.around(given), *_obstacles_in(given, is_async)]
            obstacle = self._options.first_obstacle(given.name, found)
            offers[given.name] = OfferedTool(self._followed(thread, given, is_async)[1], obstacle)
        thread.run.offer(offers, runtime)
        said = [message for message in _messages(runtime.state) if isinstance(message, HumanMessage)]
        prompt = said[-1] if said else None
        if prompt and prompt != thread.prompt:
            thread.prompt = prompt
            thread.run.conversation.prompt(prompt.text)

    def _followed(self, thread: _Thread, given: BaseTool, is_async: bool) -> tuple[BaseTool, Tool]:
        """A copy of the tool whose function is followed, and the library's tool for it."""
        known = thread.tools.get(given.name)
        if known and known[0] is given:
            return known[1:]
        attribute = _function_of(given, is_async)
        ours = given
        function = getattr(given, attribute) if attribute else unreachable
        tool = decorated(function)
        if tool is None:
            is_hinted = _is_hinted_read_only(given)
            schema = given.args_schema if isinstance(given.args_schema, dict) else None
            if schema is None and attribute is None:
                schema = {}
            tool = self._options.tool(function, given.name, is_hinted_read_only=is_hinted, schema=schema)
            self._background.declare(tool)
            if attribute:
                ours = given.model_copy(update={attribute: followed(self._background, tool)})
        thread.tools[given.name] = given, ours, tool
        return ours, tool


def _is_hinted_read_only(tool: BaseTool) -> bool:
    """Whether its metadata has MCP's hint, in any of the places where LangChain's MCP adapters put it."""
    metadata = as_object(tool.metadata)
    definition = as_object(as_object(metadata.get("mcp")).get("tool"))
    hints = metadata | as_object(definition.get("annotations"))
    return hints.get("readOnlyHint") is True or hints.get("read_only_hint") is True


def _obstacles_in(tool: BaseTool, is_async: bool) -> list[Obstacle]:
    attribute = _function_of(tool, is_async)
    if attribute is None:
        return [Obstacle("it is a class of its own, not a function", "make it a function, with `@tool`")]
    function = getattr(tool, attribute)
    if attribute == "coroutine" and not is_async_function(function):
        return [RETURNS_AWAITABLE]
    return outer_decorators(function)


def _function_of(tool: BaseTool, is_async: bool) -> str | None:
    """The attribute that holds the function which this kind of run calls."""
    if not isinstance(tool, StructuredTool):
        return None
    if is_async and tool.coroutine:
        return "coroutine"
    return "func" if tool.func else None


def _messages(state: Any) -> Sequence[BaseMessage]:
    messages = state if isinstance(state, list) else (fields_of(state) or {}).get("messages") or ()
    return [message for message in messages if isinstance(message, BaseMessage)]


def _with_texts(content: str | list[Any], texts: Sequence[str]) -> str | list[Any]:
    """A message's content with more after it, in the form that it has."""
    return joined(content, *texts) if isinstance(content, str) else [*content, *text_blocks(*texts)]
