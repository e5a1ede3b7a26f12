"""The MCP adapter: speculation for the messages between one client and one server."""
