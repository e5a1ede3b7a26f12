"""Claude Code: its files, flags, tool names, permission rules and hooks."""
