"""Errors that are the user's to fix, and the handling of those that are ours."""

import logging
import threading
from collections.abc import Awaitable, Callable

from mcp_specproxy.faults import note_fault

logger = logging.getLogger("specproxy")
_reported: set[str] = set()


class UserError(Exception):
    """Bad input. The command line prints the message alone and exits with status 2."""


def warn_once(part: str, problem: object, *, kind: str = "") -> None:
    """Log a part's first problem of a kind; one that comes on every call must not flood the client's log."""
    if part + kind not in _reported:
        _reported.add(part + kind)
        logger.warning("%s: %s", part, problem)


def report_fault(part: str, error: BaseException) -> None:
    """Count an exception that is being swallowed, and log it if it is the first of its kind."""
    logger.debug("%s failed", part, exc_info=error)
    fault = note_fault(part, error)
    if fault not in _reported:
        _reported.add(fault)
        logger.warning("%s: failed, and calls are still relayed (%s: %s)", part, type(error).__name__, error)


def report_thread_faults() -> None:
    """Count an exception that ends any thread of this process as a fault."""
    threading.excepthook = lambda died: report_fault("a thread", died.exc_value or died.exc_type())


class survive:
    """A context manager for work that relaying does not depend on: an exception is reported and swallowed.

    Like `contextlib.suppress` it is a class, because a generator costs three times as much on every message.
    """

    __slots__ = ("_part",)

    def __init__(self, part: str) -> None:
        self._part = part

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, Exception):
            return False
        report_fault(self._part, error)
        return True


async def surviving(part: str, work: Callable[..., Awaitable[object]], *arguments: object) -> None:
    """`survive`, for a task."""
    with survive(part):
        await work(*arguments)
