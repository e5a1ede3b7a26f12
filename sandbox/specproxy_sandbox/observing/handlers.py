"""What each system call amounts to: an access to a file, a socket or a process, or the end of the run."""

import os
import struct
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from specproxy_sandbox.observing import syscalls
from specproxy_sandbox.observing.arguments import StoppedCall
from specproxy_sandbox.observing.files import Files
from specproxy_sandbox.observing.lookup import Lookup
from specproxy_sandbox.observing.processes import looks_at_processes
from specproxy_sandbox.observing.sockets import Sockets
from specproxy_sandbox.view import Unservable, unread

_RENAME_EXCHANGE = 2
_NETLINK_SOCK_DIAG = 4
# struct open_how and struct msghdr begin with these: the flags and the mode; the address and its size.
_OPEN_HOW = struct.Struct("=QQ")
_MESSAGE_START = struct.Struct("=QI")
_MESSAGE_BYTES = 64
# Linux's own limit for one `sendmmsg`.
_MAX_MESSAGES = 1024
_USER_ARGUMENTS = {"setuid": 1, "setreuid": 2, "setresuid": 3}
# A reader that takes longer than this finds both pipes filled, and knows that the order is lost.
_DRAIN_S = 0.5
_DRAIN_POLL_S = 0.0001


class Handlers:
    """Passes a run's system calls on to `Files`, `Sockets` and `Processes`, which may raise `Unservable`.

    A `Syscall`'s action `x` is handled by `_on_x` here, or, if it needs only the path, by `Files.x`.
    """

    def __init__(self, lookup: Lookup, record: Callable[..., None], outputs: Mapping[int, int]) -> None:
        """`outputs` has the pipes of stdout and stderr, with their inodes, if their order is kept."""
        self.lookup = lookup
        self.files = Files(lookup, record)
        self._sockets = Sockets(lookup, self.files, record)
        self._outputs = outputs
        self.unfinished: dict[int, StoppedCall] = {}
        """By process, the calls that must also be stopped on their way back, for `handle_return`."""

    def handle(self, call: StoppedCall) -> None:
        action = call.syscall.action
        if handler := getattr(self, f"_on_{action}", None):
            handler(call)
        elif path := call.path():
            getattr(self.files, action)(call.pid, path, call.follows_symlink())

    def handle_return(self, pid: int) -> None:
        """Read the answer to `getsockname`, which says which port the kernel chose."""
        call = self.unfinished.pop(pid)
        size = int.from_bytes(call.read(call.arguments[2], 4), "little")
        self._sockets.named(call.socket_address(call.arguments[1], size))

    # Files, where the flags matter or there are two paths

    def _on_open(self, call: StoppedCall) -> None:
        path = call.path()
        if not path:
            return
        if call.syscall.name == "open":
            flags, mode = call.arguments[1:3]
        elif call.syscall.name == "openat":
            flags, mode = call.arguments[2:4]
        else:
            flags, mode = _unpack(_OPEN_HOW, call, call.arguments[2])
        follow = not flags & os.O_NOFOLLOW
        if flags & syscalls.O_PATH:
            self.files.stat(call.pid, path, follow)
        elif flags & syscalls.O_TMPFILE:
            self.files.write_unnamed(call.pid, path, follow)
        elif flags & os.O_CREAT and flags & os.O_EXCL:
            self.files.make(call.pid, path, mode=mode)
        elif flags & os.O_CREAT:
            self.files.write(call.pid, path, follow)
        elif flags & (os.O_ACCMODE | os.O_TRUNC):
            self.files.alter(call.pid, path, follow, opens=True)
        else:
            self.files.read(call.pid, path, follow)

    def _on_make_folder(self, call: StoppedCall) -> None:
        if path := call.path():
            mode = call.arguments[1 if call.syscall.name == "mkdir" else 2]
            self.files.make(call.pid, path, mode=mode)

    def _on_access(self, call: StoppedCall) -> None:
        path = call.path()
        if not path:
            return
        mode = call.arguments[1 if call.syscall.name == "access" else 2]
        if mode & os.W_OK:
            self.files.may_write(call.pid, path, call.follows_symlink())
        else:
            self.files.look(call.pid, path, call.follows_symlink())

    def _on_rename(self, call: StoppedCall) -> None:
        old = call.path()
        new = call.second_path()
        if old and new:
            exchanges = call.syscall.name == "renameat2" and bool(call.arguments[4] & _RENAME_EXCHANGE)
            self.files.rename(call.pid, old, new, exchanges=exchanges)

    def _on_link(self, call: StoppedCall) -> None:
        old = call.path()
        new = call.second_path()
        if old and new:
            follow = call.syscall.name == "linkat" and bool(call.arguments[4] & syscalls.AT_SYMLINK_FOLLOW)
            self.files.link(call.pid, old, new, follow)
        elif new:
            self.files.make(call.pid, new)

    def _on_output(self, call: StoppedCall) -> None:
        """Hold a write to stdout or stderr until the other pipe has been emptied."""
        deadline = time.monotonic() + _DRAIN_S
        for pipe, inode in self._outputs.items():
            with suppress(FileNotFoundError):
                if unread(pipe) and os.stat(f"/proc/{call.pid}/fd/{call.arguments[0]}").st_ino != inode:
                    while unread(pipe) and time.monotonic() < deadline:
                        time.sleep(_DRAIN_POLL_S)

    # Sockets

    def _on_socket(self, call: StoppedCall) -> None:
        """Only netlink sockets are stopped."""
        if call.signed(2) == _NETLINK_SOCK_DIAG:
            raise looks_at_processes("the kernel's list of sockets")

    def _on_bind(self, call: StoppedCall) -> None:
        self._sockets.bind(call.pid, call.socket_address(*call.arguments[1:3]))

    def _on_connect(self, call: StoppedCall) -> None:
        self._sockets.connect(call.pid, call.socket_address(*call.arguments[1:3]))

    def _on_send_to(self, call: StoppedCall) -> None:
        self._sockets.connect(call.pid, call.socket_address(*call.arguments[4:6]))

    def _on_send_message(self, call: StoppedCall) -> None:
        count = min(call.arguments[2] & 0xFFFFFFFF, _MAX_MESSAGES) if call.syscall.name == "sendmmsg" else 1
        for number in range(count):
            address, size = _unpack(_MESSAGE_START, call, call.arguments[1] + number * _MESSAGE_BYTES)
            self._sockets.connect(call.pid, call.socket_address(address, size))

    def _on_name_socket(self, call: StoppedCall) -> None:
        self.unfinished[call.pid] = call

    # Processes

    def _on_signal(self, call: StoppedCall) -> None:
        self.lookup.processes.signal(abs(call.signed(0)))

    def _on_share(self, call: StoppedCall) -> None:
        if key := call.arguments[0] & 0xFFFFFFFF:
            raise Unservable(f"the run calls {call.syscall.name} with the machine-wide key {key:#x}")

    def _on_change_user(self, call: StoppedCall) -> None:
        users = map(call.signed, range(_USER_ARGUMENTS[call.syscall.name]))
        if any(user not in (-1, os.geteuid()) for user in users):
            self._on_escape(call)

    def _on_escape(self, call: StoppedCall) -> None:
        program = os.readlink(f"/proc/{call.pid}/exe")
        raise Unservable(f"{program} calls {call.syscall.name}, after which it could not be observed")


def _unpack(layout: struct.Struct, call: StoppedCall, address: int) -> tuple[int, ...]:
    """A structure in the calling process's memory. What cannot be read counts as zero."""
    return layout.unpack(call.read(address, layout.size).ljust(layout.size, b"\0"))
