"""A drop-in MCP proxy that runs an agent's next tool calls while the model thinks."""

from typing import TYPE_CHECKING

from mcp_specproxy.version import __version__

if TYPE_CHECKING:
    from mcp_specproxy.library.conversation import Conversation
    from mcp_specproxy.library.proxy import SpecProxy

__all__ = ["Conversation", "SpecProxy", "__version__"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """The library is loaded on first use, so that the commands start without it."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from mcp_specproxy.library import proxy

        return getattr(proxy, name)
