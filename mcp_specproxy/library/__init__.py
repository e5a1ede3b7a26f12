"""Speculation for Python functions and agent frameworks, in the application's own process."""
