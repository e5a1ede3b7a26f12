"""Finding the name under which Claude Code started this proxy.

The client's permission rules use that name, whatever `--name` says.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from mcp_specproxy.clients.catalog import ServerList, Target
from mcp_specproxy.clients.claude_code.flags import ClientFlags
from mcp_specproxy.clients.editing.document import Document
from mcp_specproxy.clients.servers import Server, servers_in_use
from mcp_specproxy.errors import UserError


def _servers(target: Target, flags: ClientFlags) -> Iterator[Server]:
    for given in flags.values("mcpconfig"):
        with suppress(UserError):
            inline = given.lstrip().startswith("{")
            document = Document(Path(), given) if inline else Document.read(target.project / given)
            listed = ServerList(document.path, ("mcpServers",))
            for name, entry in document.table(document.data(), listed.keys).items():
                yield Server(name, entry, listed, target)
    if "--strict-mcp-config" not in flags.words:
        with suppress(UserError):
            yield from servers_in_use(target)


def names_in_client(target: Target, flags: ClientFlags, argv: Sequence[str]) -> list[str]:
    """The names of the client's server entries whose command line is `argv`."""
    names = []
    for server in _servers(target, flags):
        if wrapping := server.wrapping:
            with suppress(UserError):
                if server.program().argv[len(wrapping.launcher) :] == tuple(argv[1:]):
                    names.append(server.name)
    return names
