"""Kills this process at a chosen step. A test also installs it in a real proxy, as its `sitecustomize`."""

import itertools
import os
import signal
import sys
import threading

CHANGES = {"open", "os.rename", "os.link", "os.mkdir", "os.rmdir", "os.remove", "os.chmod", "os.symlink"}


def kill_before_change(number, first_path=""):
    """Counts one thread's changes to the file system, from the first whose path ends in `first_path`."""
    changes, counted = itertools.count(), set()

    def hook(event, arguments):
        if event not in CHANGES or (event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR)):
            return
        if str(arguments[0]).endswith(first_path):
            counted.add(threading.get_ident())
        if threading.get_ident() in counted and next(changes) == number:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(hook)


if __name__ == "sitecustomize":
    kill_before_change(int(os.environ["KILL_BEFORE"]), "sandboxes/journals")
