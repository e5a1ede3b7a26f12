"""The live proxy's clock."""

import time

_offset = time.time() - time.monotonic()


def now() -> float:
    """Seconds since the epoch. It never goes back, and unlike a monotonic clock it counts time asleep."""
    global _offset
    monotonic = time.monotonic()
    _offset = max(_offset, time.time() - monotonic)
    return monotonic + _offset
