"""The bubblewrap back end, which confines a run with Linux namespaces."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from specproxy_sandbox.backends.interface import Command, Confinement, LaunchPlan
from specproxy_sandbox.caches import caches_in_temporary, installed_in, usual_caches
from specproxy_sandbox.errors import Unavailable
from specproxy_sandbox.fork import Fork
from specproxy_sandbox.observing.lookup import MAX_SYMLINKS
from specproxy_sandbox.observing.support import why_unobservable
from specproxy_sandbox.paths import ancestors, outermost, within
from specproxy_sandbox.view import Kind, View

# The probe runs `true`, which takes milliseconds unless the machine is overloaded.
PROBE_TIMEOUT = 30
_BASE = ("--unshare-all", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--cap-drop", "ALL")
# Root must be able to treat the fork's files as it would the workspace's, but not to mount anything.
_ROOT = ("--cap-add", "CAP_DAC_OVERRIDE", "--cap-add", "CAP_FOWNER", "--cap-add", "CAP_CHOWN")


class Bubblewrap:
    """Mounts the fork at the workspace's own path, in a read-only view of the host without its sockets."""

    name = "bubblewrap"
    relocates = False

    def __init__(self, confinement: Confinement) -> None:
        """Raises Unavailable where bubblewrap is missing or cannot make namespaces."""
        program = shutil.which("bwrap")
        if not program:
            raise Unavailable("bwrap is not on PATH: install the bubblewrap package (Linux only)")
        self._confinement = confinement
        self._base = [program, *_BASE, *(_ROOT if os.geteuid() == 0 else ())]
        if confinement.network:
            self._base.append("--share-net")
        if problem := self._problem_with():
            raise Unavailable(f"bwrap does not work here; allow user namespaces ({problem})")
        # A traced program is not given its setuid privileges.
        self.observes = confinement.observe and not why_unobservable() and not _is_setuid(program)
        self._can_overlay: dict[tuple[str, ...], bool] = {}

    def launch(self, fork: Fork, command: Command, reads: Sequence[str]) -> LaunchPlan:
        trees = fork.survey.trees
        scratch = str(fork.scratch)
        temporary = _folders("/tmp", "/var/tmp", command.env.get("TMPDIR"))
        temporary = [folder for folder in temporary if not within(folder, *trees)]
        runtime = _folders("/run", command.env.get("XDG_RUNTIME_DIR"))
        hidden = [*temporary, *runtime]
        shown, links = _shown_in_hidden(fork, reads, hidden)
        usual = usual_caches(command.env)
        found = [*usual.values(), *(cache for folder in temporary for cache in caches_in_temporary(folder))]
        caches = outermost(path for path in found if not within(path, *trees) and path not in hidden)
        overlaid = self._overlays(caches)
        if not overlaid and not self.observes:
            caches = []
        writable = [path for path in self._confinement.writable if not within(path, *caches)]
        copies = trees if overlaid else [*trees, *caches]
        sockets = [
            path
            for path in _host_sockets()
            if not within(path, *copies) and (within(path, *shown, *writable) or not within(path, *hidden))
        ]
        private = {path: f"{scratch}/temporary{number}" for number, path in enumerate(temporary)}
        # Where two lie on one path, the later one holds.
        layers: list[tuple[str, Kind, Sequence[str]]] = [
            *((path, "host", ("--tmpfs", path)) for path in runtime),
            *((path, "temporary", ("--bind", folder, path)) for path, folder in private.items()),
            *((path, "host", ("--ro-bind-try", path, path)) for path in shown),
            *((path, "writable", ("--bind-try", path, path)) for path in writable),
            *(
                (path, "cache", _overlay(path) if overlaid else ("--bind", scratch + path, path))
                for path in caches
            ),
            *((path, "host", ("--ro-bind-try", path, path)) for path in installed_in(usual)),
            *((path, "host", ("--ro-bind", os.devnull, path)) for path in sockets),
            *((tree, "fork", ("--bind", fork.prefix + tree, tree)) for tree in trees),
            *(
                (path, "host", ("--symlink", to, path))
                for path, to in sorted(links.items())
                if not within(path, *shown, *writable, *caches)
            ),
        ]
        layers = [layer for layer in layers if layer[1] == "fork" or not within(layer[0], *trees)]
        layers.sort(key=lambda layer: layer[0].count("/"))
        options = [word for _, _, words in layers for word in words]
        argv = [*self._base, *options, "--chdir", command.cwd, "--", *command.argv]
        places = {path: (kind, path) for path, kind, _ in layers}
        network = self._confinement.network
        return LaunchPlan(
            Command(argv, "/", command.env),
            watch_network=not network and not self.observes,
            view=View(places, network, namespaces=True, fill_caches=not overlaid) if self.observes else None,
            temporary=private,
            mounted=list(places),
            folders=[] if overlaid else [scratch + path for path in caches],
        )

    def _overlays(self, caches: Sequence[str]) -> bool:
        """Overlays need bubblewrap 0.10, Linux 5.11, and a folder with no mount inside it."""
        key = tuple(caches)
        if key not in self._can_overlay:
            options = [word for cache in caches for word in _overlay(cache)]
            self._can_overlay[key] = not options or not self._problem_with(*options)
        return self._can_overlay[key]

    def _problem_with(self, *options: str) -> str | None:
        probe = subprocess.run(
            [*self._base, *options, "/bin/sh", "-c", ":"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PROBE_TIMEOUT,
        )
        return (probe.stderr.strip() or f"status {probe.returncode}") if probe.returncode else None


def _is_setuid(program: str) -> bool:
    return bool(os.stat(program).st_mode & 0o4000)


def _overlay(folder: str) -> tuple[str, ...]:
    return "--overlay-src", folder, "--tmp-overlay", folder


def _folders(*paths: str | None) -> list[str]:
    return sorted({os.path.realpath(path) for path in paths if path and os.path.isdir(path)})


def _shown_in_hidden(
    fork: Fork, reads: Sequence[str], hidden: Sequence[str]
) -> tuple[list[str], dict[str, str]]:
    """What a run needs in the `hidden` folders: paths to mount, and symlinks with their targets."""
    links: dict[str, str] = {}
    wanted = [*reads, fork.workspace.given, os.path.dirname(fork.workspace.root), "/etc/resolv.conf"]
    needed = [_follow(path, hidden, links) for path in wanted]
    inside = (path for path in needed if within(path, *hidden) and path not in hidden)
    return outermost(path for path in inside if not within(path, *fork.survey.trees)), links


def _follow(path: str, hidden: Sequence[str], links: dict[str, str]) -> str:
    """Where a path leads. The symlinks on its way that the sandbox would hide are added to `links`."""
    for _ in range(MAX_SYMLINKS):
        link = next(filter(os.path.islink, reversed([path, *ancestors(path)])), None)
        if link is None:
            break
        target = os.readlink(link)
        if within(link, *hidden):
            links[link] = target
        path = os.path.normpath(os.path.join(os.path.dirname(link), target) + path[len(link) :])
    return path


def _host_sockets() -> list[str]:
    """The host's Unix sockets, which must be covered: a read-only mount does not stop a connection."""
    rows = os.fsdecode(Path("/proc/net/unix").read_bytes()).splitlines()
    bound = {row.split(maxsplit=7)[-1] for row in rows}
    paths = (os.path.realpath(path) for path in bound if path.startswith("/") and os.access(path, os.W_OK))
    return sorted(path for path in paths if not within(path, "/dev") and Path(path).is_socket())
