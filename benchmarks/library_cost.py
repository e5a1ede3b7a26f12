"""What the library costs: on a call that was not guessed, and to the event loop with many conversations.

python -m benchmarks.library_cost
"""

import argparse
import asyncio
import random
import tempfile
import time
from statistics import mean, median, quantiles

from examples import shop
from mcp_specproxy import SpecProxy


async def unguessed(proxy, calls):
    async def read(key: int, kind: str = "a") -> dict:
        return {"key": key}

    def plain(key: int, kind: str = "a") -> dict:
        return {"key": key}

    async def timed(function):
        times = []
        for _ in range(calls):
            key = random.getrandbits(60)
            started = time.perf_counter()
            result = function(key)
            if asyncio.iscoroutine(result):
                await result
            times.append(1000 * (time.perf_counter() - started))
            await asyncio.sleep(0.002)
        return times

    def in_thread(function):
        return asyncio.to_thread(lambda: asyncio.run(timed(function)))

    cases = {
        "An async read": (read, True, timed),
        "A plain read, on the loop's thread": (plain, True, timed),
        "A plain read, on another thread": (plain, True, in_thread),
        "An async write": (read, False, timed),
    }
    print("| Added to a call, ms | Median | Mean | p99 |\n|---|---|---|---|")
    for number, (name, (function, read_only, run)) in enumerate(cases.items()):
        tool = proxy.tool(read_only=read_only, name=f"tool{number}")(function)
        async with proxy.conversation():
            bare = median(await run(function))
            ours = await run(tool)
        figures = median(ours), mean(ours), quantiles(ours, n=100)[-1]
        print(f"| {name} |", " | ".join(f"{figure - bare:.2f}" for figure in figures), "|")


async def crowd(proxy, conversations, seconds, think):
    """The lateness of a timer in milliseconds, and the share of follow-up reads that hit."""

    def tool(function, name):
        async def call(key: str):
            await asyncio.sleep(0.3)
            return function(key)

        return proxy.tool(read_only=True, name=name)(call) if proxy else call

    find = tool(shop.customer, "find_customer")
    orders = tool(shop.order_ids, "list_orders")
    order = tool(shop.order, "get_order")
    track = tool(shop.whereabouts, "track_shipment")
    hits = []
    late = []
    end = time.monotonic() + seconds

    async def step(function, key):
        await asyncio.sleep(random.uniform(0.5 * think, 1.5 * think))
        started = time.monotonic()
        result = await function(key)
        hits.extend([time.monotonic() - started < 0.15] if function is not find else [])
        return result

    async def task(email):
        customer = await step(find, email)
        latest = (await step(orders, customer.customer_id))[0]
        await step(track, (await step(order, latest)).tracking_number)

    async def customers():
        while time.monotonic() < end:
            email = f"u{random.getrandbits(32)}@example.com"
            if proxy is None:
                await task(email)
                continue
            async with proxy.conversation(email) as conversation:
                await asyncio.sleep(random.uniform(0, think))
                conversation.prompt(f"Where is my latest order? My email is {email}.")
                await task(email)

    async def watch():
        while time.monotonic() < end:
            due = time.perf_counter() + 0.002
            await asyncio.sleep(0.002)
            late.append(1000 * (time.perf_counter() - due))

    async def after(delay, work):
        await asyncio.sleep(delay)
        await work()

    await asyncio.gather(watch(), *(after(random.uniform(0, think), customers) for _ in range(conversations)))
    return late, mean(hits)


async def main(options):
    with tempfile.TemporaryDirectory() as state:
        async with SpecProxy("calls", state_dir=state) as proxy:
            await unguessed(proxy, options.calls)
        print(
            f"\n| {options.conversations} conversations: the loop's delay, ms | Median | p99 | Most | Hits |"
        )
        print("|---" * 5 + "|")
        async with SpecProxy("crowd", state_dir=state) as proxy:
            for name, used in ("Direct", None), ("With the library", proxy):
                late, hits = await crowd(used, options.conversations, options.seconds, options.think)
                figures = median(late), quantiles(late, n=100)[-1], max(late)
                print(f"| {name} |", " | ".join(f"{figure:.1f}" for figure in figures), f"| {hits:.0%} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--calls", type=int, default=500)
    parser.add_argument("--conversations", type=int, default=200)
    parser.add_argument("--seconds", type=float, default=15)
    parser.add_argument("--think", type=float, default=1.5, help="the model's mean seconds for each turn")
    asyncio.run(main(parser.parse_args()))
