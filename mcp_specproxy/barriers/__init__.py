"""Barriers: how every proxy learns that a write may have made its speculations stale."""
