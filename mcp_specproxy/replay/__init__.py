"""Recorded sessions: reading and writing them, learning from them, and replaying them."""
