"""The accesses that do not count: they make no run stale, and it is no fault if the sandbox blocks them.

A path belongs here only if nothing that the agent does can change a result through it.
`docs/reference/sandboxes.md` has the same list.
"""

import os
import re
from collections.abc import Callable

from specproxy_sandbox.caches import JEST_CACHE

_HARDWARE = "cpuinfo|meminfo|stat|loadavg|uptime|vmstat|zoneinfo|diskstats|pressure|version|cgroups"
# Network interfaces, kernel modules and the members of a group of processes are no hardware.
_NO_HARDWARE = r"class/net|devices/virtual/net|module|.*/cgroup\.(procs|threads)"

ANYWHERE = {
    r"/proc(/(self|thread-self|\d+|net|mounts)(/.*)?)?": "a run's own processes",
    rf"/proc/({_HARDWARE})(/.*)?|/sys(/(?!{_NO_HARDWARE}).*)?": "facts of the hardware, and its load",
    r"/dev/u?random|/proc/sys/kernel/random(/.*)?": "randomness",
    r"/dev/(null|zero|full|tty|ptmx|pts(/.*)?|fd|std(in|out|err))": "they keep no state",
    r"/dev/log|/run/systemd(/journal(/.*)?)?": "syslog, which answers nothing",
    r".*/\.config/go/telemetry/(local|upload|debug)(/.*)?": "counters that Go keeps about itself",
}
NAME_SERVICE = {
    r"/run/(nscd|avahi-daemon|systemd/(resolve|userdb|machine))(/.*)?|/var/lib/sss(/.*)?": (
        "the name service, whose files in `/etc` count instead"
    ),
}
NAME_SERVICE_FILES = ("/etc/hosts", "/etc/passwd", "/etc/group", "/etc/resolv.conf", "/etc/nsswitch.conf")
IN_A_TEMPORARY_FOLDER = {
    r"(node-compile-cache|v8-compile-cache-\d+|tsx-\d+)(/.*)?": "each entry has a hash of its source",
    r"uv-[^/]+\.lock": "a lock that holds no data",
}
JAVA_COUNTERS = {r"/tmp/hsperfdata_.*": "counters that Java keeps about itself"}
NPM_LOGS = {r".*/_logs(/[^/]+-debug-\d+\.log)?": "npm lists its logs only to remove old ones"}
ONCE_MADE = {
    r".*/pytest-of-[^/]+": "pytest numbers its folders, and removes old ones",
    r"/dev/shm/(sem\.|psm_|pym-|\.org\.chromium\.)[^/]*": "memory that a run's own processes share",
}
"""A run may make these names. What it finds under one that it has not made does count."""

# These find the other Java processes by their counters.
_JAVA_MONITORS = ("jps", "jcmd", "jstat")


def _matcher(*patterns: str) -> Callable[[str], object]:
    return re.compile("|".join(patterns), re.DOTALL).fullmatch


is_name_service = _matcher(*NAME_SERVICE)
is_harmless = _matcher(*ANYWHERE, *NAME_SERVICE)
is_own_once_made = _matcher(*ONCE_MADE)
is_harmless_in_temporary = _matcher(*IN_A_TEMPORARY_FOLDER)
"""Takes a path that is relative to a temporary folder."""
is_throwaway = _matcher(*IN_A_TEMPORARY_FOLDER, "(pytest-of-|hsperfdata_).*", f"{JEST_CACHE}(/.*)?")
"""Whether what a run leaves at this relative path in its temporary folder is of no use after it."""
_is_java_counter = _matcher(*JAVA_COUNTERS)
_is_npm_log = _matcher(*NPM_LOGS)


def is_harmless_for(pid: int, path: str, *, in_cache: bool) -> bool:
    """Whether the process is the one kind of program whose result cannot depend on this path."""
    if _is_java_counter(path):
        return program_of(pid) not in _JAVA_MONITORS
    if in_cache and _is_npm_log(path):
        with open(f"/proc/{pid}/cmdline", "rb") as title:
            return re.match(rb"npm[ \0]", title.read()) is not None
    return False


def is_bytecode(path: str) -> bool:
    """Whether the path is, or lies in, a folder of Python's compiled modules."""
    return "/__pycache__/" in f"{path}/"


def program_of(pid: int) -> str:
    return os.path.basename(os.readlink(f"/proc/{pid}/exe"))
