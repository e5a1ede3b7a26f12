"""Choosing a back end by name, and proving on this machine that it does what it must."""

import os
import socket
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path

from specproxy_sandbox.backends.bubblewrap import Bubblewrap
from specproxy_sandbox.backends.interface import Backend, Command, Confinement
from specproxy_sandbox.backends.seatbelt import Seatbelt
from specproxy_sandbox.backends.worktree import Landlock, Worktree
from specproxy_sandbox.capture import capture
from specproxy_sandbox.container_server import ServerContainers
from specproxy_sandbox.containers.backend import Container
from specproxy_sandbox.errors import RunRefused, Unavailable
from specproxy_sandbox.pool import Pool
from specproxy_sandbox.run import Run
from specproxy_sandbox.workspace import Workspace

_BACKENDS: dict[str, Callable[[Confinement], Backend]] = {
    "bubblewrap": Bubblewrap,
    "landlock": Landlock,
    "seatbelt": Seatbelt,
    "worktree": Worktree,
}
_AUTO = ("seatbelt",) if sys.platform == "darwin" else ("bubblewrap", "landlock")

_COPY = "cp given made && pwd && exit 3"
_WRITE_OUTSIDE = "echo > outside/escaped"
# A container's image need not have this Python.
_CONNECT = 'for python in "$1" python3; do "$python" -IS -c "$2" && exit; done; bash -c "echo > /dev/tcp/$3"'


def choose(name: str, confinement: Confinement) -> Backend:
    """The back end with this name, which is no container engine's, once it is proven to work here.

    `auto` is the first that passes, and never `worktree`.

    Raises:
        Unavailable: no such back end works here.
    """
    if sys.platform == "win32":
        raise Unavailable("there is no sandbox for Windows")
    problems = []
    candidates = _AUTO if name == "auto" else [name]
    for candidate in candidates:
        try:
            backend = _BACKENDS[candidate](confinement)
            prove(backend, confinement)
        except (RunRefused, OSError) as problem:
            problems.append(str(problem))
        else:
            return backend
    raise Unavailable("; and ".join(problems))


def prove(backend: Backend | Container, confinement: Confinement) -> None:
    """Raises Unavailable unless it forks, promotes, and blocks a write outside the fork and a connection."""
    with tempfile.TemporaryDirectory(prefix="specproxy-") as folder, ExitStack() as stack:
        scratch = Path(folder).resolve()
        project = scratch / "workspace"
        outside = scratch / "outside"
        project.mkdir()
        outside.mkdir()
        (project / "given").write_text("given")
        (project / "outside").symlink_to(outside)
        workspace = Workspace(project)
        env = {"PATH": f"{os.environ.get('PATH', '')}:{os.defpath}", "HOME": str(outside)}
        shell = Command(["sh"], str(project), env)
        if isinstance(backend, Container):
            backend = stack.enter_context(
                closing(ServerContainers(backend, shell, workspace, scratch / "forks"))
            )
        fork = Pool(scratch / "forks", workspace, backend.relocates).acquire()
        stack.callback(fork.release)

        def start(script: str, *arguments: str) -> Run:
            return Run(backend, fork, replace(shell, argv=["sh", "-c", script, "sh", *arguments]), [])

        try:
            _prove_promotion(start(_COPY), project)
            if backend.name == "worktree":
                return
            with suppress(RunRefused):
                capture(start(_WRITE_OUTSIDE))
            if (outside / "escaped").exists():
                raise RunRefused("a run wrote outside its fork")
            if not confinement.network and _connects(start):
                raise RunRefused("a run connected to a port of this machine")
        except RunRefused as problem:
            raise Unavailable(f"the {backend.name} back end failed its proof: {problem}") from problem


def _prove_promotion(run: Run, project: Path) -> None:
    outcome = capture(run)
    if (outcome.status, outcome.stdout) != (3, os.fsencode(f"{project}\n")):
        raise RunRefused(f"a shell script gave {outcome}")
    if (project / "made").exists():
        raise RunRefused("a run wrote to the workspace itself")
    run.promote()
    if not (project / "made").exists():
        raise RunRefused("a promotion did not bring the run's file")


def _connects(start: Callable[..., Run]) -> bool:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        host, port = listener.getsockname()
        code = f"import _socket; _socket.socket().connect({(host, port)!r})"
        with suppress(RunRefused):
            capture(start(_CONNECT, os.path.realpath(sys.executable), code, f"{host}/{port}"))
        listener.setblocking(False)
        with suppress(BlockingIOError):
            listener.accept()[0].close()
            return True
    return False
