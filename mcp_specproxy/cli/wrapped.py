"""What `wrap` and `exec --serve` hand to the event loop."""

from dataclasses import dataclass
from pathlib import Path

from mcp_specproxy.cli.upstream import ChosenUpstream
from mcp_specproxy.wire.lines import Lines
from mcp_specproxy.wire.process import ServerProcess


@dataclass(frozen=True, slots=True)
class Wrapped:
    """A server that has been started or is remote, and how to stand in front of it."""

    upstream: ChosenUpstream
    state: Path
    lines: Lines | None
    """The connection to the server. None for a remote one, which the event loop connects to."""
    process: ServerProcess | None = None
    shadow: bool = False
    record: Path | None = None
    learns_checks: bool = False
