"""Whose a call is: its user, and the conversation that it belongs to."""

import hashlib
import json
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from mcp_specproxy.calls import JsonObject

CONVERSATION_META = "specproxy/conversation"
# A longer name is replaced by its digest.
MAX_NAME_CHARS = 200

Naming: TypeAlias = Literal["given", "thread", "trace", "connection"]
"""Where a conversation's name comes from: the client's choice, its thread id, its trace id, or nowhere."""


def digest(*parts: object) -> str:
    """A digest of JSON values, from which they cannot be recovered."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:32]


def short_name(name: str) -> str:
    """A conversation's name in a form of bounded length."""
    return name if len(name) <= MAX_NAME_CHARS and name.isprintable() else digest(name)


@dataclass(frozen=True, slots=True)
class Origin:
    """What the HTTP request that brought a message says of its sender."""

    connection: str = ""
    """Stands for the client's session."""
    subject: str = ""
    """The user that a JWT names."""
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    """The client's headers that some server's `forward_headers` names. They may be credentials."""
    conversation: str = ""
    traceparent: str = ""

    @property
    def sender(self) -> tuple[object, ...]:
        """All that HTTP shows of the user."""
        return self.subject, self.headers


@dataclass(frozen=True, slots=True)
class Identity:
    """One conversation of one user. The default is the only conversation of a local client."""

    naming: Naming = "connection"
    name: str = ""
    user: str = ""
    """A digest of the JWT's subject, the forwarded headers and the user's part of `meta`; or empty."""
    meta: JsonObject = field(default_factory=dict, repr=False)
    """The lasting `_meta`, which a speculation must carry to get the same answer."""
    origin: Origin | None = None

    @property
    def key(self) -> tuple[str, Naming, str]:
        """A name is no credential: with another user it is another conversation."""
        return self.user, self.naming, self.name

    @property
    def label(self) -> tuple[Naming, str]:
        """Its key without the user, whom some clients show only with their first call."""
        return self.naming, self.name

    @property
    def is_named(self) -> bool:
        """Whether the client has said which conversation this is. A trace id or a connection only hints."""
        return self.naming in ("given", "thread")

    def asks_like(self, other: "Identity") -> bool:
        """Whether a server would take calls under the two alike. To it, the name is only a label."""
        unnamed = {CONVERSATION_META: None}
        return self.user == other.user and self.meta | unnamed == other.meta | unnamed
