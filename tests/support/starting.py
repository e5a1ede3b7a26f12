"""Starting specproxy without paying for its imports, which take most of a short test's time.

Under pytest, a command that begins with `SPECPROXY` is forked from `fork_server.py`. It is still a process of
its own, with its own streams, environment and signals. Outside pytest, as in the benchmarks, and in a test
that is marked `cold_start`, it is started as a user would start it.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.support.programs import SPECPROXY

POLL_S = 0.005
# Variables that an interpreter reads as it starts, so that a fork would ignore them.
READ_AT_START = ("PYTHON", "LC_", "LANG", "LD_", "TZ")

fork_server = None
"""The `ForkServer` that `start` uses. `tests/conftest.py` sets it."""


def start(command, *, env=None, cwd=None, **streams):
    """As `subprocess.Popen`."""
    command = [str(word) for word in command]
    env = {name: str(value) for name, value in (os.environ if env is None else env).items()}
    if fork_server and command[: len(SPECPROXY)] == SPECPROXY and fork_server.can_honour(env):
        request = {"arguments": command[len(SPECPROXY) :], "env": env, "cwd": os.path.abspath(cwd or ".")}
        return ForkedProcess(fork_server, request, **streams)
    return subprocess.Popen(command, env=env, cwd=cwd, **streams)


def specproxy(*arguments, env=None, cwd=None, check=False):
    """Run a subcommand with no input. Returns a `CompletedProcess`, with its output as text."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err}
        with start([*SPECPROXY, *arguments], env=env, cwd=cwd, **streams) as process:
            try:
                process.wait()
            finally:
                process.kill()
        out.seek(0)
        err.seek(0)
        done = subprocess.CompletedProcess(arguments, process.returncode, out.read(), err.read())
    assert not check or done.returncode == 0, done.stderr
    return done


def _start_settings(env):
    return {name: value for name, value in env.items() if name.startswith(READ_AT_START)}


class ForkServer:
    """The tests' side of `fork_server.py`, which starts with the first request."""

    def __init__(self):
        self._env = dict(os.environ)
        self._lock = threading.Lock()
        self._process = None
        self._connection = None

    def can_honour(self, env):
        return _start_settings(env) == _start_settings(self._env)

    def ask(self, request, descriptors=()):
        with self._lock:
            if self._process is None:
                self._start()
            line = json.dumps(request).encode() + b"\n"
            socket.send_fds(self._connection, [line[:1]], descriptors)
            self._connection.sendall(line[1:])
            try:
                with self._connection.makefile("rb") as answers:
                    return json.loads(answers.readline())
            except BaseException:
                # After a test's timeout, the next test would otherwise get this answer.
                self.close()
                raise

    def _start(self):
        self._connection, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", Path(__file__).with_name("fork_server.py"), str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                env=self._env,
                cwd="/",
                pass_fds=[theirs.fileno()],
            )

    def close(self):
        if self._process:
            self._connection.close()
            self._process.kill()
            self._process.wait()
            self._process = None


class ForkedProcess:
    """As much of `subprocess.Popen` as the tests use, for a child of the fork server."""

    def __init__(self, server, request, stdin=None, stdout=None, stderr=None, text=False):
        self.args = request["arguments"]
        self.returncode = None
        self._server = server
        self._text = text
        self._polling = threading.Lock()
        with ExitStack() as theirs:
            self.stdin, their_stdin = self._connect(0, stdin, theirs)
            self.stdout, their_stdout = self._connect(1, stdout, theirs)
            self.stderr, their_stderr = self._connect(2, stderr, theirs)
            self.pid = server.ask(request, [their_stdin, their_stdout, their_stderr])

    def _connect(self, number, wanted, theirs):
        """Our end of a standard stream, if it is a pipe, and the child's descriptor."""
        if wanted is None:
            return None, number
        if wanted == subprocess.DEVNULL:
            return None, theirs.enter_context(open(os.devnull, "r+b")).fileno()
        if wanted != subprocess.PIPE:
            return None, wanted.fileno()
        reading, writing = os.pipe()
        if number == 0:
            theirs.callback(os.close, reading)
            return open(writing, "w" if self._text else "wb"), reading
        theirs.callback(os.close, writing)
        return open(reading, "r" if self._text else "rb"), writing

    def poll(self):
        with self._polling:
            if self.returncode is None:
                self.returncode = self._server.ask({"poll": self.pid})
        return self.returncode

    def wait(self, timeout=None):
        began = time.monotonic()
        while self.poll() is None:
            if timeout is not None and time.monotonic() - began > timeout:
                raise subprocess.TimeoutExpired(self.args, timeout)
            time.sleep(POLL_S)
        return self.returncode

    def send_signal(self, number):
        # Only `poll` reaps the child, so until then its id cannot be another process's.
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for stream in (self.stdout, self.stderr, self.stdin):
            if stream:
                with suppress(BrokenPipeError):
                    stream.close()
        self.wait()
