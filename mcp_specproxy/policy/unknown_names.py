"""Finding the names in a server's config that its tool list does not have, and that so have no effect."""

from collections.abc import Collection, Iterator, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase

from mcp_specproxy.calls import JsonObject, as_object
from mcp_specproxy.config.servers import ServerSettings


def nearest(name: str, known: Collection[str]) -> str:
    """A question to end a sentence with, if one of the known names is close. Otherwise empty."""
    close = get_close_matches(name, known, n=1)
    return f"; did you mean `{close[0]}`?" if close else ""


def unknown_names(settings: ServerSettings, tools: Sequence[JsonObject]) -> Iterator[str]:
    """A sentence for each such name. `settings` must lack the defaults, which are for other servers too."""
    arguments_of = {
        tool["name"]: as_object(as_object(tool.get("inputSchema")).get("properties")) for tool in tools
    }

    def check_tool(place: str, glob: str) -> Iterator[str]:
        if glob not in arguments_of and not any(fnmatchcase(name, glob) for name in arguments_of):
            yield f"`{place}` names `{glob}`, but there is no such tool{nearest(glob, arguments_of)}"

    def check_arguments(place: str, tool: str, paths: Collection[str]) -> Iterator[str]:
        declared = arguments_of.get(tool)
        for path in paths:
            if declared and path not in declared and path.partition(".")[0] not in declared:
                yield f"`{place}` names `{path}`, but {tool} has no such argument{nearest(path, declared)}"

    for glob, tool_rules in settings.tools.items():
        yield from check_tool("tools", glob)
        for tool_rule in tool_rules:
            yield from check_arguments("when", glob, tool_rule.when)
            yield from check_arguments("keys", glob, tool_rule.keys)
    for rule in settings.rules:
        # With a slash, it is another server's.
        if "/" not in rule.after:
            yield from check_tool("after", rule.after)
        yield from check_tool("call", rule.call)
        yield from check_arguments("take", rule.call, [name.removesuffix("?") for name in rule.take])
        yield from check_arguments("arguments", rule.call, rule.arguments)
