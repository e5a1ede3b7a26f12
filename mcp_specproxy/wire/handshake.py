"""What a client and a server told each other as they connected, in either protocol era."""

from collections.abc import Iterator, Sequence

from mcp_specproxy.calls import JsonObject, as_object
from mcp_specproxy.identity import Identity, Origin
from mcp_specproxy.wire.message import Message, RequestId
from mcp_specproxy.wire.meta_keys import MetaKeys
from mcp_specproxy.wire.protocol import CLIENT_KEY, INITIALIZED, SERVER_KEY, VERSION_KEY


class Handshake:
    """Who the client and the server said they are, and what the proxy's own requests must repeat of that."""

    def __init__(self, ignore_meta: Sequence[str] = ()) -> None:
        self.initialize: JsonObject | None = None
        """The older era's `initialize` parameters."""
        self.meta: JsonObject = {}
        self.origin: Origin | None = None
        """The lasting `_meta` and the sender of the client's latest request, for listing the tools."""
        self.per_call_meta: tuple[str, ...] = ()
        """The unknown keys that are left out of `meta`, because they seem to label single calls."""
        self.client_name = ""
        self.identity: str | None = None
        self.roots: JsonObject | None = None
        """The client's latest answer to `roots/list`."""
        self.revision = 0
        """Goes up whenever the client changes what a server remembers: the handshake or the roots."""
        self.meta_keys = MetaKeys(ignore_meta)
        self._roots_request: RequestId | None = None

    @property
    def stateless_era(self) -> bool:
        return VERSION_KEY in self.meta

    @property
    def root_uris(self) -> tuple[str, ...]:
        roots = (self.roots or {}).get("roots")
        return tuple(str(as_object(root).get("uri")) for root in roots) if isinstance(roots, list) else ()

    def protocol_version(self) -> str | None:
        version = self.meta.get(VERSION_KEY) or (self.initialize or {}).get("protocolVersion")
        return str(version) if version else None

    def saw_client(self, message: Message) -> bool:
        """Note a client's message. Returns whether it changed what the server remembers."""
        changed = self._note(message)
        if changed:
            self.revision += 1
        return changed

    def saw_sender(self, sender: Identity) -> bool:
        """Note who has asked for the tools or called one. Returns whether the policy's facts have changed."""
        before = self.client_name, self.per_call_meta
        self.meta = sender.meta
        self.origin = sender.origin
        self.per_call_meta = self.meta_keys.learned
        self._name_client(sender.meta.get(CLIENT_KEY))
        return before != (self.client_name, self.per_call_meta)

    def _note(self, message: Message) -> bool:
        if message.is_reply and message.id == self._roots_request:
            self._roots_request = None
            self.roots = message.result
            return True
        if message.method == "initialize":
            self.initialize = message.params
            self.meta = {}
            self.origin = message.origin
            self._name_client(message.params.get("clientInfo"))
            return True
        return message.method == "notifications/roots/list_changed"

    def saw_upstream(self, message: Message, request: Message | None) -> None:
        """Note a server's message. `request` is the one that it answers, if any."""
        if message.method == "roots/list":
            self._roots_request = message.id
        elif request and request.method in ("initialize", "server/discover", "tools/list"):
            result = message.result or {}
            info = result.get("serverInfo") or as_object(result.get("_meta")).get(SERVER_KEY)
            name = as_object(info).get("name")
            if isinstance(name, str):
                self.identity = name

    def _name_client(self, info: object) -> None:
        self.client_name = str(as_object(info).get("name", self.client_name))


OPENING = ("initialize", INITIALIZED)
TOOLS_CHANGED = Message.of(method="notifications/tools/list_changed")
"""Follows a new session: its tools may differ, and nothing speculated in the old one may be served."""


class SetupMessages:
    """The messages that set up a session of the older era, kept to be sent again to a server that lost it."""

    def __init__(self) -> None:
        self._steps: dict[tuple[str, str], Message] = {}

    @property
    def is_done(self) -> bool:
        return bool(self._steps)

    def note(self, message: Message) -> None:
        """Keep a client's message if it is a step of the setup, or drop the step that it undoes."""
        match message.method:
            case "initialize":
                self._steps = {("initialize", ""): message}
            case "notifications/initialized" | "logging/setLevel" | "resources/subscribe" if self._steps:
                self._steps[message.method, str(message.params.get("uri"))] = message
            case "resources/unsubscribe":
                self._steps.pop(("resources/subscribe", str(message.params.get("uri"))), None)

    def replay(self) -> Iterator[Message]:
        """The steps in order. The client must not see their replies, which come under ids of their own."""
        for number, message in enumerate(list(self._steps.values())):
            yield message.with_id(f"replayed-by-specproxy-{number}") if message.is_request else message
