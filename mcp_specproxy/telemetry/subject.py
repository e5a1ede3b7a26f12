"""Whom a core's entries, spans and metrics are about."""

import secrets

from mcp_specproxy.clients.process import client_name
from mcp_specproxy.core.core import Core
from mcp_specproxy.identity import Identity, digest
from mcp_specproxy.telemetry.spans import Attributes


class Subject:
    """One conversation at one server. Its name can change, so it is looked up each time."""

    def __init__(self, core: Core, connection_id: str) -> None:
        self.services = core.connection.services
        self.server = core.connection.server
        self.session = secrets.token_hex(8)
        self._core = core
        self._connection_id = connection_id
        self._conversation = (object(), "")

    @property
    def identity(self) -> Identity:
        return self._core.identity

    def conversation(self) -> str:
        """An id that the conversation has at every server. Without a name, that is the local client's."""
        identity = self.identity
        if self._conversation[0] != identity.key:
            whose = client_name() if self.services.peers and not identity.is_named else identity.key
            self._conversation = identity.key, digest(self.services.scope, whose)
        return self._conversation[1]

    def mcp_session(self) -> str:
        """The client's session. It is never the `Mcp-Session-Id` header, which would let a reader join."""
        origin = self.identity.origin
        return origin.connection if origin else self._connection_id

    def attributes(self, *, with_server: bool = True) -> Attributes:
        attributes: Attributes = {}
        if with_server:
            attributes |= {"specproxy.server": self.server, "specproxy.session.id": self.session}
        if self.services.scope:
            attributes["specproxy.tenant"] = self.services.scope
        if self.services.shadow:
            attributes["specproxy.shadow"] = True
        if self.identity.is_named:
            attributes["gen_ai.conversation.id"] = self.identity.name
        return attributes
