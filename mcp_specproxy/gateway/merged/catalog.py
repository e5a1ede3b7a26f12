"""The merged lists of tools, prompts and resources, and which server each entry came from."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.gateway.merged.members import MergedMember, from_each
from mcp_specproxy.identity import Origin
from mcp_specproxy.wire.message import Message
from mcp_specproxy.wire.protocol import entries_in, read_pages

MAX_LENGTH = 64
_HASH_LENGTH = 12
_NAME = re.compile(rf"[a-zA-Z0-9_-]{{1,{MAX_LENGTH}}}")


def prefixed(server: str, name: str) -> str:
    """The merged name of a server's tool or prompt.

    That is `server__name` where its first `__` gives both back. Otherwise it ends in a hash, and has no `__`.
    """
    plain = f"{server}__{name}"
    if _NAME.fullmatch(plain) and plain.partition("__")[0] == server:
        return plain
    digest = hashlib.sha256(json.dumps([server, name]).encode()).hexdigest()[:_HASH_LENGTH]
    readable = re.sub(r"[^a-zA-Z0-9-]+", "_", plain)[: MAX_LENGTH - _HASH_LENGTH - 1]
    return f"{readable}-{digest}"


@dataclass(frozen=True, slots=True)
class Kind:
    """One kind of list, such as tools: the method that fetches it and the field that names an entry."""

    method: str
    capability: str
    field: str
    identity: str
    """The member that names an entry. A name gets a prefix; a URI does not, since links refer to it."""


TOOLS = Kind("tools/list", "tools", "tools", "name")
PROMPTS = Kind("prompts/list", "prompts", "prompts", "name")
RESOURCES = Kind("resources/list", "resources", "resources", "uri")
TEMPLATES = Kind("resources/templates/list", "resources", "resourceTemplates", "uriTemplate")
KINDS = {kind.method: kind for kind in (TOOLS, PROMPTS, RESOURCES, TEMPLATES)}


class MergedCatalog:
    """Merges the servers' lists, and remembers which server owns each entry."""

    def __init__(self) -> None:
        self._owners: dict[Kind, dict[str, tuple[MergedMember, str]]] = {kind: {} for kind in KINDS.values()}

    def owner(self, kind: Kind, shown: str) -> tuple[MergedMember, str] | None:
        """The member, and its own name for the entry."""
        return self._owners[kind].get(shown)

    def owner_of_uri(self, uri: str) -> MergedMember | None:
        """The member that lists this URI, or else the one whose template has the longest start of it."""
        if found := self.owner(RESOURCES, uri) or self.owner(TEMPLATES, uri):
            return found[0]
        stems = {shown.partition("{")[0]: member for shown, (member, _) in self._owners[TEMPLATES].items()}
        return stems.get(max((stem for stem in stems if stem and uri.startswith(stem)), key=len, default=""))

    async def gather(self, kind: Kind, members: Sequence[MergedMember], request: Message) -> list[JsonObject]:
        """Fetch and merge the members' lists. Of two with one URI, the first in the config has it."""
        meta = {key: value for key, value in request.meta.items() if key != "progressToken"}
        offering = [member for member in members if member.offers(kind.capability)]
        listed = await from_each(offering, lambda member: _entries(member, kind, meta, request.origin))
        entries: dict[str, JsonObject] = {}
        for member, own_entries in listed.items():
            if own_entries:
                owners = self._owners[kind].items()
                self._owners[kind] = {shown: owner for shown, owner in owners if owner[0] is not member}
            for entry in own_entries:
                own = entry[kind.identity]
                shown = prefixed(member.name, own) if kind.identity == "name" else own
                if shown not in entries:
                    entries[shown] = {**entry, kind.identity: shown}
                    self._owners[kind][shown] = member, own
        return list(entries.values())


async def _entries(
    member: MergedMember, kind: Kind, meta: JsonObject, origin: Origin | None
) -> list[JsonObject]:
    async def ask(params: JsonObject) -> JsonObject | None:
        reply = await member.ask_own(kind.method, {"_meta": meta, **params} if meta else params, origin)
        return reply.result

    return entries_in(await read_pages(ask), kind.field, kind.identity)
