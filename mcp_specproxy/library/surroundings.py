"""What a function can see besides its arguments: injected objects, context variables, baggage and globals.

A guess borrows these from its conversation, and answers only a call in which they are the same.
"""

import decimal
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import Context, ContextVar
from functools import partial
from typing import Any, NoReturn

from mcp_specproxy.config.syntax import matches_any
from mcp_specproxy.library.inspection import bound_to, is_a, package_of
from mcp_specproxy.library.obstacles import GuessStopped, Obstacle
from mcp_specproxy.library.run_contexts import AMBIENT, is_config, view_of
from mcp_specproxy.library.sharing import Sharing, marks_in_code
from mcp_specproxy.library.stand_ins import Effect, stand_in
from mcp_specproxy.library.tools import Tool
from mcp_specproxy.wire.meta_keys import BAGGAGE, only_traces

# These packages keep their own bookkeeping in context variables, and change it with every step.
_FRAMEWORKS = frozenset(
    [
        "agents",
        "fastmcp",
        "langchain",
        "langchain_core",
        "langgraph",
        "langsmith",
        "logfire",
        "mcp",
        "mcp_specproxy",
        "opentelemetry",
        "pydantic_ai",
        "sentry_sdk",
    ]
)
# So do these, but their objects, such as queues, may also be the application's.
_EVENT_LOOPS = frozenset({"anyio", "asyncio", "sniffio"})
_searched: set[str] = set()
_theirs: set[object] = set()


class Surroundings:
    """The surroundings of one call as they were at one moment, and the `Lender` of a guess that has them."""

    def __init__(
        self,
        tool: Tool,
        injected: Mapping[str, Any],
        context: Context,
        sharing: Sharing,
        ignored: Sequence[str],
    ) -> None:
        """`ignored` has globs on the paths of variables, fields and baggage that do not change an answer."""
        note_frameworks()
        self.effects: list[Effect] = []
        self.obstacle: Obstacle | None = None
        """What the guess has tried. It counts even if the function has caught `GuessStopped`."""
        self._sharing = sharing
        self._ignored = ignored
        self._context = context
        self._compared: defaultdict[str, list[object]] = defaultdict(list)
        self._lent: dict[tuple[str, int], Any] = {}
        self.injected = {name: self._view_or_lend(name, value) for name, value in injected.items()}
        """What the guess gets for each injected parameter."""
        self._variables: dict[ContextVar[Any], object] = {}
        for variable, value in context.items():
            if value is None and _default_of(variable) is None:
                continue
            if variable.name in AMBIENT or self._is_the_applications(variable, value):
                self._variables[variable] = self._view_or_lend(variable.name, value)
        for name, value in bound_to(tool.source).items():
            self.lend(name, value)
        self._note(marks_in_code(tool.source))
        for name, member in _baggage_in(context).items():
            if not only_traces(name) and not matches_any(f"{BAGGAGE}/{name}", ignored):
                self._compared[f"{BAGGAGE}/{name}"].append(member)

    def difference(self, other: "Surroundings") -> str | None:
        """The name of something that is not the same in the two, or None."""
        names = self._compared.keys() | other._compared.keys()
        differing = [name for name in names if self._compared.get(name) != other._compared.get(name)]
        return max(differing, key=len, default=None)

    def context_for_guess(self) -> Context:
        context = self._context.copy()
        if any(map(is_config, self._variables.values())):
            from mcp_specproxy.library.langchain_events import without_listeners

            context = without_listeners(context)
        for variable, value in self._variables.items():
            if context[variable] is not None:
                context.run(variable.set, value)
        return context

    def keep_variables(self, before: Context, after: Context) -> None:
        """Have the real call set the context variables that the guess has set."""
        for variable, value in after.items():
            if before.get(variable) is not value and self._is_the_applications(variable, value):
                self.defer(partial(_set, variable, value))

    def lend(self, name: str, value: Any) -> Any:
        key = name, id(value)
        if key not in self._lent:
            if obstacle := self._sharing.obstacle(name, value):
                self._note([(name, type(value))])
                self._lent[key] = stand_in(self, obstacle)
            else:
                self._note([(name, value), *self._sharing.marks_of(name, value)])
                self._lent[key] = value
        return self._lent[key]

    def defer(self, effect: Effect) -> None:
        self.effects.append(effect)

    def stop(self, obstacle: Obstacle) -> NoReturn:
        self.obstacle = self.obstacle or obstacle
        raise GuessStopped(obstacle.reason)

    def _view_or_lend(self, name: str, value: object) -> Any:
        view = view_of(value, self)
        return self.lend(name, value) if view is None else view

    def _note(self, marks: Iterable[tuple[str, object]]) -> None:
        for path, value in marks:
            if not matches_any(path, self._ignored):
                self._compared[path].append(value)

    def _is_the_applications(self, variable: ContextVar[Any], value: object) -> bool:
        is_ignored = variable in _theirs or matches_any(variable.name, self._ignored)
        return not is_ignored and not _is_bookkeeping(value)


def note_frameworks() -> None:
    """Find the context variables that frameworks have defined. The first time takes some milliseconds."""
    if len(sys.modules) == len(_searched):
        return
    for name in sys.modules.copy().keys() - _searched:
        _searched.add(name)
        if name.partition(".")[0] in _FRAMEWORKS | _EVENT_LOOPS:
            values = list(getattr(sys.modules.get(name), "__dict__", {}).values())
            _theirs.update(value for value in values if type(value) is ContextVar)


def _default_of(variable: ContextVar[Any]) -> object:
    try:
        return Context().run(variable.get)
    except LookupError:
        return None


def _set(variable: ContextVar[Any], value: object, may_await: bool) -> None:
    variable.set(value)


def _baggage_in(context: Context) -> Mapping[str, object]:
    """OpenTelemetry's baggage. It is the application's, though it lies in one of that package's variables."""
    baggage = sys.modules.get("opentelemetry.baggage")
    # Another thread may be importing the module.
    get_all: Callable[[], Mapping[str, object]] | None = getattr(baggage, "get_all", None)
    return context.copy().run(get_all) if get_all else {}


def _is_bookkeeping(value: Any) -> bool:
    """Whether it is a framework's object, as in a variable that one of its classes or instances has made."""
    if type(value) is tuple:
        return bool(value) and all(map(_is_bookkeeping, value))
    return package_of(type(value)) in _FRAMEWORKS or is_a(value, decimal.Context)
