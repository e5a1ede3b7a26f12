"""`serve --stdio`: one client, and all of one tenant's servers merged."""

import asyncio
import signal
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import anyio

from mcp_specproxy.config.gateway import LOCAL_TENANT
from mcp_specproxy.errors import UserError
from mcp_specproxy.gateway.hub import open_hub
from mcp_specproxy.gateway.merged.routing import Merged
from mcp_specproxy.gateway.plan import Plan, follow
from mcp_specproxy.wire.lines import take_standard_streams
from mcp_specproxy.wire.stdio import Stdio
from mcp_specproxy.wire.transport import Closed

# A script may close its end and then read the replies.
LAST_REPLIES_S = 15.0


async def serve_stdio(plan: Plan, read: Callable[[], Plan], state: Path, tenant: str | None) -> None:
    """Serve a tenant's servers on the standard streams, until the client closes them or a signal comes."""
    tenant = tenant or LOCAL_TENANT
    if tenant not in plan.routes:
        raise UserError(f"--tenant must be one of {', '.join(plan.routes)}")
    lines = take_standard_streams().start()
    client = Stdio(lines)
    async with open_hub(plan, state, None) as hub, anyio.create_task_group() as tasks:
        backend = hub.merged(tenant, client)

        def apply(new: Plan) -> None:
            hub.reconfigure(new)
            backend.reconfigured()

        tasks.start_soon(follow, plan, read, apply)
        _stop_on_signal(tasks.cancel_scope)
        try:
            await _pump(client, backend)
        finally:
            backend.close()
            tasks.cancel_scope.cancel()
    lines.flush(LAST_REPLIES_S)


async def _pump(client: Stdio, backend: Merged) -> None:
    with suppress(Closed):
        while True:
            for message in (await client.receive()).split():
                backend.send(message)
    with anyio.move_on_after(LAST_REPLIES_S):
        await backend.answered()


def _stop_on_signal(scope: anyio.CancelScope) -> None:
    """Cancel a scope on SIGINT or SIGTERM. The handlers stay, as clients follow one signal with another."""
    stop = asyncio.get_running_loop().call_soon_threadsafe
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: stop(scope.cancel))
