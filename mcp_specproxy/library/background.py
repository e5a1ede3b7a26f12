"""The library's work on the event loop: it owns the cores, and takes their events from any thread."""

import asyncio
import sys
from collections import deque
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context, copy_context
from typing import Any

import anyio

from mcp_specproxy.attach.holding import AttachingHook
from mcp_specproxy.calls import Call, JsonObject
from mcp_specproxy.clock import now
from mcp_specproxy.config.tools import ToolRule
from mcp_specproxy.context import UserPrompt
from mcp_specproxy.core.connection import Connection
from mcp_specproxy.core.conversations import Conversations, open_conversations
from mcp_specproxy.core.core import Core
from mcp_specproxy.core.interfaces import Execution, Executor
from mcp_specproxy.core.services import Services
from mcp_specproxy.errors import logger, survive
from mcp_specproxy.identity import Identity
from mcp_specproxy.library.adapter import FunctionAdapter
from mcp_specproxy.library.admission import Admission
from mcp_specproxy.library.conversation import Conversation
from mcp_specproxy.library.executor import FunctionExecutor, FunctionGuess, GuessTarget
from mcp_specproxy.library.surroundings import note_frameworks
from mcp_specproxy.library.tools import Tool
from mcp_specproxy.policy.decision import Facts
from mcp_specproxy.policy.policy import Policy
from mcp_specproxy.predict.loop import stored_predictors
from mcp_specproxy.predict.stream import StreamedCalls
from mcp_specproxy.telemetry.application import Providers

# With this many events waiting, the loop is blocked or far behind, and calls are no longer followed.
MAX_WAITING = 4096
# The loop gets its turn after this long, however many events wait.
SLICE_S = 0.001
NOT_RUNNING = (
    "SpecProxy %r is not running in this process, so nothing runs ahead. "
    "Run your agent inside `async with proxy:` or `with proxy:`."
)


