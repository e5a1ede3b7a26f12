"""The system calls that name a file, a socket or another process, and the seccomp filter that stops them.

All others, such as `read`, run at full speed. So does `write`, but on the standard streams of a run whose
order of output is kept.
"""

import errno
import os
import struct
from typing import NamedTuple

AT_FDCWD = -100
AT_SYMLINK_NOFOLLOW = 0x100
AT_SYMLINK_FOLLOW = 0x400
AT_EMPTY_PATH = 0x1000
_CLONE_UNTRACED = 0x800000
_AF_NETLINK = 16
# F_GETLK, F_SETLK and F_SETLKW, and their forms for open files.
_LOCKING = (5, 6, 7, 36, 37, 38)


class Syscall(NamedTuple):
    """One system call. Its arguments are given by position."""

    name: str
    x86_64: int
    aarch64: int | None
    action: str
    """The method of `Handlers` or of `Files` that handles it."""
    folder: int | None = None
    """The descriptor that the path is relative to, or that stands in for it."""
    path: int | None = None
    follows: bool = True
    """Whether a symlink at the end of the path is followed, unless the flags say otherwise."""
    flags: int | None = None


SYSCALLS = [
    Syscall("open", 2, None, "open", None, 0),
    Syscall("openat", 257, 56, "open", 0, 1),
    Syscall("openat2", 437, 437, "open", 0, 1),
    Syscall("creat", 85, None, "write", None, 0),
    Syscall("getdents", 78, None, "list", 0),
    Syscall("getdents64", 217, 61, "list", 0),
    Syscall("stat", 4, None, "stat", None, 0),
    Syscall("lstat", 6, None, "stat", None, 0, False),
    Syscall("newfstatat", 262, 79, "stat", 0, 1, flags=3),
    Syscall("statx", 332, 291, "stat", 0, 1, flags=2),
    Syscall("getxattr", 191, 8, "stat", None, 0),
    Syscall("lgetxattr", 192, 9, "stat", None, 0, False),
    Syscall("getxattrat", 464, 464, "stat", 0, 1, flags=2),
    Syscall("listxattr", 194, 11, "stat", None, 0),
    Syscall("llistxattr", 195, 12, "stat", None, 0, False),
    Syscall("listxattrat", 465, 465, "stat", 0, 1, flags=2),
    Syscall("readlink", 89, None, "look", None, 0, False),
    Syscall("readlinkat", 267, 78, "look", 0, 1, False),
    Syscall("statfs", 137, 43, "look", None, 0),
    Syscall("chdir", 80, 49, "look", None, 0),
    Syscall("inotify_add_watch", 254, 27, "look", None, 1),
    Syscall("access", 21, None, "access", None, 0),
    Syscall("faccessat", 269, 48, "access", 0, 1),
    Syscall("faccessat2", 439, 439, "access", 0, 1, flags=3),
    Syscall("execve", 59, 221, "execute", None, 0),
    Syscall("execveat", 322, 281, "execute", 0, 1, flags=4),
    Syscall("mkdir", 83, None, "make_folder", None, 0, False),
    Syscall("mkdirat", 258, 34, "make_folder", 0, 1, False),
    Syscall("mknod", 133, None, "make", None, 0, False),
    Syscall("mknodat", 259, 33, "make", 0, 1, False),
    Syscall("symlink", 88, None, "make_symlink", None, 1, False),
    Syscall("symlinkat", 266, 36, "make_symlink", 1, 2, False),
    Syscall("rmdir", 84, None, "remove", None, 0, False),
    Syscall("unlink", 87, None, "remove", None, 0, False),
    Syscall("unlinkat", 263, 35, "remove", 0, 1, False),
    Syscall("rename", 82, None, "rename", None, 0, False),
    Syscall("renameat", 264, 38, "rename", 0, 1, False),
    Syscall("renameat2", 316, 276, "rename", 0, 1, False),
    Syscall("link", 86, None, "link", None, 0, False),
    Syscall("linkat", 265, 37, "link", 0, 1, False),
    Syscall("truncate", 76, 45, "alter", None, 0),
    Syscall("chmod", 90, None, "alter", None, 0),
    Syscall("fchmod", 91, 52, "alter", 0),
    Syscall("fchmodat", 268, 53, "alter", 0, 1),
    Syscall("fchmodat2", 452, 452, "alter", 0, 1, flags=3),
    Syscall("chown", 92, None, "alter", None, 0),
    Syscall("lchown", 94, None, "alter", None, 0, False),
    Syscall("fchown", 93, 55, "alter", 0),
    Syscall("fchownat", 260, 54, "alter", 0, 1, flags=4),
    Syscall("utime", 132, None, "alter", None, 0),
    Syscall("utimes", 235, None, "alter", None, 0),
    Syscall("futimesat", 261, None, "alter", 0, 1),
    Syscall("utimensat", 280, 88, "alter", 0, 1, flags=3),
    Syscall("setxattr", 188, 5, "alter", None, 0),
    Syscall("lsetxattr", 189, 6, "alter", None, 0, False),
    Syscall("fsetxattr", 190, 7, "alter", 0),
    Syscall("setxattrat", 463, 463, "alter", 0, 1, flags=2),
    Syscall("removexattr", 197, 14, "alter", None, 0),
    Syscall("lremovexattr", 198, 15, "alter", None, 0, False),
    Syscall("fremovexattr", 199, 16, "alter", 0),
    Syscall("removexattrat", 466, 466, "alter", 0, 1, flags=2),
    Syscall("flock", 73, 32, "lock", 0),
    Syscall("fcntl", 72, 25, "lock", 0),
    Syscall("write", 1, 64, "output"),
    Syscall("writev", 20, 66, "output"),
    Syscall("socket", 41, 198, "socket"),
    Syscall("bind", 49, 200, "bind"),
    Syscall("getsockname", 51, 204, "name_socket"),
    Syscall("connect", 42, 203, "connect"),
    Syscall("sendto", 44, 206, "send_to"),
    Syscall("sendmsg", 46, 211, "send_message"),
    Syscall("sendmmsg", 307, 269, "send_message"),
    Syscall("kill", 62, 129, "signal"),
    Syscall("pidfd_open", 434, 434, "signal"),
    Syscall("shmget", 29, 194, "share"),
    Syscall("semget", 64, 190, "share"),
    Syscall("msgget", 68, 186, "share"),
    Syscall("setuid", 105, 146, "change_user"),
    Syscall("setreuid", 113, 145, "change_user"),
    Syscall("setresuid", 117, 147, "change_user"),
    Syscall("clone", 56, 220, "escape"),
    Syscall("ptrace", 101, 117, "escape"),
    Syscall("mq_open", 240, 180, "escape"),
    Syscall("mount", 165, 40, "escape"),
    Syscall("umount2", 166, 39, "escape"),
    Syscall("fsopen", 430, 430, "escape"),
    Syscall("open_tree", 428, 428, "escape"),
    Syscall("pivot_root", 155, 41, "escape"),
    Syscall("chroot", 161, 51, "escape"),
    Syscall("setns", 308, 268, "escape"),
    Syscall("open_by_handle_at", 304, 265, "escape"),
]
MACHINE = os.uname().machine if hasattr(os, "uname") else ""
AUDIT_ARCH = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}.get(MACHINE, 0)
BY_NUMBER = {getattr(call, MACHINE): call for call in SYSCALLS if getattr(call, MACHINE, None) is not None}
# Flags of `open` that only Linux has. They are the same on both machines.
O_PATH = 0o10000000
O_TMPFILE = 0o20000000

