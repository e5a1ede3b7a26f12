"""How many likely guesses may run at once, on a server that takes many calls."""

from mcp_specproxy.engine.timings import NOISE_S

MAX_EXTRA = 12
# The server keeps up while a speculation takes at most this many times as long as usual.
KEEPS_UP = 1.3


class Width:
    """Follows how well one server takes many speculations at once."""

    def __init__(self) -> None:
        self.extra = 0
        """How many speculations may run beyond the default limit."""

    def ran(self, seconds: float, usual: float, *, at_the_limit: bool) -> None:
        """A speculation has ended."""
        if seconds > KEEPS_UP * usual + NOISE_S:
            self.extra //= 2
        elif at_the_limit:
            self.extra = min(MAX_EXTRA, self.extra + 2)
