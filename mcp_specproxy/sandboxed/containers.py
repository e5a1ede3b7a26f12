"""Putting a server in its image, where the config gives it the `docker` or `podman` back end.

`wrap` comes here before it starts any server, so what is slow to import waits until it is needed.
"""

import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager
from dataclasses import replace
from pathlib import Path

from mcp_specproxy.config.servers import ServerSettings
from mcp_specproxy.errors import UserError
from mcp_specproxy.state import private_dir
from mcp_specproxy.wire.process import Program


@contextmanager
def placed(program: Program, name: str, settings: ServerSettings, state: Path) -> Iterator[Program]:
    """The program of the server `name`, to be started where its settings say. Entering and leaving block.

    Raises:
        UserError: it is to run in a container, and cannot.
    """
    if not settings.runs_in_container or sys.platform == "win32":
        yield program
        return
    from mcp_specproxy.sandboxed.setup import confinement_for, sandbox_home, workspace_for
    from specproxy_sandbox.backends.interface import Command
    from specproxy_sandbox.container_server import ServerContainers
    from specproxy_sandbox.containers.backend import Container
    from specproxy_sandbox.errors import RunRefused

    config = settings.sandbox
    failure = f"cannot start {name} in a container"
    if settings.workspace is None:
        raise UserError(f"{failure}: set its `workspace` to the folder that it works on")
    try:
        private_dir(state)
        containers = ServerContainers(
            Container(config.backend, confinement_for(config, settings.workspace)),
            Command(program.argv, program.cwd, program.env),
            workspace_for(config, settings.workspace, state),
            sandbox_home(state),
        )
    except (RunRefused, OSError) as problem:
        raise UserError(f"{failure}: {problem}") from problem
    with closing(containers):
        yield replace(program, containers=containers)


@asynccontextmanager
async def placed_in_thread(
    program: Program, name: str, settings: ServerSettings, state: Path
) -> AsyncIterator[Program]:
    """As `placed`, for an event loop, which must not wait for the engine."""
    if not settings.runs_in_container:
        yield program
        return
    import anyio

    stack = ExitStack()
    try:
        yield await anyio.to_thread.run_sync(stack.enter_context, placed(program, name, settings, state))
    finally:
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(stack.close)
