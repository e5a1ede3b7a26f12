"""Choosing a back end by name, and proving on this machine that it does what it must."""

import os
import socket
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from specproxy_sandbox.backends.bubblewrap import Bubblewrap
from specproxy_sandbox.backends.container import Container
from specproxy_sandbox.backends.interface import Backend, Command, Confinement
from specproxy_sandbox.backends.seatbelt import Seatbelt
from specproxy_sandbox.backends.worktree import Landlock, Worktree
from specproxy_sandbox.capture import capture
from specproxy_sandbox.errors import RunRefused, Unavailable
from specproxy_sandbox.pool import Pool
from specproxy_sandbox.run import Run
from specproxy_sandbox.workspace import Workspace

_BACKENDS: dict[str, Callable[[Confinement], Backend]] = {
    "bubblewrap": Bubblewrap,
    "landlock": Landlock,
    "seatbelt": Seatbelt,
    "worktree": Worktree,
    "docker": lambda confinement: Container("docker", confinement),
    "podman": lambda confinement: Container("podman", confinement),
}
_AUTO = ("seatbelt",) if sys.platform == "darwin" else ("bubblewrap", "landlock")

_COPY = "cp given made && pwd && exit 3"
_WRITE_OUTSIDE = "echo > outside/escaped"
# A container's image need not have this Python.
_CONNECT = 'for python in "$1" python3; do "$python" -IS -c "$2" && exit; done; bash -c "echo > /dev/tcp/$3"'


def choose(name: str, confinement: Confinement) -> Backend:
    """The back end with this name, proven to work here. `auto` is the first that passes, never `worktree`.

    Raises:
        Unavailable: no such back end works here.
    """
    if sys.platform == "win32":
        raise Unavailable("there is no sandbox for Windows")
    if name != "auto":
        return _proven(name, confinement)
    problems = []
    for candidate in _AUTO:
        try:
            return _proven(candidate, confinement)
        except Unavailable as problem:
            problems.append(str(problem))
    raise Unavailable("; and ".join(problems))


def _proven(name: str, confinement: Confinement) -> Backend:
    try:
        backend = _BACKENDS[name](confinement)
        prove(backend, confinement)
    except Unavailable:
        raise
    except (RunRefused, OSError) as problem:
        raise Unavailable(str(problem)) from problem
    return backend


def prove(backend: Backend, confinement: Confinement) -> None:
    """Raises Unavailable unless it forks, promotes, and blocks a write outside the fork and a connection."""
    with tempfile.TemporaryDirectory(prefix="specproxy-") as folder:
        scratch = Path(folder).resolve()
        workspace = scratch / "workspace"
        outside = scratch / "outside"
        workspace.mkdir()
        outside.mkdir()
        (workspace / "given").write_text("given")
        (workspace / "outside").symlink_to(outside)
        fork = Pool(scratch / "forks", Workspace(workspace), backend.relocates).acquire()

        def start(script: str, *arguments: str) -> Run:
            env = {"PATH": f"{os.environ.get('PATH', '')}:{os.defpath}", "HOME": str(outside)}
            return Run(
                backend, fork, Command(["sh", "-c", script, "sh", *arguments], str(workspace), env), []
            )

        try:
            run = start(_COPY)
            outcome = capture(run)
            if (outcome.status, outcome.stdout) != (3, os.fsencode(f"{workspace}\n")):
                raise RunRefused(f"a shell script gave {outcome}")
            if (workspace / "made").exists():
                raise RunRefused("a run wrote to the workspace itself")
            run.promote()
            if not (workspace / "made").exists():
                raise RunRefused("a promotion did not bring the run's file")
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
        finally:
            fork.release()


def _connects(start: Callable[..., Run]) -> bool:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        host, port = address = listener.getsockname()
        code = f"import _socket; _socket.socket().connect({address!r})"
        with suppress(RunRefused):
            capture(start(_CONNECT, os.path.realpath(sys.executable), code, f"{host}/{port}"))
        listener.setblocking(False)
        with suppress(BlockingIOError):
            listener.accept()[0].close()
            return True
    return False
