"""The tracer, which stops a run at each system call that names something, and records it or ends the run.

It uses ptrace with a seccomp filter, as `strace --seccomp-bpf` does, and needs no program installed. Unlike
strace it decides before the call is made, so a run that may not do something never does it. Seccomp's user
notifications would do that too, but a signal can interrupt them, and `open` would then fail with EINTR.

It guards against a command's mistakes, not against a program that sets out to deceive it.
"""

import ctypes
import marshal
import mmap
import os
import signal
import struct
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from specproxy_sandbox.observing import syscalls
from specproxy_sandbox.observing.files import Files
from specproxy_sandbox.observing.lookup import Lookup, names_a_file
from specproxy_sandbox.observing.processes import Processes, looks_at_processes
from specproxy_sandbox.observing.sockets import Sockets
from specproxy_sandbox.observing.syscalls import BY_NUMBER, Syscall
from specproxy_sandbox.observing.view import HEADER_BYTES, LENGTH_BYTES, Unservable, View, unread

_CONT = 7
_SYSCALL = 24
_GET_EVENT = 0x4201
_SEIZE = 0x4206
_LISTEN = 0x4208
_GET_SYSCALL_INFO = 0x420E
# Mark system call stops; follow fork, vfork, clone, exec and seccomp; kill the run if the tracer dies.
_OPTIONS = 0x1 | 0x2 | 0x4 | 0x8 | 0x10 | 0x80 | 0x100000
_EVENT_EXEC = 4
_EVENT_SECCOMP = 7
_EVENT_STOP = 128
# SIGTRAP, with the bit that marks a system call.
_SYSCALL_STOP = 5 | 0x80
_ALL_THREADS = 0x40000000
_PR_SET_SECCOMP = 22
_PR_SET_NO_NEW_PRIVS = 38
_SECCOMP_MODE_FILTER = 2
_RENAME_EXCHANGE = 2
_NETLINK_SOCK_DIAG = 4

# struct ptrace_syscall_info: the architecture, the call's number and its six arguments.
_INFO = struct.Struct("=4xI16xQ6Q")
_ADDRESS_BYTES = 128
_MESSAGE_BYTES = 64
_USUAL_PATH_BYTES = 256
_MAX_PATH_BYTES = 4096
_MAX_OPEN_MEMORIES = 128
# A reader that takes longer than this finds both pipes filled, and knows that the order is lost.
_DRAIN_S = 0.5
_DRAIN_POLL_S = 0.0001


@cache
def libc() -> ctypes.CDLL:
    """The C library. It is loaded on first use, so that this module can be imported on any system."""
    library = ctypes.CDLL(None, use_errno=True)
    library.ptrace.argtypes = (ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p)
    return library


def checked(result: int) -> int:
    """The result of a C function, unless that failed."""
    if result < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return result


def forbid_new_privileges() -> None:
    """Seccomp and Landlock both ask for this first."""
    checked(libc().prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_long, (1, 0, 0, 0))))


def probe() -> None:
    """Raises OSError unless a child of this process can be traced and filtered."""
    child = os.fork()
    if not child:
        os.kill(os.getpid(), signal.SIGSTOP)
        os._exit(0)
    try:
        os.waitpid(child, os.WUNTRACED)
        checked(libc().ptrace(_SEIZE, child, None, _OPTIONS))
        os.waitpid(child, _ALL_THREADS)
        checked(libc().ptrace(_GET_SYSCALL_INFO, child, _INFO.size, ctypes.create_string_buffer(_INFO.size)))
    finally:
        os.kill(child, signal.SIGKILL)
    submit_to_tracing()
    os._exit(0)


