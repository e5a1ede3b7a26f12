"""Calls with `_meta`, over stdio and through a gateway."""

from contextlib import asynccontextmanager

from tests.remote.peer import connected, text
from tests.support.scripted import SETTINGS
from tests.support.wire import text_of

NAME = "specproxy/conversation"


def call(client, meta, tool, **arguments):
    return text_of(client.request("tools/call", name=tool, arguments=arguments, _meta=meta)["result"])


def prefetch(server, client, meta, item):
    """Make the proxy guess `get(item)` in the conversation of this `_meta`, and return the guess."""
    before = len(server.guesses("get", item))
    call(client, meta, "list", ids=[item])
    server.await_answer(guess := server.await_guess(item, count=before + 1))
    client.request("ping")
    return guess


def entry(server, **settings):
    """A scripted server's entry in a gateway's config."""
    return {**SETTINGS, "command": server.command[0], "args": server.command[1:], **settings}


@asynccontextmanager
async def session(gateway, name=None, *, server="s", headers=None, modern=False, **capabilities):
    headers = {**({"Specproxy-Conversation": name} if name else {}), **(headers or {})}
    async with connected(gateway.url(server), headers, modern=modern) as peer:
        await peer.open(**capabilities)
        yield peer


async def ask(peer, tool, meta=(), **arguments):
    return text(await peer.ask("tools/call", _meta=meta, name=tool, arguments=arguments))


async def ask_once(gateway, name, tool, meta=(), *, server="s", **arguments):
    """One call on a session of its own."""
    async with session(gateway, name, server=server) as peer:
        return await ask(peer, tool, meta, **arguments)


def process_of(server, item):
    """The processes that were asked about this item."""
    return {entry["pid"] for entry in server.log() if f'"{item}"' in entry.get("raw", "")}
