"""Why a read-only function does not run ahead, in words for `stats`."""

from dataclasses import dataclass

from mcp_specproxy.engine.records import FIX_MARK


@dataclass(frozen=True, slots=True)
class Obstacle:
    """A reason, and the change that would lift it.

    An adapter leaves `fix` empty where it cannot tell whether there is a danger. Its `trusted=` lifts those.
    """

    reason: str
    fix: str = ""

    def __str__(self) -> str:
        return f"{self.reason}{FIX_MARK}{self.fix}"


class GuessStopped(BaseException):
    """A guess has tried what only a real call may do. `except Exception` must not swallow this."""


THREAD = Obstacle(
    "it is a plain function, and a guess would lack its thread's locals, connection and transaction",
    "if it needs none of these, `@proxy.tool(read_only=True, any_thread=True)`",
)
RETURNS_AWAITABLE = Obstacle(
    "it is a plain function that returns something to await", "make its outermost wrapper an `async def`"
)
CHANGES_ARGUMENT = Obstacle(
    "it changes one of its arguments, which its caller would see", "have it change a copy"
)


def calls_a_write(tool: str) -> Obstacle:
    return Obstacle(f"it calls `{tool}`, which may write", f"if `{tool}` only reads, declare it read-only")


def needs_approval(declaration: str) -> Obstacle:
    return Obstacle("it needs approval", f"if it should not, take it out of {declaration}")


def may_refuse(what: str) -> Obstacle:
    return Obstacle(f"{what} may ask for approval or refuse the call, and a guess would pass it by")


def limits_overlap(what: str) -> Obstacle:
    return Obstacle(f"{what} limits which calls may overlap, and a guess would not keep to that")
