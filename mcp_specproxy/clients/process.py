"""Finding the process of the client that started this proxy."""

_LAUNCHERS = {"uv", "uvx", "pipx", "env", "sh", "bash", "dash", "zsh", "specproxy", "disclaimer"}


def client_pid() -> int:
    """The nearest ancestor that is no launcher, or this process if there is none."""
    import psutil

    own = psutil.Process()
    return next((parent for parent in own.parents() if parent.name() not in _LAUNCHERS), own).pid
