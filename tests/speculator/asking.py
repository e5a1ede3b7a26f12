"""Asking one speculator directly, as one conversation does."""

from contextlib import asynccontextmanager

from mcp_specproxy.predict.model.catalog import PromptCatalog
from mcp_specproxy.predict.model.prompt import ChatTurn, Moment, Question
from mcp_specproxy.predict.model.speculator import Speculator, Usage
from mcp_specproxy.redaction import Redactor
from tests.speculator.scripted import Reply
from tests.speculator.session import TOOLS, settings

TURNS = [ChatTurn("user", "User: a lamp"), ChatTurn("assistant", "a call"), ChatTurn("user", "its result")]


def question_about(tools):
    return Question.build(PromptCatalog(tools, Redactor()), TURNS, Moment.THINKING, 3)


QUESTION = question_about(TOOLS)


def refusal(message, status=400):
    return Reply({"error": {"message": message, "type": "invalid_request_error"}}, status)


@asynccontextmanager
async def speculator_at(server, now=0.0, **options):
    speculator = Speculator(settings(server.url, **options), Usage(), lambda: now)
    try:
        yield speculator
    finally:
        await speculator.connection.aclose()


async def ask(server, question=QUESTION, **options):
    """Ask in a conversation of its own."""
    async with speculator_at(server, **options) as speculator:
        return await speculator.ask(question)
