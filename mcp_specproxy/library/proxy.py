"""`SpecProxy`, the library's entry point."""

import asyncio
import functools
import inspect
import os
import sys
import threading
from collections.abc import Callable, Iterable, Mapping
from contextvars import Context
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast
from weakref import WeakSet

from pydantic import ValidationError

from mcp_specproxy.barriers.domains import FileDomains
from mcp_specproxy.config.load import load_config
from mcp_specproxy.config.location import named_config
from mcp_specproxy.config.root import Config
from mcp_specproxy.core.services import Services
from mcp_specproxy.errors import UserError
from mcp_specproxy.faults import count_faults_in
from mcp_specproxy.library.background import Background
from mcp_specproxy.library.calls import call_async, call_plain
from mcp_specproxy.library.conversation import Conversation, current
from mcp_specproxy.library.own_thread import OwnThread
from mcp_specproxy.library.tools import Tool, problems_in
from mcp_specproxy.state import state_dir as find_state_dir
from mcp_specproxy.store.lazy import Store
from mcp_specproxy.telemetry.application import Providers

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import TracerProvider

Function = TypeVar("Function", bound=Callable[..., Any])
TOOL_ATTRIBUTE = "__specproxy_tool__"
# Stopping takes longer only while the store is locked.
FORK_PATIENCE_S = 5.0


class SpecProxy:
    """Runs an agent's likely next calls of Python functions while its model thinks.

    It works inside `async with`, or inside `with`, which gives it a thread of its own. Outside those, its
    tools are plain functions. After a fork inside `with`, it goes on in both processes.

    Args:
        name: The name of its entry under `servers` in the config, and in `stats`.
        config: A YAML file, or the same as a mapping. Default: the file in `SPECPROXY_CONFIG`, if any.
        state_dir: Where patterns and statistics are kept. Default: as for the `specproxy` command.
        threads: The most guesses at plain functions that run at once.
        predict: With False, only calls that are given to `Conversation.expect` start early.
        tracer_provider: Default: the application's global one.
        meter_provider: Default: the application's global one.

    Raises:
        UserError: the config is wrong.
    """

    def __init__(
        self,
        name: str = "python",
        *,
        config: str | os.PathLike[str] | Mapping[str, Any] | Config | None = None,
        state_dir: str | os.PathLike[str] | None = None,
        threads: int = 16,
        predict: bool = True,
        tracer_provider: "TracerProvider | None" = None,
        meter_provider: "MeterProvider | None" = None,
    ) -> None:
        services = _services(_config_of(config), find_state_dir(state_dir))
        self.background = Background(
            name,
            services,
            threads=threads,
            predicts=predict,
            providers=Providers(tracer_provider, meter_provider),
        )
        """Internal."""
        self._task: asyncio.Task[None] | None = None
        self._stop = asyncio.Event()
        self._thread: OwnThread | None = None
        _proxies.add(self)

    def __deepcopy__(self, memo: object) -> Self:
        """A copy of an agent goes on using the same proxy."""
        return self

    def share(self, *types: type) -> None:
        """Let guesses have objects of these types, which they otherwise get only if they are immutable.

        This promises that read-only tools leave such an object unchanged, that several calls may use it at
        once, and that a call may be cancelled while it does. A connection pool or an HTTP client is so; a
        database's session is not.
        """
        for kind in types:
            if not isinstance(kind, type):
                raise TypeError(f"`share` takes classes, not a {type(kind).__name__} object")
        self.background.admission.sharing.declare(types)
        self.background.admission.met.clear()

    def tool(
        self,
        *,
        read_only: bool = False,
        name: str | None = None,
        injected: Iterable[str] | str = (),
        any_thread: bool = False,
        **rule: Any,
    ) -> Callable[[Function], Function]:
        """A decorator that makes a function a tool. The function keeps its name, signature and results.

        Args:
            read_only: Whether it may run ahead. Any other tool never does, and is a barrier.
            name: Default: the function's.
            injected: Parameters that the model does not write, besides those whose types show it.
            any_thread: Whether a plain function gives the same answer on any thread. It does not if it uses
                its thread's locals, connection or transaction, as Django's ORM does.
            **rule: Any setting of a tool's rule in the config, such as `ttl`, `price` or `invalidates`.
        """
        names = as_names(injected)

        def decorate(function: Function) -> Function:
            own_name = name or getattr(function, "__name__", type(function).__name__)
            inner = inspect.unwrap(function)
            if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
                raise TypeError(f"{own_name} is a generator, whose work goes on after its call has returned")
            tool = Tool(
                function, own_name, read_only=read_only, rule=rule, injected=names, any_thread=any_thread
            )
            self.background.add_tool(tool, current.get())
            return cast(Function, followed(self.background, tool))

        return decorate

    def conversation(self, name: str | None = None, *, user: object = None) -> Conversation:
        """A conversation, to be used with `async with` or `with`.

        Args:
            name: Blocks with one name share what they have seen. Without one, it ends with its block.
            user: An id of its user. What one user's calls teach is then not guessed for another.
        """
        return Conversation(self.background, name, user)

    async def __aenter__(self) -> Self:
        if self._task:
            raise RuntimeError("this SpecProxy is running already")
        count_faults_in(self.background.services.state)
        started = asyncio.get_running_loop().create_future()
        self._stop = asyncio.Event()
        # In a task of its own, so that the application's exceptions pass through no task group.
        work = self.background.run(lambda: started.set_result(None), self._stop)
        task = asyncio.create_task(work, name="specproxy", context=Context())
        self._task = task
        try:
            await asyncio.wait([started, task], return_when=asyncio.FIRST_COMPLETED)
            if task.done():
                task.result()
        except BaseException:
            self._task = None
            task.cancel()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        task = self._task
        self._task = None
        self._stop.set()
        if task:
            await asyncio.shield(task)

    def __enter__(self) -> Self:
        thread = OwnThread(self)
        thread.start().result()
        self._thread = thread
        self.background.resume = self._resume
        return self

    def __exit__(self, *_: object) -> None:
        thread = self._thread
        self._thread = None
        self.background.resume = None
        if thread:
            thread.stop()

    def _before_fork(self) -> None:
        """Stop its thread, which would leave its locks taken in the child. Each process starts it anew."""
        if self._thread:
            self._thread.stop(FORK_PATIENCE_S)

    def _resume(self) -> None:
        if self._thread and _forking.acquire(blocking=False):
            try:
                self._thread.start()
            finally:
                _forking.release()

    def _in_child(self) -> None:
        old = self.background.services
        self.background.forked(_services(old.config, old.state))
        self._task = None


