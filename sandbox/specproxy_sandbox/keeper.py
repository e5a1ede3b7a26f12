"""The parent of a sandboxed command, run as a script. It sees to it that no process outlives its run.

It reads the command from a socket, traces it if it is to be observed, and writes the exit status back. When
the socket closes, also because the other side was killed, it ends every descendant and removes the symlinks
around the fork. Only then does it let go of the fork's lock. It stands before every run, so it imports little
until then.
"""

import marshal
import os
import sys
from _thread import start_new_thread

_PR_SET_CHILD_SUBREAPER = 36
_SIGKILL = 9
_SIGPIPE = 13
_SIGXFSZ = 25


def _adopt_orphans() -> None:
    """Keep daemons among our descendants, where they can be found."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _report(control: int, status: int) -> None:
    try:  # noqa: SIM105
        os.write(control, b"%d\n" % os.waitstatus_to_exitcode(status))
    except OSError:
        pass


def _reap(command: int, control: int) -> None:
    try:
        while True:
            ended, status = os.wait()
            if ended == command:
                _report(control, status)
    except OSError:
        return


def _start(program: str, argv: list[str], env: dict[str, str], control: int) -> None:
    # Python ignores these two signals, and a child would inherit that.
    command = os.posix_spawn(program, argv, env, setsigdef=(_SIGPIPE, _SIGXFSZ))
    start_new_thread(_reap, (command, control))


def _start_observed(
    program: str, argv: list[str], env: dict[str, str], control: int, record: int, fields: tuple[object, ...]
) -> None:
    import signal

    from specproxy_sandbox.observing import landlock, tracer
    from specproxy_sandbox.view import View

    view = View._make(fields)
    attached, go = os.pipe()
    os.set_inheritable(record, False)
    outputs = [os.dup(1), os.dup(2)] if view.keeps_order else []
    command = os.fork()
    if not command:
        try:
            os.close(go)
            for number in (_SIGPIPE, _SIGXFSZ):
                signal.signal(number, signal.SIG_DFL)
            if os.read(attached, 1):
                if view.landlock:
                    landlock.restrict(view)
                tracer.submit_to_tracing(output=view.keeps_order)
                os.execve(program, argv, env)
        finally:
            os.kill(os.getpid(), _SIGKILL)

    def trace() -> None:
        try:
            with open(go, "wb") as ready:
                follower = tracer.Tracer(view, command, record, outputs)
                ready.write(b"\n")
            follower.follow(lambda status: _report(control, status))
        finally:
            # Should the tracer fail, nobody may go on waiting for a status.
            _report(control, _SIGKILL)

    start_new_thread(trace, ())


def _has_children() -> bool:
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return False
    return True


def _end_descendants() -> None:
    while _has_children():
        from contextlib import suppress

        import psutil

        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                process.kill()


def _end_all(stop: list[str], linked: list[str]) -> None:
    _end_descendants()
    if linked:
        from specproxy_sandbox.paths import remove_symlinks_in

        remove_symlinks_in(linked)
    if stop:
        import subprocess

        subprocess.run(stop, check=False)
    # Where orphans cannot be adopted, most are still in the group that this process leads.
    if os.getpgrp() == os.getpid():
        os.killpg(os.getpid(), _SIGKILL)


def main(control: int, lock: int, *handed_on: int) -> None:
    """Start the command that comes over the `control` socket, and end all descendants when that closes."""
    _adopt_orphans()
    os.set_inheritable(control, False)
    os.set_inheritable(lock, False)
    with open(control, "rb", closefd=False) as requests:
        program, argv, cwd, env, stop, linked, observed = marshal.load(requests)
        os.chdir(cwd)
        try:
            if observed:
                _start_observed(program, argv, env, control, *observed)
            else:
                _start(program, argv, env, control)
            nothing = os.open(os.devnull, os.O_RDWR)
            for stream in (0, 1, 2, *handed_on):
                os.dup2(nothing, stream, inheritable=False)
            requests.read()
        finally:
            _end_all(stop, linked)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
