"""What specproxy knows about each MCP client: its config files, permission rules and hooks."""
