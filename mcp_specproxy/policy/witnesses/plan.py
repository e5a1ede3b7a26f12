"""Making a witness from a tool's `witness` setting and a call's arguments."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.config.tools import WitnessKind, WitnessSettings
from mcp_specproxy.policy.witnesses import files, git
from mcp_specproxy.policy.witnesses.files import Unwitnessable, Witness
from specproxy_canonicalizers.rules.declared import rewritten
from specproxy_canonicalizers.rules.paths import absolute_path

_OBSERVERS: dict[WitnessKind, Callable[[Witness, str], None]] = {
    "file": files.file,
    "metadata": files.metadata,
    "listing": files.listing,
    "folder": files.folder,
    "tree_listing": files.tree_listing,
    "tree": files.tree,
    "git": git.work_tree,
    "git_diff": git.work_tree_diff,
    "git_history": git.history,
}


@dataclass(frozen=True, slots=True)
class WitnessPlan:
    """What to observe for one call. Nothing is read until `take`."""

    settings: WitnessSettings
    arguments: JsonObject
    workspace: str | None
    complete: bool = False
    local: bool = True
    """Whether the paths that the server is given are paths on this machine."""

    def take(self) -> Witness:
        """Observe the paths as they are now. Blocks.

        Raises:
            Unwitnessable: the call must not run ahead.
        """
        witness = Witness(self.complete)
        given = self._argument_paths()
        fixed = [os.path.join(self.workspace or "", os.path.expanduser(p)) for p in self.settings.path if p]
        try:
            for path in (*given, *map(os.path.abspath, fixed)):
                _OBSERVERS[self.settings.kind](witness, witness.follow(path))
        except (OSError, ValueError) as error:
            raise Unwitnessable(str(error)) from None
        # The server fails on a missing path, or finds it somewhere that the witness does not look.
        if missing := next((path for path in given if not os.path.exists(path)), None):
            raise Unwitnessable(f"{missing} does not exist")
        witness.settle()
        return witness

    def _argument_paths(self) -> list[str]:
        if not self.settings.argument:
            return []
        if not self.local:
            raise Unwitnessable("the server's files may be on another machine or in a container")
        values: list[Any] = []
        for argument in self.settings.argument:
            rewritten(self.arguments, argument, lambda v: values.extend(v if isinstance(v, list) else [v]))
        if not values:
            raise Unwitnessable(f"the call has no `{self.settings.argument[0]}`")
        return [_unambiguous_path(value, self.workspace) for value in values]


def _unambiguous_path(value: Any, workspace: str | None) -> str:
    """An argument as an absolute path, if the server and the system would resolve its dots alike."""
    if isinstance(value, str) and absolute_path(value, workspace, textual=True):
        path = absolute_path(value, workspace)
        if path:
            return path
    raise Unwitnessable(f"it is not certain which file the server takes {value!r} for")
