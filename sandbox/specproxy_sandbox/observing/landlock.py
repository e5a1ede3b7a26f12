"""Confining a process with Landlock, which needs no privilege and no namespace.

The tracer ends a run before it does anything that it may not. These rules back it up in the kernel.
"""

import ctypes
import os
import stat
import struct
from contextlib import suppress

from specproxy_sandbox.observing.syscalls import O_PATH
from specproxy_sandbox.observing.tracer import checked, forbid_new_privileges, libc
from specproxy_sandbox.view import View

# Before version 2 (Linux 5.19) no file can be moved to another folder.
LEAST_VERSION = 2
_CREATE_RULESET = 444
_ADD_RULE = 445
_RESTRICT_SELF = 446
_WRITE_FILE = 1 << 1
_TRUNCATE = 1 << 14
# Removing, making and moving entries of every type.
_CHANGE_FOLDER = sum(1 << bit for bit in range(4, 14))
_SCOPE_ABSTRACT_SOCKETS = 1
_SCOPE_SIGNALS = 2
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/tty", "/dev/ptmx", "/dev/pts", "/dev/shm")
# Root keeps CAP_CHOWN, CAP_DAC_OVERRIDE and CAP_FOWNER, to treat the fork as it would the workspace.
_ROOTS_CAPABILITIES = 0b1011
_CAPABILITY_VERSION = 0x20080522


def _call(*arguments: int | bytes) -> int:
    longs = (ctypes.c_long(argument) if isinstance(argument, int) else argument for argument in arguments)
    return checked(libc().syscall(*longs))


def version() -> int:
    """The kernel's version of Landlock, or 0 where it is missing or turned off."""
    try:
        return _call(_CREATE_RULESET, 0, 0, 1)
    except OSError:
        return 0


def restrict(view: View) -> None:
    """Let this process and its children write only their private places, and signal only each other."""
    known = version()
    on_files = _WRITE_FILE | (_TRUNCATE if known >= 3 else 0)
    scopes = _SCOPE_SIGNALS | (0 if view.network else _SCOPE_ABSTRACT_SOCKETS)
    attributes = struct.pack("=QQQ", on_files | _CHANGE_FOLDER, 0, scopes if known >= 6 else 0)
    rules = _call(_CREATE_RULESET, attributes, len(attributes), 0)
    kinds = ("fork", "temporary", "shared", "cache", "writable")
    for path in [*_DEVICES, *(seen for seen, (kind, _) in view.places.items() if kind in kinds)]:
        with suppress(FileNotFoundError):
            opened = os.open(path, O_PATH)
            allowed = on_files | (_CHANGE_FOLDER if stat.S_ISDIR(os.fstat(opened).st_mode) else 0)
            _call(_ADD_RULE, rules, 1, struct.pack("=Qi", allowed, opened), 0)
            os.close(opened)
    forbid_new_privileges()
    if os.geteuid() == 0:
        kept = struct.pack("=6I", _ROOTS_CAPABILITIES, _ROOTS_CAPABILITIES, 0, 0, 0, 0)
        checked(libc().capset(ctypes.create_string_buffer(struct.pack("=Ii", _CAPABILITY_VERSION, 0)), kept))
    _call(_RESTRICT_SELF, rules, 0)
