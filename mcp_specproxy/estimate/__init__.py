"""What the proxy would have saved in a user's recorded Claude Code sessions."""
