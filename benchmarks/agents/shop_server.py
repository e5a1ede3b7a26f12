"""The example shop as MCP servers of the Python SDK: `python -m benchmarks.agents.shop_server SECONDS`.

It prints its origin. `/shop/mcp` has every tool, and `/orders/mcp` and `/parcels/mcp` have some each.
"""

import random
import socket
import sys
from contextlib import AsyncExitStack, asynccontextmanager

import anyio
import uvicorn
from mcp.server import MCPServer
from mcp.types import ToolAnnotations
from starlette.applications import Starlette
from starlette.routing import Mount

from examples import shop


async def work():
    await anyio.sleep(float(sys.argv[1]) * random.lognormvariate(0, 0.25))


async def find_customer(email: str) -> shop.Customer:
    await work()
    return shop.customer(email)


async def list_orders(customer_id: str) -> dict[str, list[str]]:
    await work()
    return {"order_ids": shop.order_ids(customer_id)}


async def get_order(order_id: str) -> shop.Order:
    await work()
    return shop.order(order_id)


async def track_shipment(tracking_number: str) -> str:
    await work()
    return shop.whereabouts(tracking_number)


async def create_ticket(order_id: str) -> str:
    await work()
    return "Ticket filed."


def main():
    orders = [find_customer, list_orders, get_order, create_ticket]
    offers = {"shop": [*orders, track_shipment], "orders": orders, "parcels": [track_shipment]}
    servers = {name: MCPServer(name, log_level="ERROR") for name in offers}
    for name, tools in offers.items():
        for tool in tools:
            servers[name].add_tool(
                tool, annotations=ToolAnnotations(read_only_hint=tool is not create_ticket)
            )

    @asynccontextmanager
    async def lifespan(_):
        async with AsyncExitStack() as stack:
            for server in servers.values():
                await stack.enter_async_context(server.session_manager.run())
            yield

    routes = [Mount(f"/{name}", server.streamable_http_app()) for name, server in servers.items()]
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
        app = Starlette(routes=routes, lifespan=lifespan)
        uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=0)).run([listener])


if __name__ == "__main__":
    main()
