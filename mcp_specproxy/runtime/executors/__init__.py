"""Executors, which run speculations: on the real server, or in a sandbox."""
