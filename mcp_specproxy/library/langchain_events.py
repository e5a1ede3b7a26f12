"""LangChain's config as a guess sees it.

The events of the models, chains and retrievers that a guess runs are kept back. The call that it answers
passes them on to the run's own callbacks and streams, as if they were its own.
"""

from collections.abc import Awaitable, Callable
from contextvars import Context, copy_context
from typing import Any, cast
from uuid import UUID, uuid4

from langchain_core.callbacks import BaseCallbackHandler, CallbackManager
from langchain_core.callbacks.manager import ahandle_event, handle_event
from langchain_core.runnables.config import ensure_config, get_callback_manager_for_config
from langsmith import tracing_context

from mcp_specproxy.library.inspection import is_a, package_of
from mcp_specproxy.library.obstacles import Obstacle
from mcp_specproxy.library.stand_ins import Lender, stand_in

# By the start of an event's name, the flag with which a handler declines it.
_IGNORE_FLAGS = {
    "on_chat_model_": "ignore_chat_model",
    "on_llm_": "ignore_llm",
    "on_chain_": "ignore_chain",
    "on_retriever_": "ignore_retriever",
    "on_tool_": "ignore_agent",
    "on_agent_": "ignore_agent",
    "on_retry": "ignore_retry",
    "on_custom_event": "ignore_custom_event",
}
# LangGraph gives each step other values under these names.
_STEP_KEYS = ("langgraph_", "checkpoint_", "ls_", "lc_")
_STEP_TAGS = ("graph:step:", "seq:step:")

_USES_GRAPH = Obstacle(
    "it calls `interrupt`, a task or a subgraph, which belong to the graph's run",
    "move that part to a tool or a node of its own",
)
_STREAMS_STEPS = Obstacle(
    "it runs a model or a chain whose output `astream_events` must see as it is made",
    "if that need not be seen, call it with `config={'callbacks': []}`",
)


def config_for_guess(
    config: dict[str, Any], lender: Lender, view_of_runtime: Callable[[object], object]
) -> dict[str, Any]:
    """The application's part of a config, with callbacks that only record."""
    configurable: dict[str, object] = {}
    for key, value in config["configurable"].items():
        if key == "__pregel_runtime":
            configurable[key] = view_of_runtime(value)
        elif key.startswith("__"):
            configurable[key] = stand_in(lender, _USES_GRAPH)
        elif not key.startswith(_STEP_KEYS):
            configurable[key] = lender.lend(f"configurable.{key}", value)
    metadata = {
        key: lender.lend(f"metadata.{key}", value)
        for key, value in (config.get("metadata") or {}).items()
        if not key.startswith(_STEP_KEYS)
    }
    tags = [tag for tag in config.get("tags") or () if not tag.startswith(_STEP_TAGS)]
    recorder = _recorder_like(handlers_in(config.get("callbacks")), lender)
    callbacks = CallbackManager([recorder], [recorder], parent_run_id=recorder.root)
    return config | {"configurable": configurable, "metadata": metadata, "tags": tags, "callbacks": callbacks}


def handlers_in(callbacks: Any) -> list[BaseCallbackHandler]:
    """The handlers among callbacks, which may be given as a list, as a manager, or not at all."""
    return list(getattr(callbacks, "handlers", callbacks) or ())


def without_listeners(context: Context) -> Context:
    """A copy in which LangChain adds no handlers by itself, as it does for LangSmith and to count tokens."""

    def silence() -> Context:
        for variable, value in context.items():
            if is_a(value, BaseCallbackHandler):
                variable.set(None)
        with tracing_context(enabled=False):
            return copy_context()

    return context.copy().run(silence)


class _Recorder(BaseCallbackHandler):
    run_inline = True

    def __init__(self, lender: Lender) -> None:
        self.root = uuid4()
        """Stands for the real call's run, which does not exist yet."""
        self._lender = lender

    def record(self, event: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._lender.defer(lambda may_await: _pass_on(event, args, kwargs, self.root, may_await))


class _StreamingRecorder(_Recorder):
    """A model streams if one of its handlers has these two methods."""

    def tap_output_aiter(self, run_id: UUID, output: Any) -> Any:
        return self.tap_output_iter(run_id, output)

    def tap_output_iter(self, run_id: UUID, output: Any) -> Any:
        return output


class _EventsRecorder(_StreamingRecorder):
    """For `astream_events`, which reads a chain's output itself. No callback could pass that on."""

    def tap_output_iter(self, run_id: UUID, output: Any) -> Any:
        self._lender.stop(_STREAMS_STEPS)


class _ProtocolRecorder(_EventsRecorder):
    """For streams of content blocks, for which a model takes another way through its code."""

    def on_chat_model_start(self, *args: Any, **kwargs: Any) -> None:
        self._lender.stop(_STREAMS_STEPS)


def _recording(event: str) -> Callable[..., None]:
    return lambda self, *args, **kwargs: cast(_Recorder, self).record(event, args, kwargs)


for _event in dir(BaseCallbackHandler):
    if _event.startswith("on_"):
        setattr(_Recorder, _event, _recording(_event))


def _recorder_like(handlers: list[BaseCallbackHandler], lender: Lender) -> _Recorder:
    """A recorder under which models and chains run as they would under these handlers."""
    streaming = [type(handler) for handler in handlers if hasattr(handler, "tap_output_aiter")]
    kind: type[_Recorder]
    bases = {base.__name__ for handler in handlers for base in type(handler).__mro__}
    if "_V2StreamingCallbackHandler" in bases:
        kind = _ProtocolRecorder
    elif any(package_of(handler_class) != "langgraph" for handler_class in streaming):
        kind = _EventsRecorder
    elif streaming:
        kind = _StreamingRecorder
    else:
        kind = _Recorder
    lender.lend("the way in which the run streams", kind)
    return kind(lender)


def _pass_on(
    event: str, args: tuple[Any, ...], recorded: dict[str, Any], root: UUID, may_await: bool
) -> Awaitable[None] | None:
    """Give a recorded event to the real call's handlers, as an event of that call's run."""
    real = get_callback_manager_for_config(ensure_config())
    kwargs = dict(recorded)
    for name in "run_id", "parent_run_id":
        if kwargs.get(name) == root:
            kwargs[name] = real.parent_run_id
    if "metadata" in kwargs:
        kwargs["metadata"] = real.inheritable_metadata | (kwargs["metadata"] or {})
    if "tags" in kwargs:
        kwargs["tags"] = list(dict.fromkeys([*real.inheritable_tags, *(kwargs["tags"] or ())]))
    flag = next((flag for start, flag in _IGNORE_FLAGS.items() if event.startswith(start)), None)
    if may_await:
        return ahandle_event(real.handlers, event, flag, *args, **kwargs)
    handle_event(real.handlers, event, flag, *args, **kwargs)
    return None
