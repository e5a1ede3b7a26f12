"""`specproxy exec`: the short-lived client that stands before a command, and the proxy's adapter for it."""
