"""How a call that nobody guessed differs from the guess that came closest."""

from collections.abc import Sequence
from dataclasses import replace

from mcp_specproxy.calls import Call, as_object, texts_in
from mcp_specproxy.policy.policy import MAX_EXPLAINED_CHARS, Policy

MAX_NAMED = 4


def nearest_difference(policy: Policy, call: Call, guesses: Sequence[Call]) -> str:
    """The arguments in which the nearest guess differed, in words. It names no value."""
    if not guesses or sum(map(len, texts_in(call.arguments))) > MAX_EXPLAINED_CHARS:
        return ""
    nearest = min(guesses, key=lambda guess: len(_differing(call, guess)))
    # A client can make up a name, which may then be data.
    declared = as_object(as_object(policy.tool(call.tool).definition.get("inputSchema")).get("properties"))
    known = [name for name in _differing(call, nearest) if name in declared or name in nearest.arguments]
    key = policy.decide(call).key
    names = [
        f"`{name}`" for name in known[:MAX_NAMED] if policy.decide(_taking(call, nearest, name)).key != key
    ]
    return f"the nearest guess differed in {', '.join(names)}" if names else ""


def _differing(call: Call, guess: Call) -> list[str]:
    names = call.arguments.keys() | guess.arguments.keys()
    return sorted(name for name in names if call.arguments.get(name) != guess.arguments.get(name))


def _taking(call: Call, guess: Call, name: str) -> Call:
    """The call with one argument as the guess has it. Another spelling of the same value keeps the key."""
    arguments = {other: value for other, value in call.arguments.items() if other != name}
    if name in guess.arguments:
        arguments[name] = guess.arguments[name]
    return replace(call, arguments=arguments)
