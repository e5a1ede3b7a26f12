"""The limits that keep one tenant's load from becoming another's problem."""

import re
import time
from array import array
from collections import Counter
from collections.abc import Collection
from itertools import accumulate

from mcp_specproxy.gateway.front.http import HttpError

_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))


def check_nesting(raw: bytes, limit: int) -> None:
    """Raise `HttpError` if JSON is nested deeper than `limit`, without parsing it."""
    if raw.count(b"[") + raw.count(b"{") > limit:
        steps = array("b", _STRING.sub(b"", raw).translate(_STEPS, _NOT_BRACKETS))
        if limit + 1 in accumulate(steps):
            raise HttpError(400, f"the JSON is nested deeper than the limit of {limit}")


class Shares:
    """A pool of places. Half is reserved in equal parts for the tenants, and half goes to whoever comes."""

    def __init__(self, what: str) -> None:
        self._what = what
        self.held: Counter[str] = Counter()

    def take(self, tenant: str, tenants: Collection[str], limit: int, count: int = 1) -> None:
        """Take places in a pool of `limit`, or raise `HttpError` if the tenant's share has too few."""
        reserved = limit // (2 * len(tenants))
        borrowed = sum(max(0, held - reserved) for name, held in self.held.items() if name != tenant)
        borrowed += max(0, self.held[tenant] + count - reserved)
        if borrowed > limit - reserved * len(tenants) and self.held[tenant] + count > reserved:
            raise HttpError(
                429, f"over this tenant's share of the limit of {limit} {self._what}", retry_after=1
            )
        self.held[tenant] += count

    def release(self, tenant: str, count: int = 1) -> None:
        self.held[tenant] -= count


class Rates:
    """A token bucket for each tenant, which holds one second's worth."""

    def __init__(self) -> None:
        self._buckets: dict[str, tuple[float, float]] = {}

    def take(self, tenant: str, rate: float, count: int) -> None:
        """Take tokens for `count` requests, or raise `HttpError` if the bucket has too few."""
        now = time.monotonic()
        size = max(rate, 1)
        tokens, then = self._buckets.get(tenant, (size, now))
        tokens = min(size, tokens + (now - then) * rate)
        if tokens < count:
            wait = (count - tokens) / rate
            raise HttpError(429, f"over the limit of {rate:g} requests a second", retry_after=wait)
        self._buckets[tenant] = tokens - count, now
