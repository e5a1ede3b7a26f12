"""A shop's session, told to a model predictor."""

import json
from contextlib import asynccontextmanager
from itertools import count

from mcp_specproxy.calls import Call
from mcp_specproxy.config.models import SpeculatorSettings
from mcp_specproxy.config.servers import ServerSettings
from mcp_specproxy.context import CallEnded, CallStarted, ToolsListed, UserPrompt
from mcp_specproxy.policy.policy import Policy
from mcp_specproxy.predict.model.predictor import ModelPredictor
from tests.speculator.scripted import ScriptedServer


def tool(name, parameter, **optional):
    properties = {parameter: {"type": "string"}, **optional}
    return {
        "name": name,
        "inputSchema": {"type": "object", "properties": properties, "required": [parameter]},
    }


TOOLS = ToolsListed(
    [
        tool("search", "query", limit={"type": "integer", "default": 10}),
        tool("get_item", "item_id"),
        tool("delete_item", "item_id"),
    ],
    frozenset(["search", "get_item"]),
)
POLICY = Policy("shop", ServerSettings(tools=dict.fromkeys(TOOLS.eligible, "full")), TOOLS.tools)
SEARCH = ("search", {"query": "red lamp"})
ITEM = ("get_item", {"item_id": "i-1"})


def settings(url, **more):
    return SpeculatorSettings(**{"provider": "openai", "model": "m", "base_url": url, **more})


class Session:
    def __init__(self, *models, outcomes=None):
        self.now = 0.0
        self.model = ModelPredictor(
            "shop", models, lambda call: POLICY.decide(call).key, clock=lambda: self.now, outcomes=outcomes
        )
        self.model.observe(TOOLS)
        self._ids = count(1)

    def prompt(self, text="Find me a red lamp like i-1"):
        self.model.observe(UserPrompt(0, text))

    def start(self, tool, arguments, server="shop"):
        started = CallStarted(0, next(self._ids), Call(server, tool, arguments), tool == "delete_item")
        self.model.observe(started)
        return started

    def call(self, tool, arguments, returns="ok", server="shop"):
        started = self.start(tool, arguments, server)
        text = returns if isinstance(returns, str) else json.dumps(returns)
        self.model.observe(
            CallEnded(0, started.call_id, started.call, {"content": [{"type": "text", "text": text}]})
        )

    async def guesses(self, effort=1):
        return (await self.model.predict(effort)).guesses

    async def calls(self):
        return [(guess.call.tool, guess.call.arguments) for guess in await self.guesses()]


@asynccontextmanager
async def session_of(*models, outcomes=None):
    session = Session(*models, outcomes=outcomes)
    try:
        session.prompt()
        yield session
    finally:
        await session.model.aclose()


@asynccontextmanager
async def scripted_session(*replies, **options):
    with ScriptedServer(*replies) as server:
        async with session_of(settings(server.url, **options)) as session:
            yield session, server
