"""A support agent on pydantic-ai: `python -m examples.with_pydantic_ai [--direct]`."""

import asyncio

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from examples.scripted_model import scripted_model
from examples.support import TOOLS, proxy, serve_customers
from mcp_specproxy.library.pydantic_ai import Speculation


async def main(url: str) -> None:
    model = OpenAIChatModel("scripted", provider=OpenAIProvider(base_url=url, api_key="none"))
    agent = Agent(model, tools=TOOLS, capabilities=[Speculation(proxy)])

    async def answer(prompt: str) -> str:
        return (await agent.run(prompt)).output

    await serve_customers(answer)


if __name__ == "__main__":
    with scripted_model() as url:
        asyncio.run(main(url))
