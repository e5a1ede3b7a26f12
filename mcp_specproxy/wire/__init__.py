"""Bytes to and from a peer: JSON-RPC messages, stdio and HTTP transports, and the relay between two."""
