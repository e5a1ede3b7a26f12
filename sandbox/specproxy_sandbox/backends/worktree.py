"""The back ends that run a command at the fork's own path: `landlock` and `worktree`."""

import os
from collections.abc import Sequence
from dataclasses import replace

from specproxy_sandbox.backends.interface import Command, Confinement, LaunchPlan
from specproxy_sandbox.caches import caches_in_temporary, installed_in, usual_caches
from specproxy_sandbox.errors import Unavailable
from specproxy_sandbox.fork import Fork
from specproxy_sandbox.observing.support import why_unobservable
from specproxy_sandbox.paths import outermost, within
from specproxy_sandbox.view import Kind, View

# With nobody to fill a private cache, only these tools get one: they do the same work with an empty cache.
_MAY_START_EMPTY = ("UV_CACHE_DIR", "PIP_CACHE_DIR", "npm_config_cache")


class Worktree:
    """Maps the workspace's paths to the fork's. Only the tracer, if there is one, confines a run."""

    name = "worktree"
    relocates = True

    def __init__(self, confinement: Confinement) -> None:
        self._confinement = confinement
        self.observes = self._confinement.observe and not why_unobservable()

    def launch(self, fork: Fork, command: Command, reads: Sequence[str]) -> LaunchPlan:
        assert fork.relocation
        inward = fork.relocation.inward
        trees = fork.survey.trees
        env = {name: inward(value) for name, value in command.env.items()}
        # Otherwise git, in a workspace that is no repository, might find one around the forks' folder.
        env.setdefault("GIT_CEILING_DIRECTORIES", fork.prefix)
        launch = LaunchPlan(Command([inward(word) for word in command.argv], inward(command.cwd), env))
        if not self.observes and self.name == "worktree":
            return launch

        temporary = {}
        real = os.path.realpath(command.env.get("TMPDIR") or "/tmp")
        if not within(real, *trees):
            env["TMPDIR"] = fork.short_scratch
            temporary[real] = fork.short_scratch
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
            **{
                private + cache.removeprefix(path): ("cache", cache)
                for path, private in temporary.items()
                for cache in caches_in_temporary(path)
            },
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
