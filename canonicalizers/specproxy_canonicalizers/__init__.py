"""Canonical keys for tool arguments: two spellings share a key only where they mean the same call.

Nothing here knows of MCP sessions. Parsers and models are imported by the rules that need them.
"""

from specproxy_canonicalizers.canonicalizer import Canonicalizer
from specproxy_canonicalizers.entities import Entity, EntityIndex, Link

__all__ = ["Canonicalizer", "Entity", "EntityIndex", "Link"]
