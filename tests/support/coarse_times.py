"""A file system that keeps whole seconds, as this process sees it. Mounting a real one takes root."""

import os
import time

SECOND = 10**9


def keep_whole_seconds(monkeypatch, paths):
    """From now on, what `paths()` gives lies on another device, and its times have no fraction."""
    real_lstat = os.lstat

    def rounded(call):
        def status(*args, **options):
            found = call(*args, **options)
            inodes = {real_lstat(path).st_ino for path in paths()}
            if found.st_ino not in inodes:
                return found
            fields = {name: getattr(found, name) for name in dir(found) if name.endswith("_ns")}
            return os.stat_result(
                (*found[:2], found.st_dev + 1, *found[3:10]),
                {name: ns - ns % SECOND for name, ns in fields.items()},
            )

        return status

    for name in ("stat", "lstat", "fstat"):
        monkeypatch.setattr(os, name, rounded(getattr(os, name)))


def start_of_a_second():
    """Wait for one, so that what follows falls within it."""
    time.sleep(1.02 - time.time() % 1)
