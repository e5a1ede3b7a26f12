"""The accesses that do not count: they make no run stale, and it is no fault if the sandbox blocks them.

`docs/sandboxes.md` has the same list.
"""

import re

ANYWHERE = {
    r".*/__pycache__(/.*)?": "Python checks its bytecode against the source, and does without it",
    r"/proc(/.*)?|/sys(/.*)?": "they describe the process and the machine, and differ between any two runs",
    r"/dev(/(null|zero|full|u?random|tty|ptmx|pts(/.*)?|fd|std(in|out|err)|shm))?": "they keep no state",
    r"/dev/shm/(sem\.|psm_|pym-|\.org\.chromium\.).*": "memory that a run's own processes share",
    r"/run/(nscd|avahi-daemon|systemd/(resolve|userdb|machine))(/.*)?|/run/systemd|/var/lib/sss(/.*)?": (
        "the name service, for which the C library falls back on files"
    ),
    r"/dev/log|/run/systemd/journal(/.*)?": "syslog, which answers nothing",
    r".*/\.config/go/telemetry(/.*)?|/tmp/hsperfdata_.*": "counters that Go and Java keep about themselves",
}
IN_A_TEMPORARY_FOLDER = {
    r"pytest-of-[^/]+(/[^/]+)?": "pytest numbers its folders, and removes old ones",
    r"(node-compile-cache|v8-compile-cache-\d+|jest_[0-9a-z]{1,4}|tsx-\d+|hsperfdata_[^/]+)(/.*)?": (
        "caches that are made again"
    ),
    r"uv-[^/]+\.lock": "a lock that holds no data",
}

is_harmless = re.compile("|".join(ANYWHERE), re.DOTALL).fullmatch
is_throwaway = re.compile("|".join(IN_A_TEMPORARY_FOLDER), re.DOTALL).fullmatch
"""Takes a path that is relative to a temporary folder."""
