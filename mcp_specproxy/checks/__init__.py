"""Running the agent's shell checks ahead: its tests, builds and linters.

A command reaches the proxy through `client.py` (`specproxy exec`), or through the function that `routing.py`
gives its shell, which starts `routed_client.py`. `adapter.py` makes it a tool call, `prediction/` guesses the
next, and `runner.py` runs that in a fork. `session.py` says what is watched and what may run.
"""
