"""Which reads a write bears on, as counters: a write moves some, and a result depends on some.

Most writes reach all of their domains. Two settings narrow that: `barrier_scope` to one conversation, and
`invalidates` to some topics. Each holds only between a writer and a reader whose servers both have it, so
there is a family of counters for each of the four kinds of reader, and a write moves some in every family.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

# Conversations and topics share this many counters. Two that meet on one only lose a guess.
SLOTS = 1024
SLOT = "slot"


@dataclass(frozen=True, slots=True)
class Reach:
    """How a write, or what a reader depends on, is narrowed within its domains."""

    conversation: str | None = None
    topics: frozenset[str] | None = None
    """See `policy/topics.py`."""


EVERYTHING = Reach()


def written_by(names: Sequence[str], reach: Reach = EVERYTHING) -> list[str]:
    """The counters that a write in these domains moves."""
    counters = []
    for by_conversation, by_topic in product((False, True), repeat=2):
        family = _family(by_conversation, by_topic)
        own = reach.conversation if by_conversation else None
        if by_topic and reach.topics is not None:
            counters += [_slot(family, own, topic) for topic in reach.topics]
        elif own is not None:
            counters.append(_slot(family, own))
        else:
            places = [f"in:{name}" for name in names] or ["all"]
            counters += [family + place for place in ("any", *places)]
    return list(dict.fromkeys(counters))


def read_by(names: Sequence[str], reach: Reach = EVERYTHING) -> list[str]:
    """The counters that a result in these domains depends on."""
    own = reach.conversation
    family = _family(reach.conversation is not None, reach.topics is not None)
    places = ["all", *(f"in:{name}" for name in names)] if names else ["any"]
    counters = [family + place for place in places]
    if own is not None:
        counters.append(_slot(family, own))
    owners = [None] if own is None else [None, own]
    return counters + [
        _slot(family, owner, topic) for topic in sorted(reach.topics or ()) for owner in owners
    ]


def _family(by_conversation: bool, by_topic: bool) -> str:
    return ("conversation/" if by_conversation else "") + ("topic/" if by_topic else "")


def _slot(*parts: str | None) -> str:
    return f"{SLOT}{zlib.crc32(ascii(parts).encode()) % SLOTS}"