def submit_to_tracing(*, output: bool = False) -> None:
    """Install the filter in this process, which a tracer must have attached to. Its children inherit it."""
    instructions = ctypes.create_string_buffer(code := syscalls.seccomp_filter(output=output))
    program = struct.pack("HP", len(code) // 8, ctypes.addressof(instructions))
    forbid_new_privileges()
    checked(libc().prctl(_PR_SET_SECCOMP, ctypes.c_long(_SECCOMP_MODE_FILTER), program))


def _signed(argument: int) -> int:
    return (argument & 0x7FFFFFFF) - (argument & 0x80000000)


class Tracer:
    """Follows one command and all its descendants. Use it from one thread only, as ptrace demands."""

    _files: Files
    _sockets: Sockets

    def __init__(self, view: View, command: int, record: int, outputs: Sequence[int] = ()) -> None:
        """Attach to the child `command`. Entries are appended to the open file `record`.

        `outputs` are the pipes of its stdout and stderr, if their order is kept.
        """
        self._outputs = {pipe: os.fstat(pipe).st_ino for pipe in outputs}
        self._view = view
        self._command = command
        self._file = record
        self._living = {command}
        self._members = {command}
        self._launchers: set[int] = set()
        self._executions = 0
        self._lookup: Lookup | None = None
        self._memories: dict[int, int] = {}
        self._naming: dict[int, Sequence[int]] = {}
        self._info = ctypes.create_string_buffer(_INFO.size)
        self._is_over = False
        self._header = mmap.mmap(record, HEADER_BYTES, access=mmap.ACCESS_READ)
        self._syncs = b""
        checked(libc().ptrace(_SEIZE, command, None, _OPTIONS))

    def follow(self, report: Callable[[int], object]) -> None:
        """Trace until no process is left. `report` gets the command's wait status."""
        with suppress(ChildProcessError):
            while True:
                pid, status = os.waitpid(-1, _ALL_THREADS)
                if os.WIFSTOPPED(status):
                    self._resume(pid, status >> 16, os.WSTOPSIG(status))
                    continue
                self._living.discard(pid)
                self._forget_memory(pid)
                if pid == self._command:
                    report(status)

    def _resume(self, pid: int, event: int, stopped_by: int) -> None:
        request = _CONT
        passed_on = 0
        if event == _EVENT_SECCOMP or stopped_by == _SYSCALL_STOP:
            self._inspect(pid, entering=bool(event))
            request = _SYSCALL if pid in self._naming else _CONT
        elif event == _EVENT_EXEC:
            self._forget_memory(pid)
        elif event == _EVENT_STOP:
            self._living.add(pid)
            self._members.add(pid)
            request = _CONT if stopped_by == signal.SIGTRAP else _LISTEN
        elif event:
            # The parent may signal its new child before that has had its first stop.
            self._members.add(_child_of(pid))
        else:
            passed_on = stopped_by
        if self._is_over:
            # The kernel skips the system call of a process that has been killed. A traced id is never reused.
            for member in {pid, *self._living}:
                with suppress(ProcessLookupError):
                    os.kill(member, signal.SIGKILL)
            self._living.clear()
        libc().ptrace(request, pid, None, passed_on)

    def _inspect(self, pid: int, *, entering: bool) -> None:
        try:
            if not entering:
                self._sockets.named(self._named_address(pid, self._naming.pop(pid)))
            elif libc().ptrace(_GET_SYSCALL_INFO, pid, _INFO.size, self._info) > 0:
                self._enter(pid, *_INFO.unpack_from(self._info))
        except Unservable as ending:
            self._end(*ending.args)
        except Exception as error:
            # A process that has been killed meanwhile will not make the call.
            if libc().ptrace(_GET_SYSCALL_INFO, pid, _INFO.size, self._info) > 0:
                self._end("refused", f"the run could not be observed ({error!r})")

    def _end(self, *entry: object) -> None:
        self._is_over = True
        self._record(*entry)

    def _record(self, *entry: Any) -> None:
        packed = marshal.dumps(entry)
        os.write(self._file, len(packed).to_bytes(LENGTH_BYTES, "little") + packed)

    def _enter(self, pid: int, architecture: int, number: int, *arguments: int) -> None:
        call = BY_NUMBER.get(number)
        if architecture != syscalls.AUDIT_ARCH or call is None:
            raise Unservable("refused", f"{os.readlink(f'/proc/{pid}/exe')} is for another architecture")
        if not self._lookup:
            self._executions += call.action == "execute"
            if self._executions <= self._view.namespaces:
                return
            self._lookup = self._begin(pid)
        if pid in self._launchers:
            return
        if self._header[:] != self._syncs:
            self._syncs = self._header[:]
            self._lookup.fork_was_synced()
        if handle := getattr(self, f"_on_{call.action}", None):
            handle(pid, call, arguments)
        elif path := self._path(pid, call, arguments):
            getattr(self._files, call.action)(pid, path, _follows(call, arguments))

    def _begin(self, pid: int) -> Lookup:
        """The command itself starts now."""
        root = ""
        if self._view.namespaces:
            self._launchers = self._members - {pid}
            # From here on, the keeper's relative paths lead through the sandbox's mounts.
            os.chdir(f"/proc/{pid}/root")
            root = "."
        lookup = Lookup(self._view, root, Processes(self._members, root or None), self._record)
        self._files = Files(lookup, self._record)
        self._sockets = Sockets(lookup, self._files, self._record)
        self._record("begun")
        self._files.look(pid, os.readlink(f"/proc/{pid}/cwd"), True)
        return lookup

    # Reading a call's arguments

    def _read(self, pid: int, address: int, size: int) -> bytes:
        """Empty for an address that is not valid, as the call will then fail."""
        if pid not in self._memories:
            if len(self._memories) >= _MAX_OPEN_MEMORIES:
                self._forget_memory(next(iter(self._memories)))
            self._memories[pid] = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
        try:
            return os.pread(self._memories[pid], size, address)
        except (OSError, OverflowError):
            return b""

    def _forget_memory(self, pid: int) -> None:
        if pid in self._memories:
            os.close(self._memories.pop(pid))

    def _path(self, pid: int, call: Syscall, arguments: Sequence[int], shift: int = 0) -> str | None:
        """The absolute path that a call names. None if it names nothing, or something that has no path."""
        text = b""
        if call.path is not None and (address := arguments[call.path + shift]):
            text, ended, _ = self._read(pid, address, _USUAL_PATH_BYTES).partition(b"\0")
            if not ended:
                text = self._read(pid, address, _MAX_PATH_BYTES).partition(b"\0")[0]
        if text.startswith(b"/"):
            return os.fsdecode(text)
        folder = syscalls.AT_FDCWD if call.folder is None else _signed(arguments[call.folder + shift])
        if folder == syscalls.AT_FDCWD and not text:
            return None
        try:
            base = os.readlink(
                f"/proc/{pid}/cwd" if folder == syscalls.AT_FDCWD else f"/proc/{pid}/fd/{folder}"
            )
        except FileNotFoundError:
            return None
        if not names_a_file(base):
            return None
        return f"{base}/{os.fsdecode(text)}" if text else base

    def _named_address(self, pid: int, arguments: Sequence[int]) -> bytes:
        size = int.from_bytes(self._read(pid, arguments[2], 4), "little")
        return self._read(pid, arguments[1], min(size, _ADDRESS_BYTES))

    # Calls whose flags matter, or that take two paths

    def _on_open(self, pid: int, call: Syscall, arguments: Sequence[int]) -> None:
        path = self._path(pid, call, arguments)
        if not path:
            return
        flags, mode = arguments[1:3] if call.name == "open" else arguments[2:4]
        if call.name == "openat2":
            flags, mode = struct.unpack("=QQ", self._read(pid, flags, 16).ljust(16, b"\0"))
        follow = not flags & os.O_NOFOLLOW
        files = self._files
        if flags & syscalls.O_PATH:
            files.stat(pid, path, follow)
        elif flags & syscalls.O_TMPFILE:
            files.write_unnamed(pid, path, follow)
        elif flags & os.O_CREAT and flags & os.O_EXCL:
            files.make(pid, path, mode=mode)
        elif flags & os.O_CREAT:
            files.write(pid, path, follow)
        elif flags & (os.O_ACCMODE | os.O_TRUNC):
            files.alter(pid, path, follow, opens=True)
        else:
            files.read(pid, path, follow)

    def _on_make_folder(self, pid: int, call: Syscall, arguments: Sequence[int]) -> None:
        if path := self._path(pid, call, arguments):
            self._files.make(pid, path, mode=arguments[1 if call.name == "mkdir" else 2])

    def _on_access(self, pid: int, call: Syscall, arguments: Sequence[int]) -> None:
        if path := self._path(pid, call, arguments):
            asks_to_write = arguments[1 if call.name == "access" else 2] & os.W_OK
            (self._files.may_write if asks_to_write else self._files.look)(
                pid, path, _follows(call, arguments)
            )

    def _two_paths(self, pid: int, call: Syscall, arguments: Sequence[int]) -> tuple[str | None, str | None]:
        shift = 1 if call.folder is None else 2
        return self._path(pid, call, arguments), self._path(pid, call, arguments, shift)

    def _on_rename(self, pid: int, call: Syscall, arguments: Sequence[int]) -> None:
        old, new = self._two_paths(pid, call, arguments)
        if old and new:
            exchanges = call.name == "renameat2" and bool(arguments[4] & _RENAME_EXCHANGE)
            self._files.rename(pid, old, new, exchanges=exchanges)

    def _on_link(self, pid: int, call: Syscall, arguments: Sequence[int]) -> None:
        old, new = self._two_paths(pid, call, arguments)
        if old and new:
            follow = call.name == "linkat" and bool(arguments[4] & syscalls.AT_SYMLINK_FOLLOW)
            self._files.link(pid, old, new, follow)
        elif new:
            self._files.make(pid, new)

    def _on_output(self, pid: int, call: Syscall, arguments: Sequence[int]) -> None:
        deadline = time.monotonic() + _DRAIN_S
        for pipe, inode in self._outputs.items():
            with suppress(FileNotFoundError):
                if unread(pipe) and os.stat(f"/proc/{pid}/fd/{arguments[0]}").st_ino != inode:
                    while unread(pipe) and time.monotonic() < deadline:
                        time.sleep(_DRAIN_POLL_S)

    # Sockets and processes

    def _on_socket(self, pid: int, call: Syscall, arguments: Sequence[int]) -> None:
        """Only netlink sockets are stopped."""
        if _signed(arguments[2]) == _NETLINK_SOCK_DIAG:
            raise looks_at_processes("the kernel's list of sockets")

    def _on_bind(self, pid: int, call: Syscall, arguments: Sequence[int]) -> None:
        self._sockets.bind(pid, self._address(pid, arguments[1], arguments[2]))

    def _on_connect(self, pid: int, call: Syscall, arguments: Sequence[int]) -> None:
        self._sockets.connect(pid, self._address(pid, arguments[1], arguments[2]))

    def _on_send_to(self, pid: int, call: Syscall, arguments: Sequence[int]) -> None:
        self._sockets.connect(pid, self._address(pid, arguments[4], arguments[5]))

    def _on_send_message(self, pid: int, call: Syscall, arguments: Sequence[int]) -> None:
        count = min(arguments[2] & 0xFFFFFFFF, 1024) if call.name == "sendmmsg" else 1
        for number in range(count):
            header = self._read(pid, arguments[1] + number * _MESSAGE_BYTES, 12).ljust(12, b"\0")
            self._sockets.connect(pid, self._address(pid, *struct.unpack("=QI", header)))

    def _address(self, pid: int, address: int, size: int) -> bytes:
        return self._read(pid, address, min(size & 0xFFFFFFFF, _ADDRESS_BYTES)) if address else b""

    def _on_name_socket(self, pid: int, call: Syscall, arguments: Sequence[int]) -> None:
        """The answer says which port the kernel chose, so this call is also stopped on its way back."""
        self._naming[pid] = arguments

    def _on_signal(self, pid: int, call: Syscall, arguments: Sequence[int]) -> None:
        assert self._lookup
        self._lookup.processes.signal(abs(_signed(arguments[0])))

    def _on_share(self, pid: int, call: Syscall, arguments: Sequence[int]) -> None:
        if key := arguments[0] & 0xFFFFFFFF:
            raise Unservable("refused", f"the run calls {call.name} with the machine-wide key {key:#x}")

    def _on_change_user(self, pid: int, call: Syscall, arguments: Sequence[int]) -> None:
        users = arguments[: ("setuid", "setreuid", "setresuid").index(call.name) + 1]
        if any(_signed(user) not in (-1, os.geteuid()) for user in users):
            self._on_escape(pid, call, arguments)

    def _on_escape(self, pid: int, call: Syscall, arguments: Sequence[int]) -> None:
        program = os.readlink(f"/proc/{pid}/exe")
        raise Unservable("refused", f"{program} calls {call.name}, after which it could not be observed")


def _follows(call: Syscall, arguments: Sequence[int]) -> bool:
    return call.follows and (call.flags is None or not arguments[call.flags] & syscalls.AT_SYMLINK_NOFOLLOW)


def _child_of(pid: int) -> int:
    child = ctypes.c_ulong()
    libc().ptrace(_GET_EVENT, pid, None, ctypes.addressof(child))
    return child.value
