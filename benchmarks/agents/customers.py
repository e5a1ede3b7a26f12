"""Customers who talk to a support agent of a real framework, whose tools are MCP servers.

Each line on stdin is a JSON list of customers' numbers, and is answered with their answers and task times.
Every framework is in its default set-up, plus the conversation's name.
"""

import argparse
import asyncio
import json
import random
import sys
import time
from contextlib import AsyncExitStack

from examples.scripted_model import prompt


def named(number):
    return {"Specproxy-Conversation": f"c{number}"}


async def agents_sdk(options, stack):
    """A connection for each task, on which it lists the tools before each turn; or one that all share."""
    from agents import Agent, OpenAIChatCompletionsModel, Runner, set_tracing_disabled
    from agents.mcp import MCPServerStreamableHttp
    from openai import AsyncOpenAI

    set_tracing_disabled(True)
    client = await stack.enter_async_context(AsyncOpenAI(base_url=options.model, api_key="none"))
    model = OpenAIChatCompletionsModel("scripted", client)

    async def connect(stack, headers, **more):
        more["client_session_timeout_seconds"] = 60
        servers = [MCPServerStreamableHttp({"url": url, "headers": headers}, **more) for url in options.urls]
        return [await stack.enter_async_context(server) for server in servers]

    def meta(call):
        return {"user_id": f"user-{call.run_context.context}"}

    shared = await connect(stack, {}, tool_meta_resolver=meta) if options.one_session else None

    async def task(number, text):
        async with AsyncExitStack() as own:
            agent = Agent("support", model=model, mcp_servers=shared or await connect(own, named(number)))
            return (await Runner.run(agent, text, context=number)).final_output

    return task


async def langchain(options, stack):
    """langchain-mcp-adapters: a session for each call, which calls before it lists."""
    from langchain.agents import create_agent
    from langchain_mcp_adapters.client import MultiServerMCPClient
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model="scripted", base_url=options.model, api_key="none")

    async def task(number, text):
        servers = {url: {"transport": "http", "url": url, "headers": named(number)} for url in options.urls}
        agent = create_agent(model, await MultiServerMCPClient(servers).get_tools())
        return (await agent.ainvoke({"messages": text}))["messages"][-1].text

    return task


async def pydantic_ai(options, stack):
    """A connection for each task."""
    from pydantic_ai import Agent
    from pydantic_ai.mcp import MCPToolset
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    agent = Agent(OpenAIChatModel("scripted", provider=OpenAIProvider(options.model, "none")))

    async def task(number, text):
        toolsets = [MCPToolset(url, headers=named(number), init_timeout=60) for url in options.urls]
        return (await agent.run(text, toolsets=toolsets)).output

    return task


FRAMEWORKS = {"agents-sdk": agents_sdk, "langchain": langchain, "pydantic-ai": pydantic_ai}


async def main(options):
    async with AsyncExitStack() as stack:
        task = await FRAMEWORKS[options.framework](options, stack)
        room = asyncio.Semaphore(options.at_once)

        async def timed(number):
            async with room:
                await asyncio.sleep(random.Random(number).uniform(0, options.spread))
                started = time.monotonic()
                answer = await task(number, prompt(number, complains=options.writes and number % 2 == 1))
                return answer, time.monotonic() - started

        while line := await asyncio.to_thread(sys.stdin.readline):
            print(json.dumps(await asyncio.gather(*map(timed, json.loads(line)))), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("framework", choices=FRAMEWORKS)
    parser.add_argument("model")
    parser.add_argument("urls", nargs="+")
    parser.add_argument("--at-once", type=int, default=16)
    parser.add_argument("--spread", type=float, default=3, help="tasks begin within this many seconds")
    parser.add_argument("--one-session", action="store_true")
    parser.add_argument("--writes", action="store_true", help="every other customer ends with a write")
    asyncio.run(main(parser.parse_args()))
