"""A conversation as the application sees it, and the context variables that lead a call to it."""

import asyncio
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from enum import Enum, auto
from typing import Any, Protocol, Self

from mcp_specproxy.attach.announcement import announcement, mark_for
from mcp_specproxy.identity import Identity, digest, short_name
from mcp_specproxy.library.admission import OfferedTool
from mcp_specproxy.library.stand_ins import Lender
from mcp_specproxy.library.tools import Injected, Tool


class Listener(Protocol):
    """Hears from conversations, on any thread."""

    def opened(self) -> None: ...

    def prompted(self, conversation: "Conversation", text: str) -> None: ...

    def expected(self, conversation: "Conversation", tool: str, arguments: dict[str, Any]) -> None: ...

    async def attachments(self, conversation: "Conversation", room: int | None) -> list[str]: ...

    def left(self, conversation: "Conversation") -> None: ...


class CallScope(Enum):
    """What kind of tool call the code is running in."""

    NOTHING = auto()
    FRAMEWORK = auto()
    """A framework with an adapter is on its way to call a tool."""
    REAL_CALL = auto()
    GUESS = auto()


current: "ContextVar[Conversation | None]" = ContextVar("specproxy_conversation", default=None)
inside: ContextVar[CallScope] = ContextVar("specproxy_inside", default=CallScope.NOTHING)
lender: ContextVar[Lender] = ContextVar("specproxy_lender")
"""Set inside a guess, which it can stop."""


def enter_scope(scope: CallScope) -> CallScope:
    """Set `inside`, and return what it was. Whatever a guess runs stays inside that guess."""
    outer = inside.get()
    if outer is not CallScope.GUESS:
        inside.set(scope)
    return outer


class Conversation:
    """One agent at one task. Use it with `async with` or `with`; `SpecProxy.conversation` makes one.

    Calls made in the block belong to it, also from tasks and from `asyncio.to_thread`. When the block ends
    its guesses are dropped. What it has seen is kept under its name, for the next block, until it is idle.
    """

    def __init__(self, listener: "Listener", name: str | None, user: object) -> None:
        self.is_named = name is not None
        self.is_open = False
        self.name = secrets.token_hex(8) if name is None else str(name)
        self.identity = Identity("given", short_name(self.name), "" if user is None else digest(user))
        self.listener = listener
        self.injected = Injected()
        self.tools: dict[str, Tool] = {}
        """The functions that the application has defined or called in it."""
        self.offers: dict[str, OfferedTool] | None = None
        """While a framework runs an agent, the tools that its model may call. Only these are guessed."""
        self.sees_agent = False
        """Whether a framework shows every tool that the agent can use. If not, a long pause may hide one."""
        self.context = copy_context()
        self.loop: asyncio.AbstractEventLoop | None = None
        self._outer: list[tuple[Conversation | None, CallScope]] = []

    def prompt(self, text: str) -> None:
        """Pass on what the user has said. The first calls are often guessed from it."""
        if not isinstance(text, str):
            raise TypeError(f"a prompt is a str, not {type(text).__name__}")
        if self.is_open:
            self.note_context()
            self.listener.prompted(self, text)

    def expect(self, tool: str, arguments: dict[str, Any]) -> None:
        """The model has written this call, and is still writing others. If it is a read, it starts now."""
        if self.is_open:
            self.listener.expected(self, tool, arguments)

    async def attachments(self, room: int | None = None) -> list[str]:
        """The results that the model is likely to ask for next, as texts of at most `room` characters.

        Call it right after `prompt` or a read. It is empty unless the config or a tool has `attach`.
        """
        return await self.listener.attachments(self, room) if self.is_open else []

    @property
    def instructions(self) -> str:
        """What to add to the system prompt of a model that is shown this conversation's `attachments`."""
        return announcement(mark_for(self.identity.name))

    def note_context(self) -> None:
        """Have later guesses run with the context variables of this moment, and on this event loop."""
        self.context = copy_context()
        with suppress(RuntimeError):
            self.loop = asyncio.get_running_loop()

    def open(self) -> None:
        """Begin to follow its calls. Inside a guess it stays closed, so that has no guesses of its own."""
        if inside.get() is not CallScope.GUESS:
            self.is_open = True
            self.note_context()
            self.listener.opened()

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self.listener.left(self)

    @contextmanager
    def as_current(self) -> Iterator[None]:
        """Make it current while a framework calls one tool. It stays open afterwards."""
        outer = current.get()
        was_inside = enter_scope(CallScope.FRAMEWORK)
        current.set(self)
        try:
            yield
        finally:
            current.set(outer)
            inside.set(was_inside)

    def __enter__(self) -> Self:
        # A tool may run an agent of its own.
        self._outer.append((current.get(), enter_scope(CallScope.NOTHING)))
        current.set(self)
        self.open()
        return self

    def __exit__(self, *_: object) -> None:
        outer, was_inside = self._outer.pop()
        current.set(outer)
        inside.set(was_inside)
        if not self._outer:
            self.close()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()
