"""What the frameworks' examples share: a shop's slow tools, and customers who ask about their orders."""

import asyncio
import json
import os
import sys
import time
from collections.abc import Awaitable, Callable

from examples import shop
from examples.scripted_model import prompt
from mcp_specproxy import SpecProxy

TOOL_S = float(os.environ.get("TOOL_S", "0.4"))

proxy = SpecProxy("shop", config={"defaults": {"barrier_scope": "conversation"}})


@proxy.tool(read_only=True)
async def find_customer(email: str) -> shop.Customer:
    """Find a customer by their email address."""
    await asyncio.sleep(TOOL_S)
    return shop.customer(email)


@proxy.tool(read_only=True)
async def list_orders(customer_id: str) -> list[str]:
    """List a customer's orders, newest first."""
    await asyncio.sleep(TOOL_S)
    return shop.order_ids(customer_id)


@proxy.tool(read_only=True)
async def get_order(order_id: str) -> shop.Order:
    """Look up an order."""
    await asyncio.sleep(TOOL_S)
    return shop.order(order_id)


@proxy.tool(read_only=True)
def track_shipment(tracking_number: str) -> str:
    """Say where a parcel is."""
    time.sleep(TOOL_S)
    return shop.whereabouts(tracking_number)


@proxy.tool()
async def create_ticket(order_id: str) -> str:
    """File a complaint about an order."""
    await asyncio.sleep(TOOL_S)
    return "Ticket filed."


TOOLS: list[Callable[..., object]] = [find_customer, list_orders, get_order, track_shipment, create_ticket]


async def serve_customers(answer: Callable[[str], Awaitable[str]]) -> None:
    """Answer ten customers. The first four teach the proxy, and take its tools through probation.

    With `--direct`, the proxy stays off, and says so once.
    """

    async def serve(number: int) -> None:
        started = time.monotonic()
        said = await answer(prompt(number, complains=number % 2 == 1))
        print(
            json.dumps({"customer": number, "answer": said, "seconds": round(time.monotonic() - started, 1)})
        )

    if "--direct" in sys.argv:
        await asyncio.gather(*map(serve, range(10)))
        return
    async with proxy:
        for numbers in range(2), range(2, 4), range(4, 10):
            await asyncio.gather(*map(serve, numbers))
