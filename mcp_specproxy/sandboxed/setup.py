"""Building a sandbox from the config, proving that it works here, and cleaning up after it."""

import os
import re
import sys
from pathlib import Path

from mcp_specproxy.config.sandbox import SandboxConfig
from mcp_specproxy.errors import UserError
from specproxy_sandbox.backend_choice import choose, prove
from specproxy_sandbox.backends.interface import Backend, Confinement
from specproxy_sandbox.container_server import ServerContainers
from specproxy_sandbox.containers.backend import Container
from specproxy_sandbox.errors import RunRefused, Unavailable
from specproxy_sandbox.journal import recover
from specproxy_sandbox.observing.support import why_unobservable
from specproxy_sandbox.paths import configured_path
from specproxy_sandbox.pool import Pool, retire, sweep
from specproxy_sandbox.workspace import Workspace

# How often a proxy looks whether `uninstall` wants its idle fork, and how long that waits for it.
RETIRED_POLL_S = 2.0
RETIRED_PATIENCE_S = 3 * RETIRED_POLL_S


def sandbox_home(state: Path) -> Path:
    """The folder that holds forks and journals.

    A fork's path is put into scripts and shell commands unquoted, so it must need no quoting. macOS keeps
    state under "Application Support"; its cache folder has no space in it.
    """
    if re.fullmatch(r"[\w/.@+-]+", str(state)):
        return state / "sandboxes"
    import platformdirs

    return platformdirs.user_cache_path("specproxy", appauthor=False) / "sandboxes"


def undo_promotions(state: Path) -> None:
    """Roll back the promotions that a killed proxy left unfinished."""
    recover(sandbox_home(state))


def forget_forks(state: Path) -> None:
    """Remove every fork that no running proxy holds."""
    undo_promotions(state)
    sweep(sandbox_home(state), unused_for=0)


def remove_forks(state: Path, project: Path | None) -> list[str]:
    """Remove the forks of one project, or of all, also from running proxies. Returns notes for the user."""
    undo_promotions(state)
    home = sandbox_home(state)
    gone, held = retire(home, str(project) if project else None, RETIRED_PATIENCE_S)
    notes = []
    if gone:
        notes.append(f"Removed the copies in which commands ran ahead ({gone} in {home}).")
    if held:
        notes.append(
            f"A running proxy removes the copies that it still uses ({held} in {home}) as their runs end."
        )
    return notes


def workspace_for(config: SandboxConfig, workspace: str, state: Path) -> Workspace:
    """Raises Unavailable if the workspace is no folder."""
    excluded = [state, sandbox_home(state)]
    return Workspace(workspace, ignore=config.ignore, inputs=config.inputs, excluded=excluded)


def confinement_for(config: SandboxConfig, workspace: str) -> Confinement:
    writable = [configured_path(workspace, path) for path in config.writable]
    # A container lacks the host's symlinks, so it must be given the paths as the user wrote them.
    if not config.is_container:
        writable = [os.path.realpath(path) for path in writable]
    return Confinement(config.network, writable, config.image, config.observe)


def assemble(
    config: SandboxConfig, workspace: str, state: Path, containers: ServerContainers | None = None
) -> tuple[Backend, Pool]:
    """Build a back end and a pool of forks from the `sandbox` config.

    Guesses run in containers only where real calls do, and `containers` is then their back end.

    Raises:
        Unavailable: the back end does not work, or the workspace is no folder.
    """
    forked = workspace_for(config, workspace, state)
    backend: Backend
    if containers:
        prove(containers.backend, containers.backend.confinement)
        backend = containers
    elif config.is_container:
        raise Unavailable("the server runs on this machine, so a container cannot answer for it")
    else:
        backend = choose(config.backend, confinement_for(config, workspace))
    return backend, Pool(sandbox_home(state), forked, backend.relocates, config.max_forks, config.max_disk)


def proven_backend(config: SandboxConfig) -> Backend | Container:
    """The configured back end, once it has passed its proof on a scratch workspace.

    Raises:
        UserError: it is missing, or does not do what it must.
    """
    confinement = Confinement(config.network, (), config.image, config.observe)
    try:
        # On Windows, `choose` says that there is no sandbox at all.
        if not config.is_container or sys.platform == "win32":
            return choose(config.backend, confinement)
        container = Container(config.backend, confinement)
        prove(container, confinement)
        return container
    except (RunRefused, OSError) as problem:
        raise UserError(f"nothing is run ahead in a sandbox: {problem}") from problem


def describe_backend(backend: Backend | Container, config: SandboxConfig) -> str:
    blocks = "writes" if config.network else "writes and connections"
    confines = "but the kernel confines nothing" if backend.name == "worktree" else f"and confines {blocks}"
    return f"{backend.name}: forks and promotes, {confines}"


def cost_of_not_observing(backend: Backend | Container, config: SandboxConfig) -> tuple[str, str] | None:
    """What the user loses because this back end's runs are not observed, and what to do. None if they are."""
    if backend.observes:
        return None
    if config.is_container:
        cost = "runs in a container are not observed, so any edit spoils one, and only a success is served"
        return cost, "use `backend: auto`, if the server can run on this machine"
    cost = (
        "runs are not observed, so any edit or shell command spoils a finished run, a command that may use a "
        "service is not run ahead, and an unreported change outside the workspace can be missed"
    )
    if not config.observe:
        return cost, "remove `observe: false`"
    return cost, why_unobservable() or "use the landlock back end, or a bubblewrap that is not setuid"
