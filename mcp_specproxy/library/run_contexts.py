"""The contexts that frameworks give a tool, and the part of each that a guess may see.

That part is what the application has put in. The rest, such as the messages, the usage and the call's id,
belongs to the real call. Frameworks are known here by their classes' names, so that none is imported.
"""

import sys
from collections.abc import Mapping
from typing import Any

from mcp_specproxy.library.inspection import attributes_of, package_of
from mcp_specproxy.library.obstacles import Obstacle
from mcp_specproxy.library.stand_ins import Lender, partial_view, stand_in

AMBIENT = ("child_runnable_config", "pydantic_ai.current_run_context")
"""The context variables behind LangGraph's `get_config` and pydantic-ai's `get_current_run_context`."""

_USER_PARTS = {
    ("pydantic_ai", "RunContext"): "deps",
    ("agents", "RunContextWrapper"): "context",
    ("langgraph", "ToolRuntime"): "context",
    ("langgraph", "Runtime"): "context",
}


def user_part(value: Any) -> tuple[str, object] | None:
    """The name and the value of the application's own object in a run context."""
    name = _USER_PARTS.get(_kind_of(value))
    return (name, getattr(value, name)) if name else None


def is_config(value: Any) -> bool:
    """Whether it is LangChain's `RunnableConfig`."""
    return type(value) is dict and "configurable" in value and "langchain_core.runnables" in sys.modules


def view_of(value: Any, lender: Lender) -> Any | None:
    """What a guess gets for a run context; None for any other object."""
    if is_config(value):
        from mcp_specproxy.library.langchain_events import config_for_guess

        return config_for_guess(value, lender, lambda runtime: view_of(runtime, lender))
    own = user_part(value)
    if own is None:
        return None
    own_name, own_value = own
    parts = {own_name: lender.lend(own_name, own_value)}
    package, name = _kind_of(value)
    if package == "pydantic_ai":
        for attribute in "conversation_id", "run_id", "user_id":
            parts[attribute] = lender.lend(attribute, getattr(value, attribute))
        parts["emit"] = _deferred_emit(lender)
    elif package == "langgraph":
        parts["store"] = lender.lend("store", value.store)
        parts["stream_writer"] = _deferred_writer(lender)
        if name == "ToolRuntime":
            parts["config"] = view_of(value.config, lender)
            parts["state"] = _view_of_state(value.state, lender)
    return partial_view(lender, value, parts)


def _kind_of(value: object) -> tuple[str, str]:
    kinds = ((package_of(kind), kind.__name__) for kind in type(value).__mro__)
    return next((kind for kind in kinds if kind in _USER_PARTS), ("", ""))


def _view_of_state(state: Any, lender: Lender) -> Any:
    changes = Obstacle("it reads the messages, which lack the call until it is made", "pass it what it needs")
    if isinstance(state, list):
        return stand_in(lender, changes)
    fields: Mapping[str, object] = state if isinstance(state, dict) else attributes_of(state)
    parts = {
        name: stand_in(lender, changes) if name == "messages" else lender.lend(f"state.{name}", value)
        for name, value in fields.items()
    }
    return parts if isinstance(state, dict) else partial_view(lender, state, parts)


def _deferred_writer(lender: Lender) -> object:
    def write(chunk: object) -> None:
        lender.defer(lambda _: sys.modules["langgraph.config"].get_stream_writer()(chunk))

    return write


def _deferred_emit(lender: Lender) -> object:
    async def emit(event: object) -> object:
        lender.defer(lambda _: sys.modules["pydantic_ai._run_context"].get_current_run_context().emit(event))
        return event

    return emit
