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
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from specproxy_sandbox.observing import syscalls
from specproxy_sandbox.observing.arguments import Memories, StoppedCall
from specproxy_sandbox.observing.handlers import Handlers
from specproxy_sandbox.observing.lookup import Lookup
from specproxy_sandbox.observing.processes import Processes
from specproxy_sandbox.observing.syscalls import BY_NUMBER
from specproxy_sandbox.view import HEADER_BYTES, LENGTH_BYTES, Unservable, Verdict, View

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

# struct ptrace_syscall_info: the architecture, the call's number and its six arguments.
_INFO = struct.Struct("=4xI16xQ6Q")


@cache
def libc() -> ctypes.CDLL:
    """The C library. It is loaded on first use, so that this module can be imported on any system."""
    library = ctypes.CDLL(None, use_errno=True)
    library.ptrace.argtypes = (ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p)
    return library


def checked(result: int) -> int:
    """The result of a C function, unless that failed."""
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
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
    submit_to_tracing(output=False)
    os._exit(0)


def submit_to_tracing(*, output: bool) -> None:
    """Install the filter in this process, which a tracer must have attached to. Its children inherit it.

    With `output`, writes to stdout and stderr are stopped too.
    """
    code = syscalls.seccomp_filter(output=output)
    instructions = ctypes.create_string_buffer(code)
    program = struct.pack("HP", len(code) // 8, ctypes.addressof(instructions))
    forbid_new_privileges()
    checked(libc().prctl(_PR_SET_SECCOMP, ctypes.c_long(_SECCOMP_MODE_FILTER), program))


class Tracer:
    """Follows one command and all its descendants. Use it from one thread only, as ptrace demands."""

    def __init__(self, view: View, command: int, record: int, outputs: Sequence[int]) -> None:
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
        self._executions_to_come = 2 if view.namespaces else 1
        """The command is the first program to be executed, or the one after bubblewrap."""
        self._handlers: Handlers | None = None
        self._memories = Memories()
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
                self._memories.forget(pid)
                if pid == self._command:
                    report(status)

    def _resume(self, pid: int, event: int, stopped_by: int) -> None:
        request = _CONT
        passed_on = 0
        if event == _EVENT_SECCOMP or stopped_by == _SYSCALL_STOP:
            self._inspect(pid, entering=bool(event))
            if self._handlers and pid in self._handlers.unfinished:
                request = _SYSCALL
        elif event == _EVENT_EXEC:
            self._memories.forget(pid)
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
                assert self._handlers
                self._handlers.handle_return(pid)
            elif libc().ptrace(_GET_SYSCALL_INFO, pid, _INFO.size, self._info) > 0:
                self._enter(pid, *_INFO.unpack_from(self._info))
        except Unservable as ending:
            self._end(ending.verdict, ending.detail)
        except Exception as error:
            # A process that has been killed meanwhile will not make the call.
            if libc().ptrace(_GET_SYSCALL_INFO, pid, _INFO.size, self._info) > 0:
                self._end("refused", f"the run could not be observed ({error!r})")

    def _end(self, verdict: Verdict, detail: str) -> None:
        self._is_over = True
        self._record(verdict, detail)

    def _record(self, *entry: Any) -> None:
        packed = marshal.dumps(entry)
        os.write(self._file, len(packed).to_bytes(LENGTH_BYTES, "little") + packed)

    def _enter(self, pid: int, architecture: int, number: int, *arguments: int) -> None:
        syscall = BY_NUMBER.get(number)
        if architecture != syscalls.AUDIT_ARCH or syscall is None:
            raise Unservable(f"{os.readlink(f'/proc/{pid}/exe')} is for another architecture")
        if not self._handlers:
            if syscall.action == "execute":
                self._executions_to_come -= 1
            if self._executions_to_come > 0:
                return
            self._handlers = self._begin(pid)
        if pid in self._launchers:
            return
        if self._header[:] != self._syncs:
            self._syncs = self._header[:]
            self._handlers.lookup.fork_was_synced()
        self._handlers.handle(StoppedCall(pid, syscall, arguments, self._memories))

    def _begin(self, pid: int) -> Handlers:
        """Start recording, since the command itself starts now."""
        root = ""
        if self._view.namespaces:
            self._launchers = self._members - {pid}
            # From here on, the keeper's relative paths lead through the sandbox's mounts.
            os.chdir(f"/proc/{pid}/root")
            root = "."
        lookup = Lookup(self._view, root, Processes(self._members, root or None), self._record)
        handlers = Handlers(lookup, self._record, self._outputs)
        self._record("begun")
        handlers.files.look(pid, os.readlink(f"/proc/{pid}/cwd"), follow=True)
        return handlers


def _child_of(pid: int) -> int:
    child = ctypes.c_ulong()
    libc().ptrace(_GET_EVENT, pid, None, ctypes.addressof(child))
    return child.value
