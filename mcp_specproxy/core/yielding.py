"""Two ways to decide when work has the interpreter."""

import time
from collections.abc import Coroutine


def give_way() -> None:
    """In a thread, let the event loop have the interpreter. Unasked, Python hands it over only every 5 ms."""
    time.sleep(0)


def finish_now(work: Coroutine[object, None, None]) -> None:
    """Run a coroutine that has nothing to wait for, as a core's work has not when barriers are in files."""
    try:
        work.send(None)
    except StopIteration:
        return
    work.close()
    raise RuntimeError("work that must be done at once had to wait")
