"""Runs a command ahead in a fork of a workspace, and promotes its changes if the real call comes.

Start at `run.Run`, which syncs a `fork.Fork` from a `pool.Pool`, and has a back end plan its `Process`.
"""
