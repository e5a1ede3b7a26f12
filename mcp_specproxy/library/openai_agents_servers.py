"""Following the calls that the OpenAI Agents SDK makes to an MCP server."""

from dataclasses import dataclass
from typing import Any

from agents import FunctionTool
from agents.mcp import MCPServer

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.library.calls import FunctionCall, call_async
from mcp_specproxy.library.proxy import SpecProxy
from mcp_specproxy.library.runs import UNSEEN, AdapterOptions
from mcp_specproxy.library.tools import Tool

_FOLLOWER = "_specproxy_follower"


def mcp_tool(server: MCPServer, given: FunctionTool, options: AdapterOptions) -> Tool:
    """The library's tool for one of the server's. From now on the server's calls are followed."""
    follower: _ServerFollower = vars(server).get(_FOLLOWER) or _ServerFollower(server, options.proxy)
    hints = given.mcp_annotations.model_dump(by_alias=True) if given.mcp_annotations else {}
    # The SDK may show the model another name than the server's.
    binding = getattr(given, "_mcp_tool_binding", None)
    name = binding[1] if binding else given.name
    return follower.tool(options, name, given, is_hinted=hints.get("readOnlyHint") is True)


@dataclass(frozen=True, slots=True)
class _Meta:
    """A call's `_meta`. The SDK makes one for each call and keeps none, so a guess may have it."""

    entries: JsonObject | None = None


_NO_META = _Meta()


class _ServerFollower:
    """Takes the place of an MCP server's `call_tool`, below the SDK's handling of errors."""

    def __init__(self, server: MCPServer, proxy: SpecProxy) -> None:
        self._call_tool = server.call_tool
        self._proxy = proxy
        self._server = server
        self._tools: dict[str, Tool] = {}
        self._listed: dict[str, object] = {}
        proxy.background.admission.sharing.declare([_Meta])
        vars(server).update({_FOLLOWER: self, "call_tool": self.call_tool})

    def tool(self, options: AdapterOptions, name: str, given: FunctionTool, *, is_hinted: bool) -> Tool:
        async def call(meta: _Meta, /, **arguments: Any) -> Any:
            return await self._send(name, arguments, meta.entries)

        async def call_without_meta(meta: _Meta = _NO_META, /, **arguments: Any) -> Any:
            return await call(meta, **arguments)

        schema = given.params_json_schema
        if self._listed.get(name) != (schema, is_hinted):
            self._listed[name] = schema, is_hinted
            # Where each call gets its user's `_meta`, no guess may go out before the first call has shown it.
            function = call if self._server.tool_meta_resolver else call_without_meta
            function.__doc__ = given.description
            self._tools[name] = options.tool(
                function, given.name, is_hinted_read_only=is_hinted, schema=schema
            )
            self._tools[name].family = self
        return self._tools[name]

    async def call_tool(
        self, tool_name: str, arguments: JsonObject | None, meta: JsonObject | None = None
    ) -> Any:
        tool = self._tools.get(tool_name)
        if tool and arguments is not None:
            return await call_async(self._proxy.background, tool, (_Meta(meta),), arguments)
        with FunctionCall(self._proxy.background, UNSEEN, (), arguments or {}):
            return await self._send(tool_name, arguments, meta)

    async def _send(self, name: str, arguments: JsonObject | None, meta: JsonObject | None) -> Any:
        return await self._call_tool(name, arguments, **({} if meta is None else {"meta": meta}))
