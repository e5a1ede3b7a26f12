"""A support agent on the OpenAI Agents SDK: `python -m examples.with_openai_agents [--direct]`."""

import asyncio

from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI

from examples.scripted_model import scripted_model
from examples.support import TOOLS, proxy, serve_customers
from mcp_specproxy.library.openai_agents import speculate


async def main(url: str) -> None:
    set_tracing_disabled(True)
    model = OpenAIChatCompletionsModel("scripted", AsyncOpenAI(base_url=url, api_key="none"))
    agent = Agent[None]("support", model=model, tools=[function_tool(tool) for tool in TOOLS])
    speculate(agent, proxy)

    async def answer(prompt: str) -> str:
        result = Runner.run_streamed(agent, prompt)
        async for _ in result.stream_events():
            pass
        return str(result.final_output)

    await serve_customers(answer)


if __name__ == "__main__":
    with scripted_model() as url:
        asyncio.run(main(url))
