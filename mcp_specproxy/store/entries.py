"""The entries of the ledger. Statistics and reports are sums over them."""

import hashlib
import json
import secrets
from dataclasses import dataclass
from typing import Literal

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.redaction import default_redactor

HIT = "hit"
ATTACHED = "attached"
WITHHELD = "withheld"
PENDING = "pending"
"""The outcome of a speculation that was sent but not yet served or discarded, or whose proxy was killed."""
TOOL_LIST_REQUEST = "(tools/list)"
"""Stands for the tool's name in the entry of a warm-up that only lists the tools."""
# More than this is not shown, and would only be work for the redactor.
MAX_CONTENT_CHARS = 4000
DIGEST_MARK = "[digest "

# It is never stored, so nobody can find a value such as a phone number by trying them all.
_DIGEST_KEY = secrets.token_bytes(16)


@dataclass(frozen=True, slots=True)
class Entry:
    """A ledger's row: a real call, a speculation, a resent call, a request to a model, or attachments.

    A `delay` is time that the proxy cost outside any call, as for a hook.
    """

    scope: str
    session: str
    server: str
    shadow: bool
    kind: Literal["call", "speculation", "retry", "prediction", "attachment", "delay"]
    started: float
    ended: float
    number: int = 0
    """The number of this call or speculation in its session."""
    partner: int = 0
    """The number of the speculation or real call that it matched, or 0."""
    tool: str = ""
    outcome: str = ""
    """`HIT`, `PENDING`, or why a call missed or a speculation went unused. For a request, its `Timing`."""
    status: str = ""
    mode: str = ""
    reason: str = ""
    """The rule that set the mode. For attachments, how many later turns asked for nothing else."""
    eligible: bool = False
    lossy: bool = False
    predictor: str = ""
    probability: float = 0.0
    arguments: str = ""
    """A speculation's, as JSON: see `as_digests` and `without_secrets`. Real calls' are never kept."""
    hidden_s: float = 0.0
    saved_s: float = 0.0
    slowed_s: float = 0.0
    missed_s: float = 0.0
    """For a miss: how much of it the pause before it could hide. For attachments: those turns' time."""
    wasted_s: float = 0.0
    money: float = 0.0
    """The price of an unused speculation, or of a request to a model."""
    tokens: int = 0
    command: str = ""
    """For a shell command, its words and folder."""
    detail: str = ""
    """The cause of its `outcome` in words, such as the file that changed; or the files that it promoted."""
    conversation: str = ""
    """A digest that the sessions of one conversation share, at all its servers."""
    unsure_s: float = 0.0
    """What it may have saved besides, where the time without the proxy is not known."""


def without_secrets(content: JsonObject) -> str:
    """Arguments or a result as JSON text, cut short and with secrets taken out."""
    return redacted(json.dumps(content, ensure_ascii=False))


def as_digests(arguments: JsonObject) -> str:
    """Arguments as JSON text, with a digest for each value. Within a process, equal values have the same."""
    digests = {}
    for name, value in arguments.items():
        text = json.dumps(value, sort_keys=True)
        digest = hashlib.blake2s(text.encode(), key=_DIGEST_KEY, digest_size=4)
        digests[name] = f"{DIGEST_MARK}{digest.hexdigest()}]"
    return json.dumps(digests, ensure_ascii=False)


def redacted(text: str) -> str:
    """Text that is cut short, and has its secrets taken out."""
    # Cut afterwards too, or the beginning of a secret could stay.
    return default_redactor()(text[: 2 * MAX_CONTENT_CHARS])[:MAX_CONTENT_CHARS]
