"""The values that every layer shares: a call, its reply, a guess at a call, and ways to read JSON."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

JsonObject: TypeAlias = dict[str, Any]

# The unlisted tool through which a client's hooks report prompts and edits.
OBSERVE_TOOL = "specproxy_observe"
# The key that marks a result of which only the beginning was parsed. It holds digests of the whole data,
# so two such results are equal only if all of their data was.
ABRIDGED = "specproxy/abridged"
PROMPT = "the prompt"


@dataclass(frozen=True, slots=True)
class Call:
    """One call of a tool."""

    server: str
    tool: str
    arguments: JsonObject


@dataclass(frozen=True, slots=True)
class Reply:
    """How a call was answered: with a result, or with a protocol error."""

    result: JsonObject | None
    error: JsonObject | None = None
    is_final: bool = True
    """False for a result that is no answer yet, such as a task handle or a request for input."""
    size: int = 0
    """In bytes."""
    original: Any = None
    """The adapter's own form of the reply, which is what the client gets."""
    attached: Sequence[str] = ()
    """Texts to add after its content."""
    is_cut: bool = False
    """The content of `result` is a part of the original's, and takes its place."""
    similar: Call | None = None
    """After a lossy match, the call that was really made."""


@dataclass(frozen=True, slots=True)
class Branch:
    """One way for a real call that is still in flight to end."""

    call_id: int
    succeeds: bool


@dataclass(frozen=True, slots=True)
class Guess:
    """A call that a predictor expects the client to make."""

    call: Call
    probability: float
    """The chance that the client makes this call before a speculation started now would be discarded."""
    predictor: str
    branch: Branch | None = None
    """Set where the guess holds for one outcome only; the other outcome prunes it."""
    depth: int = 0
    """How many speculated or imagined results lie between the real session and this guess."""
    gain_s: float | None = None
    """Its expected saving less the price of its waste, where the predictor has weighed that itself."""
    is_unapproved: bool = False
    """The user is being asked about this very call, so nothing that it does may last."""
    source: str | None = None
    """The tool, or `PROMPT`, that its arguments follow from.

    None unless all that identify something are from the config, or have come up since the latest prompt.
    """
    calls_seen: float = math.inf
    """For a learned guess: on how many of the server's calls the probability rests."""
    is_certain: bool = False
    """The model has already written this call, and only has yet to send it."""
    next_turn_share: float = 1.0
    """The chance that the call comes in the client's very next turn, if it comes at all."""


def result_text(result: JsonObject) -> str:
    """The text blocks of a `tools/call` result, one after another."""
    blocks = result.get("content")
    if not isinstance(blocks, list):
        return ""
    return "\n".join(b["text"] for b in blocks if isinstance(b, dict) and isinstance(b.get("text"), str))


def as_object(value: Any) -> JsonObject:
    """The value if it is a JSON object, or else an empty one. Peers send anything."""
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    """The value if it is a JSON array, or else an empty one."""
    return value if isinstance(value, list) else []


def texts_in(value: Any) -> Iterator[str]:
    """Every string value inside a JSON value, at any depth."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from texts_in(part)
