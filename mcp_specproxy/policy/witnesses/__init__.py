"""Witnesses: cheap checks that the files behind a result have not changed."""
