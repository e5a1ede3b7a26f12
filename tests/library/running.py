"""Steering the library in tests: `Conversation.expect` decides exactly what runs ahead."""

import asyncio

from mcp_specproxy.library.conversation import CallScope, inside
from mcp_specproxy.reports.summary import summarize
from mcp_specproxy.store.database import opened_store
from mcp_specproxy.store.ledger import Selection
from tests.support.wire import PATIENCE_S

# Instant functions would otherwise be judged not worth a guess, and a busy machine makes pauses long.
# Tools that say who has run them would fail probation.
CONFIG = {"defaults": {"min_duration": 0, "eagerness": "eager", "sees_agent": True, "probation": 0}}


def is_guess():
    return inside.get() is CallScope.GUESS


def who():
    return "guess" if is_guess() else "real"


async def until(condition):
    async with asyncio.timeout(PATIENCE_S):
        while not condition():
            await asyncio.sleep(0.002)


def guesses(proxy):
    return list(proxy.background.guesses.values())


async def run_ahead(proxy, conversation, tool, *, finish=True, **arguments):
    before = guesses(proxy)
    conversation.expect(tool, arguments)
    await until(
        lambda: any(one not in before and (one.outcome.done() or not finish) for one in guesses(proxy))
    )
    await settle()


async def try_ahead(proxy, conversation, tool, **arguments):
    """As `run_ahead`, where the guess may be refused or stopped."""
    conversation.expect(tool, arguments)
    await settle()
    await until(lambda: all(one.outcome.done() for one in guesses(proxy)))
    await settle()


def summary(proxy):
    """What `stats` shows, once the proxy has stopped."""
    with opened_store(proxy.background.services.state) as database:
        return summarize(database, Selection(0, None, None))


def explained(proxy):
    """The reason and the fix of each miss that `stats` explains, as one text."""
    return "\n".join(f"{cause.call}: {cause.detail} | {cause.fix}" for cause in summary(proxy).causes)


async def settle():
    """Let the loop do all that it can do without a thread or a timer."""
    for _ in range(30):
        await asyncio.sleep(0)
