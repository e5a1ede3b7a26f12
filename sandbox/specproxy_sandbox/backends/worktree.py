"""The back ends that run a command at the fork's own path: `landlock`, `seatbelt` and `worktree`."""

import os
import shutil
import sys
from collections.abc import Sequence
from dataclasses import replace

from specproxy_sandbox.backends.interface import Command, Confinement, Launch
from specproxy_sandbox.caches import installed_in, usual_caches
from specproxy_sandbox.errors import Unavailable
from specproxy_sandbox.fork import Fork
from specproxy_sandbox.observing.support import why_unobservable
from specproxy_sandbox.observing.view import Kind, View
from specproxy_sandbox.paths import outermost, within

# With nobody to fill a private cache, only these tools get one: they do the same work with an empty cache.
_MAY_START_EMPTY = ("UV_CACHE_DIR", "PIP_CACHE_DIR", "npm_config_cache")


class Worktree:
    """Maps the workspace's paths to the fork's. Only the tracer, if there is one, confines a run."""

    name = "worktree"
    relocates = True

    def __init__(self, confinement: Confinement | None = None) -> None:
        self._confinement = confinement or Confinement()
        self.observes = self._confinement.observe and not why_unobservable()

    def launch(self, fork: Fork, command: Command, reads: Sequence[str]) -> Launch:
        assert fork.relocation
        inward, trees = fork.relocation.inward, fork.survey.trees
        env = {name: inward(value) for name, value in command.env.items()}
        # Otherwise git, in a workspace that is no repository, might find one around the forks' folder.
        env.setdefault("GIT_CEILING_DIRECTORIES", fork.prefix)
        launch = Launch(Command([inward(word) for word in command.argv], inward(command.cwd), env))
        if not self.observes and self.name == "worktree":
            return launch

        temporary = {}
        if not within(real := os.path.realpath(command.env.get("TMPDIR") or "/tmp"), *trees):
            env["TMPDIR"] = temporary[real] = fork.short_scratch
            fork.relocation.add(fork.short_scratch, real)
        scratch = str(fork.scratch)
        if not self.observes:
            env |= {variable: f"{scratch}/{variable}" for variable in _MAY_START_EMPTY}
            return replace(launch, temporary=temporary)

        usual = {name: path for name, path in usual_caches(command.env).items() if not within(path, *trees)}
        env |= {variable: scratch + path for variable, path in usual.items()}
        caches = outermost(usual.values())
        for path in caches:
            fork.relocation.add(scratch + path, path)
        places: dict[str, tuple[Kind, str]] = {
            "/tmp": ("shared", "/tmp"),
            **{path: ("writable", path) for path in self._confinement.writable if not within(path, *caches)},
            **{tree: ("workspace", tree) for tree in trees},
            **{path: ("ours", path) for path in (*fork.workspace.excluded, str(fork.folder.parent))},
            fork.prefix: ("above", ""),
            **{fork.prefix + tree: ("fork", tree) for tree in trees},
            **{private: ("temporary", path) for path, private in temporary.items()},
            **{scratch + path: ("cache", path) for path in caches},
            **{scratch + path: ("installed", path) for path in installed_in(usual)},
        }
        view = View(places, self._confinement.network, landlock=self.name == "landlock", fill_caches=True)
        return replace(launch, view=view, temporary=temporary, folders=[scratch + path for path in caches])


class Landlock(Worktree):
    """Confines a run on Linux without namespaces: with Landlock, and with the tracer's seccomp filter."""

    name = "landlock"

    def __init__(self, confinement: Confinement) -> None:
        """Raises Unavailable without Landlock or the tracer."""
        super().__init__(confinement)
        if not self.observes:
            raise Unavailable(
                f"the landlock back end must observe runs: {why_unobservable() or 'set `observe`'}"
            )
        from specproxy_sandbox.observing import landlock

        if landlock.version() < landlock.LEAST_VERSION:
            raise Unavailable(
                "the landlock back end needs Linux 5.19, with `landlock` in the `lsm` boot option"
            )


class Seatbelt(Worktree):
    """Confines a run on macOS. Nothing observes it there, so a process that oversteps is killed."""

    name = "seatbelt"

    def __init__(self, confinement: Confinement) -> None:
        """Raises Unavailable without `sandbox-exec`."""
        super().__init__(replace(confinement, observe=False))
        if not (program := shutil.which("sandbox-exec")):
            raise Unavailable(f"the seatbelt back end is for macOS, and {sys.platform} has no sandbox-exec")
        self._program = program

    def launch(self, fork: Fork, command: Command, reads: Sequence[str]) -> Launch:
        launch = super().launch(fork, command, reads)
        private = [str(fork.folder), *launch.temporary.values()]
        # Paths go in as parameters, so that no character in them can be read as part of the profile.
        parameters: list[str] = []

        def below(paths: Sequence[str]) -> str:
            first = len(parameters)
            parameters.extend(paths)
            return " ".join(f'(subpath (param "P{number}"))' for number in range(first, len(parameters)))

        kill = "(with send-signal SIGKILL)"
        # The last rule that matches holds.
        rules = [
            "(version 1) (allow default)",
            f"(deny file-write* {kill})",
            '(deny file-write* (regex #"/__pycache__(/|$)"))',
            '(allow file-write* (regex #"^/dev/(null|zero|tty.*|ptmx|dtracehelper|fd/.*)$"))',
            f"(deny file-read-data {below(fork.survey.trees)} {kill})",
            f"(allow file-read* file-write* {below([*private, *self._confinement.writable])})",
            f"(deny signal {kill}) (allow signal (target same-sandbox))",
            f"(deny {'network-bind' if self._confinement.network else 'network*'} {kill})",
            f"(allow network* {below(private)})",
            '(allow network-outbound (literal "/private/var/run/syslog"))',
        ]
        defined = [word for number, path in enumerate(parameters) for word in ("-D", f"P{number}={path}")]
        argv = [self._program, *defined, "-p", "\n".join(rules), "--", *launch.command.argv]
        return replace(launch, command=replace(launch.command, argv=argv))
