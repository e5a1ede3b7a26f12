"""A support agent on LangChain and LangGraph: `python -m examples.with_langchain [--direct]`."""

import asyncio

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from pydantic import SecretStr

from examples.scripted_model import scripted_model
from examples.support import TOOLS, proxy, serve_customers
from mcp_specproxy.library.langchain import Speculation


async def main(url: str) -> None:
    model = ChatOpenAI(model="scripted", base_url=url, api_key=SecretStr("none"), streaming=True)
    agent = create_agent(model, TOOLS, middleware=[Speculation(proxy)])

    async def answer(prompt: str) -> str:
        state = await agent.ainvoke({"messages": [{"role": "user", "content": prompt}]})
        return str(state["messages"][-1].text)

    await serve_customers(answer)


if __name__ == "__main__":
    with scripted_model() as url:
        asyncio.run(main(url))
