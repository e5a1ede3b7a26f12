"""The back end for macOS, which confines a run at the fork's own path with `sandbox-exec`."""

import glob
import os
import shutil
import sys
from collections.abc import Sequence
from dataclasses import replace

from specproxy_sandbox.backends.interface import Command, Confinement, LaunchPlan
from specproxy_sandbox.backends.worktree import Worktree
from specproxy_sandbox.caches import usual_caches
from specproxy_sandbox.errors import Unavailable
from specproxy_sandbox.fork import Fork

_KILL = "(with send-signal SIGKILL)"
# Their programs carry on when the write fails: Python's bytecode, Go's counters, cargo's locks and notes.
_MAY_FAIL = "/__pycache__(/|$)|/go/telemetry(/|$)"
_CARGO_NOTES = (".package-cache", ".package-cache-mutate", ".global-cache", ".global-cache-journal")
# These ignore TMPDIR: bare `mktemp`, the cache of Xcode's tools, and the here-documents of the system's bash.
_USER_TEMPORARY = "/private/var/folders/*/*/T"
_MAY_WRITE = (
    "^/dev/(null|zero|tty.*|ptmx|dtracehelper|fd/.*)$",
    r"^/private/var/folders/[^/]+/[^/]+/T/(tmp\.|xcrun_db)",
    "^/private/(var/)?tmp/sh-thd",
)


class Seatbelt(Worktree):
    """Confines a run on macOS. Nothing observes it there, so a process that oversteps is killed."""

    name = "seatbelt"

    def __init__(self, confinement: Confinement) -> None:
        """Raises Unavailable without `sandbox-exec`."""
        super().__init__(replace(confinement, observe=False))
        program = shutil.which("sandbox-exec")
        if not program:
            raise Unavailable(f"the seatbelt back end is for macOS, and {sys.platform} has no sandbox-exec")
        self._program = program

    def launch(self, fork: Fork, command: Command, reads: Sequence[str]) -> LaunchPlan:
        launch = super().launch(fork, command, reads)
        private = [str(fork.folder), *launch.temporary.values()]
        cargo = usual_caches(command.env).get("CARGO_HOME")
        # Paths go in as parameters, so that no character in them can be read as part of the profile.
        parameters: list[str] = []

        def rule(action: str, paths: Sequence[str], ending: str = "") -> str:
            first = len(parameters)
            parameters.extend(paths)
            filters = " ".join(f'(subpath (param "P{number}"))' for number in range(first, len(parameters)))
            return f"({action} {filters} {ending})" if paths else ""

        # The last rule that matches holds.
        rules = [
            "(version 1) (allow default)",
            f"(deny file-write* {_KILL})",
            f'(deny file-write* (regex #"{_MAY_FAIL}"))',
            *(f'(allow file-write* (regex #"{pattern}"))' for pattern in _MAY_WRITE),
            rule("deny file-read-data", fork.survey.trees, _KILL),
            rule("deny file-write*", glob.glob(f"{_USER_TEMPORARY}/tmp.*"), _KILL),
            rule("deny file-write*", [f"{cargo}/{name}" for name in _CARGO_NOTES] if cargo else []),
            rule("allow file-read* file-write*", [*private, *self._confinement.writable]),
            f"(deny signal {_KILL}) (allow signal (target same-sandbox))",
            f"(deny {'network-bind' if self._confinement.network else 'network*'} {_KILL})",
            # `import urllib3` tries this bind to learn whether there is IPv6, and does without it.
            '(deny network-bind (local ip6 "localhost:*"))',
            rule("allow network*", private),
            '(allow network-outbound (literal "/private/var/run/syslog"))',
        ]
        defined = [word for number, path in enumerate(parameters) for word in ("-D", f"P{number}={path}")]
        profile = "\n".join(filter(None, rules))
        argv = [self._program, *defined, "-p", profile, "--", *launch.command.argv]
        env = {
            **launch.command.env,
            # Go would build its whole library in an empty cache, so this one lasts as long as the fork.
            "GOCACHE": str(fork.folder / "go-build"),
            # In an empty cache npm finds no note of its last look for a newer version.
            "npm_config_update_notifier": "false",
            # Where zsh puts here-documents.
            "TMPPREFIX": os.path.join(private[-1], "zsh"),
        }
        return replace(launch, command=Command(argv, launch.command.cwd, env))
