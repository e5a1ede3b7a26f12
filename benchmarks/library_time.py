"""Task time with the library: direct, from the stream alone, by guessing alone, both, and with eager-tools.

    python -m benchmarks.library_time

A LangChain agent streams from a scripted model. Half the customers ask about one order, and half about three,
which takes turns of three calls. Each contender has a new store, and its first tasks are not counted.
"""

import argparse
import asyncio
import tempfile
import time
from random import Random
from statistics import mean

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

from examples import shop
from examples.scripted_model import prompt, scripted_model
from mcp_specproxy import SpecProxy
from mcp_specproxy.library.langchain import Speculation


def shop_tools(seconds, runs):
    async def work(result):
        runs.append(result)
        await asyncio.sleep(seconds * Random(str(result)).lognormvariate(0, 0.6))
        return result

    async def find_customer(email: str) -> str:
        """Find a customer."""
        return await work(shop.customer(email).customer_id)

    async def list_orders(customer_id: str) -> list[str]:
        """List a customer's orders."""
        return await work(shop.order_ids(customer_id))

    async def get_order(order_id: str) -> dict:
        """Look up an order."""
        return await work(vars(shop.order(order_id)))

    async def track_shipment(tracking_number: str) -> str:
        """Say where a parcel is."""
        return await work(shop.whereabouts(tracking_number))

    return [find_customer, list_orders, get_order, track_shipment]


def eager_tools(tools):
    from eager_tools_langgraph import eager_middleware

    class Eager:
        idempotent = True

        def __init__(self, function):
            self.name = function.__name__
            self._function = function

        async def __call__(self, arguments):
            return await self._function(**arguments)

    return eager_middleware({tool.__name__: Eager(tool) for tool in tools})


async def measure(options, url, predict, middleware):
    runs = []
    tools = shop_tools(options.tool, runs)
    model = ChatOpenAI(model="m", base_url=url, api_key="-", streaming=True)
    with tempfile.TemporaryDirectory() as state:
        async with SpecProxy(state_dir=state, predict=predict) as proxy:
            agent = create_agent(model, tools, middleware=middleware(proxy, tools))

            async def task(number):
                await asyncio.sleep(number % 8 / 4)
                started = time.monotonic()
                state = await agent.ainvoke({"messages": prompt(number, all_orders=number % 2 == 1)})
                return state["messages"][-1].text, time.monotonic() - started

            await asyncio.gather(*map(task, range(8)))
            runs.clear()
            answers, times = zip(*await asyncio.gather(*map(task, range(8, 8 + options.tasks))), strict=True)
    return answers, mean(times), len(runs) / options.tasks


async def main(options, url):
    def ours(stream):
        return lambda proxy, _: [Speculation(proxy, read_only="*", stream=stream)]

    contenders = {
        "Direct": (False, lambda *_: []),
        "eager-tools": (False, lambda _, tools: [eager_tools(tools)]),
        "From the stream alone": (False, ours(True)),
        "Guessing alone": (True, ours(False)),
        "Both": (True, ours(True)),
    }
    print("| | Mean task, s | Speed-up | Tool runs a task |\n|---|---|---|---|")
    direct = None
    for name, setup in contenders.items():
        answers, seconds, runs = await measure(options, url, *setup)
        direct = direct or (answers, seconds)
        assert answers == direct[0]
        print(f"| {name} | {seconds:.2f} | {direct[1] / seconds:.2f} | {runs:.1f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tasks", type=int, default=16)
    parser.add_argument("--think", type=float, default=0.8, help="the model's seconds before its first call")
    parser.add_argument("--call", type=float, default=0.3, help="its seconds to write each call")
    parser.add_argument("--tool", type=float, default=0.5, help="a tool's median seconds")
    options = parser.parse_args()
    with scripted_model(options.think, options.call) as url:
        asyncio.run(main(options, url))