class Background:
    """Knows the tools and the open conversations. `run` must be running for anything to be guessed."""

    def __init__(
        self,
        server: str,
        services: Services,
        *,
        threads: int,
        predicts: bool,
        providers: Providers,
    ) -> None:
        self.server = server
        self.services = services
        self.settings = services.config.server(server)
        self.policy: Policy | None = None
        """None unless it is running."""
        self.loop: asyncio.AbstractEventLoop | None = None
        self.resume: Callable[[], object] | None = None
        """Inside `with`, starts it again if it has stopped for a fork. It does not wait."""
        self.admission = Admission()
        self.has_adapter = False
        """Whether a framework may call its tools, under rules that only a run of an agent shows."""
        self.guesses: dict[Hashable, FunctionGuess] = {}
        self.open: dict[Hashable, Conversation] = {}
        """By key, the application's latest handle on each conversation."""
        self._threads = threads
        self._adapter = FunctionAdapter(self._executor, self.open, predicts=predicts, providers=providers)
        self._declared: dict[str, Tool] = {}
        self._shared: dict[str, Tool | None] = {}
        """The functions that any conversation may guess. None for a name that several have."""
        self._listed: dict[str, JsonObject] = {}
        self._waiting: deque[Callable[[], object]] = deque()
        self._is_woken = False
        self._is_working = False
        self._has_run = False
        self._has_warned = False
        self._wake = asyncio.Event()
        self._conversations: Conversations | None = None

    # Tools

    def add_tool(self, tool: Tool, conversation: Conversation | None) -> None:
        """Register a decorated function.

        One that is made in a conversation, or made again, may close over one user's credentials. So only a
        conversation that has defined or called it may guess it.
        """
        if conversation:
            conversation.tools[tool.name] = tool
        else:
            self._shared[tool.name] = None if tool.name in self._shared else tool
        self.declare(tool)

    def declare(self, tool: Tool) -> None:
        """Have the policy cover a function."""
        earlier = self._declared.get(tool.name)
        self._declared[tool.name] = tool
        # Frameworks make their tools anew for each run.
        if not (earlier and earlier.rule == tool.rule and self.knows(tool)):
            self.post(self._list_tools)

    def knows(self, tool: Tool) -> bool:
        """Whether the policy is about this function as it is now, and not another of its name."""
        declared = self._declared.get(tool.name)
        if declared is tool and self._listed.get(tool.name) != tool.definition:
            self.post(self._list_tools)
        is_alike = declared is tool or bool(declared and declared.rule == tool.rule)
        return is_alike and self._listed.get(tool.name) == tool.definition

    def _list_tools(self) -> None:
        assert self._conversations
        declared = dict(self._declared)
        rules = {name: (*self.settings.tools.get(name, ()), tool.rule) for name, tool in declared.items()}
        # A mode in the config says that a function does not write, not that a guess sees what a call would.
        on_probation = ToolRule.model_validate({"probation": self.settings.probation})
        rules["*"] = (*self.settings.tools.get("*", ()), on_probation)
        settings = self.settings.model_copy(update={"tools": self.settings.tools | rules})
        listed = {name: tool.definition for name, tool in declared.items()}
        self._conversations.set_tools(list(listed.values()), Facts(), settings)
        self.policy = self._conversations.connection.policy
        self._listed = listed

    def _executor(self, connection: Connection) -> Executor:
        return FunctionExecutor(connection, self._find_function, self.guesses, self.admission, self._threads)

    def _find_function(self, identity: Identity, name: str) -> GuessTarget | None:
        conversation = self.open.get(identity.key)
        if conversation is None or not conversation.is_open:
            return None
        offers = conversation.offers
        if offers is not None:
            offer = offers.get(name)
            return GuessTarget(conversation, offer.tool, offer) if offer and self.knows(offer.tool) else None
        tool = conversation.tools.get(name) or self._shared.get(name)
        # Before a run and after it, nothing shows whether the framework would ask for approval.
        if tool is None or (self.has_adapter and not tool.is_called_directly):
            return None
        return GuessTarget(conversation, tool, None) if self.knows(tool) else None

    # Events

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    @property
    def keeps_up(self) -> bool:
        return len(self._waiting) < MAX_WAITING

    def post(self, event: Callable[[], object]) -> bool:
        """Have something done on the loop, after all that was posted before. False if it is not running."""
        loop = self.loop
        if loop is None:
            will_resume = self.resume is not None and self.keeps_up
            if will_resume:
                self._waiting.append(event)
            return will_resume
        self._waiting.append(event)
        if not self._is_woken:
            self._is_woken = True
            with suppress(RuntimeError):
                call_soon = loop.call_soon if _running_loop() is loop else loop.call_soon_threadsafe
                call_soon(self._wake.set)
        return True

    def catch_up(self, seconds: float = float("inf")) -> None:
        """Do what has been posted, now, if this is a task on the loop."""
        is_on_the_loop = self.loop is not None and _running_loop() is self.loop
        if self._is_working or not is_on_the_loop or not asyncio.current_task():
            return
        self._is_working = True
        until = now() + seconds
        try:
            while self._waiting and now() < until:
                with survive("speculation"):
                    # Tasks that the core starts must not hold on to this caller's context.
                    Context().run(self._waiting.popleft())
        finally:
            self._is_working = False

    def core_of(self, conversation: Conversation) -> Core:
        assert self._conversations
        self.open[conversation.identity.key] = conversation
        core = self._conversations.for_call(conversation.identity)
        core.set_sight(conversation.sees_agent)
        return core

    def check_running(self, *, is_in_conversation: bool) -> None:
        """Start the proxy again after a fork, or warn once that it is being used but is not running."""
        if self.loop is not None:
            return
        if resume := self.resume:
            if is_in_conversation:
                resume()
        elif not self._has_warned and (is_in_conversation or not self._has_run):
            self._has_warned = True
            logger.warning(NOT_RUNNING, self.server)

    def opened(self) -> None:
        self.check_running(is_in_conversation=True)

    def prompted(self, conversation: Conversation, text: str) -> None:
        self.post(lambda: self.core_of(conversation).observe(UserPrompt(now(), text)))

    def expected(self, conversation: Conversation, tool: str, arguments: dict[str, Any]) -> None:
        def expect() -> None:
            if streamed := self.core_of(conversation).find(StreamedCalls):
                streamed.expect(Call(self.server, tool, arguments))

        self.post(expect)

    async def attachments(self, conversation: Conversation, room: int | None) -> list[str]:
        found: Future[list[str]] = Future()
        context = copy_context()

        def accepts(guess: Execution) -> bool:
            return isinstance(guess, FunctionGuess) and guess.holds_in(context)

        async def gather(core: Core) -> None:
            texts = []
            try:
                if hook := core.find(AttachingHook):
                    texts = await hook.texts(sys.maxsize if room is None else room, accepts)
            finally:
                found.set_result(texts)

        def begin() -> None:
            if found.set_running_or_notify_cancel():
                core = self.core_of(conversation)
                core.driver.start_task("attaching", gather, core)

        policy = self.policy
        if not (policy and policy.settings.attaches and self.post(begin)):
            return []
        # The proxy may stop meanwhile.
        with anyio.move_on_after(policy.settings.attachments.wait + 1):
            return await asyncio.wrap_future(found)
        return []

    def left(self, conversation: Conversation) -> None:
        def leave() -> None:
            if self._conversations and self.open.get(conversation.identity.key) is conversation:
                del self.open[conversation.identity.key]
                self._conversations.pause(conversation.identity)
                if not conversation.is_named:
                    self._conversations.end(conversation.identity)

        self.post(leave)

    # Running

    async def run(self, started: Callable[[], object], stop: asyncio.Event) -> None:
        """Work until `stop` is set, and then save."""
        self.services.store.keeps_connections = True
        await anyio.to_thread.run_sync(self._load)
        try:
            async with open_conversations(
                self.server, self.settings, self.services, self._adapter
            ) as conversations:
                self._conversations = conversations
                self._wake = asyncio.Event()
                self._is_woken = False
                self.loop = asyncio.get_running_loop()
                self._has_run = True
                self._wake.set()
                with survive("policy"):
                    self._list_tools()
                conversations.connection.start_task("speculation", self._work)
                started()
                try:
                    await stop.wait()
                finally:
                    self.policy = None
                    self.catch_up()
                    self.loop = None
        finally:
            self.open.clear()
            self._waiting.clear()
            self.services.store.close()

    def forked(self, services: Services) -> None:
        """Start afresh in a child process, which lacks the parent's threads and may not use its store."""
        self.services = services
        self.loop = None
        self.policy = None
        self._is_working = False
        self.guesses.clear()
        self.open.clear()
        self._waiting.clear()

    def _load(self) -> None:
        """Import and open all that is slow now, or it would take the interpreter from the first calls."""
        from mcp_specproxy.regexes import compiled

        compiled("")
        note_frameworks()
        stored_predictors(self.services, lambda: Policy(self.server, self.settings), "")

    async def _work(self) -> None:
        while True:
            await self._wake.wait()
            self._wake.clear()
            self._is_woken = False
            while self._waiting and self.loop:
                self.catch_up(SLICE_S)
                await anyio.lowlevel.checkpoint()


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None