def _before_fork() -> None:
    _forking.acquire()
    for proxy in list(_proxies):
        proxy._before_fork()


def _in_child() -> None:
    _forking.release()
    for proxy in list(_proxies):
        proxy._in_child()


_proxies: WeakSet[SpecProxy] = WeakSet()
_forking = threading.Lock()
if sys.platform != "win32":
    os.register_at_fork(before=_before_fork, after_in_parent=_forking.release, after_in_child=_in_child)


def followed(background: Background, tool: Tool) -> Callable[..., Any]:
    """The tool's function, with its calls shown to the core."""

    async def run_async(*args: Any, **kwargs: Any) -> Any:
        return await call_async(background, tool, args, kwargs)

    def run_plain(*args: Any, **kwargs: Any) -> Any:
        return call_plain(background, tool, args, kwargs)

    wrapper = functools.wraps(tool.function)(run_async if tool.is_async else run_plain)
    setattr(wrapper, TOOL_ATTRIBUTE, tool)
    tool.wrapper = wrapper
    return wrapper


def as_names(given: Iterable[str] | str) -> list[str]:
    """An argument that is one name, or several, as a list."""
    return [given] if isinstance(given, str) else list(given)


def _services(config: Config, state: Path) -> Services:
    return Services(config, state, Store(state, config.store), FileDomains(state))


def _config_of(given: str | os.PathLike[str] | Mapping[str, Any] | Config | None) -> Config:
    if isinstance(given, Config):
        return given
    if not isinstance(given, Mapping):
        path = named_config(given)
        return load_config(path) if path else Config()
    try:
        return Config.model_validate(dict(given))
    except ValidationError as error:
        raise UserError(f"the config is wrong: {'; '.join(problems_in(error))}") from None
