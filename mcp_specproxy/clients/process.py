"""Finding the process of the client that started this proxy."""

import os
from functools import cache

_LAUNCHERS = {"uv", "uvx", "pipx", "env", "sh", "bash", "dash", "zsh", "specproxy", "disclaimer"}


def client_pid() -> int:
    """The nearest ancestor that is no launcher, or this process if there is none."""
    import psutil

    own = psutil.Process()
    return next((parent for parent in own.parents() if parent.name() not in _LAUNCHERS), own).pid


@cache
def client_name() -> str:
    """What tells this run of the client from any other: a process id is used again."""
    import psutil

    try:
        client = psutil.Process(client_pid())
        return f"{client.pid} {client.create_time():.0f}"
    except psutil.Error:
        return f"before {os.getpid()}"
