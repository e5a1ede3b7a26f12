"""Keeps a run from the machine's other processes.

They come and go with no trace in any file, and bubblewrap shows a run none of them. So a run that looks for
one, as `pgrep`, `lsof` and `ss` do, cannot be served.
"""

import os
import re
from collections.abc import Container
from contextlib import suppress

from specproxy_sandbox.view import Unservable

_OF_A_PROCESS = re.compile(r"/proc/(\d+)(/|$)")
_OF_ALL_PROCESSES = re.compile(r"/proc/((.+/)?net/((tcp|udp|raw)6?|unix)|locks|sysvipc/.*|kmsg)")
# How pnpm, tree-kill and others find their own children, to end them. These print nothing but ids.
_FINDS_CHILDREN = re.compile(
    rb"(\S*/)?(ps -A -o ppid,pid|(ps -o pid --no-headers --ppid|pgrep -P) (?P<parent>\d+)) "
)


class Processes:
    """Tells a run's own processes from the others. The methods raise `Unservable` to end the run."""

    def __init__(self, members: Container[int], namespace_root: str | None) -> None:
        """`members` are the run's ids on the machine. In a namespace, that root's `/proc` has its own."""
        self._members = members
        self._namespace_root = namespace_root

    def signal(self, target: int) -> None:
        if program := self._other_program(target):
            raise Unservable(f"the run signals process {target} ({program}), not one of its own")

    def list(self, pid: int) -> None:
        """The process `pid` lists `/proc`."""
        if not self._finds_own_children(pid):
            raise looks_at_processes("/proc")

    def look(self, pid: int, path: str) -> None:
        """The process `pid` names this path in `/proc`."""
        if _OF_ALL_PROCESSES.fullmatch(path):
            raise looks_at_processes(path)
        found = _OF_A_PROCESS.match(path)
        if found and self._other_program(int(found[1])) and not self._finds_own_children(pid):
            raise looks_at_processes(path)

    def _finds_own_children(self, pid: int) -> bool:
        with open(f"/proc/{pid}/cmdline", "rb") as words:
            found = _FINDS_CHILDREN.fullmatch(words.read().replace(b"\0", b" "))
        if found is None:
            return False
        if found["parent"] is None:
            return True
        parent = int(found["parent"])
        # A process that has ended has no children, whoever it belonged to. 0 is the parent of the first ones.
        has_ended = parent != 0 and not os.path.exists(f"/proc/{parent}")
        return has_ended or self._is_own(parent)

    def _is_own(self, pid: int) -> bool:
        if self._namespace_root is None:
            return pid in self._members
        return pid != 1 and os.path.exists(f"{self._namespace_root}/proc/{pid}")

    def _other_program(self, pid: int) -> str:
        """The program of this process, unless that is the run's own, the kernel's, or gone."""
        if not self._is_own(pid):
            with suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as words:
                return os.fsdecode(words.read().partition(b"\0")[0])
        return ""


def looks_at_processes(through: str) -> Unservable:
    return Unservable(f"the run looks at the machine's other processes, through {through}")
