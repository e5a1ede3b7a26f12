"""Reading the paths and addresses that a stopped system call names, from its process's memory."""

import os
from collections.abc import Sequence

from specproxy_sandbox.observing.lookup import names_a_file
from specproxy_sandbox.observing.syscalls import AT_FDCWD, AT_SYMLINK_NOFOLLOW, Syscall

_ADDRESS_BYTES = 128
_USUAL_PATH_BYTES = 256
_MAX_PATH_BYTES = 4096
_MAX_OPEN_MEMORIES = 128


class Memories:
    """Reads the memory of traced processes, and keeps it open between calls."""

    def __init__(self) -> None:
        self._open: dict[int, int] = {}

    def read(self, pid: int, address: int, size: int) -> bytes:
        """Empty for an address that is not valid, as the call will then fail."""
        if pid not in self._open:
            if len(self._open) >= _MAX_OPEN_MEMORIES:
                self.forget(next(iter(self._open)))
            self._open[pid] = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
        try:
            return os.pread(self._open[pid], size, address)
        except (OSError, OverflowError):
            return b""

    def forget(self, pid: int) -> None:
        """Call it when the process has ended, or has started another program."""
        if pid in self._open:
            os.close(self._open.pop(pid))


class StoppedCall:
    """A system call that a process is about to make, with its six arguments."""

    __slots__ = ("_memories", "arguments", "pid", "syscall")

    def __init__(self, pid: int, syscall: Syscall, arguments: Sequence[int], memories: Memories) -> None:
        self.pid = pid
        self.syscall = syscall
        self.arguments = arguments
        self._memories = memories

    def signed(self, position: int) -> int:
        """An argument as a C `int`."""
        argument = self.arguments[position]
        return (argument & 0x7FFFFFFF) - (argument & 0x80000000)

    def read(self, address: int, size: int) -> bytes:
        """Up to `size` bytes of the process's memory."""
        return self._memories.read(self.pid, address, size)

    def follows_symlink(self) -> bool:
        """Whether the call follows a symlink at the end of its path."""
        flags = self.syscall.flags
        return self.syscall.follows and (flags is None or not self.arguments[flags] & AT_SYMLINK_NOFOLLOW)

    def path(self, shift: int = 0) -> str | None:
        """The absolute path that the call names. None if it names nothing, or something that has no path."""
        syscall = self.syscall
        text = b"" if syscall.path is None else self._text_at(self.arguments[syscall.path + shift])
        if text.startswith(b"/"):
            return os.fsdecode(text)
        folder = AT_FDCWD if syscall.folder is None else self.signed(syscall.folder + shift)
        if folder == AT_FDCWD and not text:
            return None
        link = "cwd" if folder == AT_FDCWD else f"fd/{folder}"
        try:
            base = os.readlink(f"/proc/{self.pid}/{link}")
        except FileNotFoundError:
            return None
        if not names_a_file(base):
            return None
        return f"{base}/{os.fsdecode(text)}" if text else base

    def second_path(self) -> str | None:
        """The new name in a call that renames or links."""
        return self.path(shift=1 if self.syscall.folder is None else 2)

    def socket_address(self, address: int, size: int) -> bytes:
        """The `sockaddr` at an address in memory. Empty for a null pointer."""
        return self.read(address, min(size & 0xFFFFFFFF, _ADDRESS_BYTES)) if address else b""

    def _text_at(self, address: int) -> bytes:
        if not address:
            return b""
        text, ended, _ = self._memories.read(self.pid, address, _USUAL_PATH_BYTES).partition(b"\0")
        if ended:
            return text
        return self.read(address, _MAX_PATH_BYTES).partition(b"\0")[0]