_IO_URING_SETUP = 425
_X32_BIT = 0x40000000
_LOAD = 0x20
_IF_EQUAL = 0x15
_IF_ANY_BIT = 0x45
_RETURN = 0x06
_ALLOW = 0x7FFF0000
_TRACE = 0x7FF00000
_FAIL = 0x00050000


def _instruction(code: int, value: int, if_true: int = 0, if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, if_true, if_false, value)


def _by_argument(position: int, test: int, values: tuple[int, ...], then: int, otherwise: int) -> list[bytes]:
    """Instructions that choose by the lower half of one argument."""
    tests = [_instruction(test, value, len(values) - number) for number, value in enumerate(values)]
    endings = [_instruction(_RETURN, otherwise), _instruction(_RETURN, then)]
    return [_instruction(_LOAD, 16 + 8 * position), *tests, *endings]


def _verdict(call: Syscall) -> list[bytes]:
    if call.name in ("newfstatat", "statx") and call.flags:
        # This is how C libraries spell `fstat`, and the file was recorded when it was opened.
        return _by_argument(call.flags, _IF_ANY_BIT, (AT_EMPTY_PATH,), _ALLOW, _TRACE)
    if call.action == "output":
        return _by_argument(0, _IF_EQUAL, (1, 2), _TRACE, _ALLOW)
    if call.name == "fcntl":
        return _by_argument(1, _IF_EQUAL, _LOCKING, _TRACE, _ALLOW)
    if call.name == "socket":
        return _by_argument(0, _IF_EQUAL, (_AF_NETLINK,), _TRACE, _ALLOW)
    if call.name == "sendto":
        return _by_argument(5, _IF_EQUAL, (0,), _ALLOW, _TRACE)
    if call.name == "clone":
        return _by_argument(0, _IF_ANY_BIT, (_CLONE_UNTRACED,), _TRACE, _ALLOW)
    return [_instruction(_RETURN, _TRACE)]


def seccomp_filter(*, output: bool) -> bytes:
    """The filter's instructions, in classic BPF. Calls of another architecture are all stopped."""
    trace = _instruction(_RETURN, _TRACE)
    program = [_instruction(_LOAD, 4), _instruction(_IF_EQUAL, AUDIT_ARCH, 1), trace]
    program += [_instruction(_LOAD, 0), _instruction(_IF_ANY_BIT, _X32_BIT, 0, 1), trace]
    # What goes through io_uring cannot be seen. Many kernels turn it off, so programs do without it.
    program += [_instruction(_IF_EQUAL, _IO_URING_SETUP, 0, 1), _instruction(_RETURN, _FAIL | errno.ENOSYS)]
    for number, call in BY_NUMBER.items():
        if output or call.action != "output":
            verdict = _verdict(call)
            program += [_instruction(_IF_EQUAL, number, 0, len(verdict)), *verdict]
    return b"".join([*program, _instruction(_RETURN, _ALLOW)])
