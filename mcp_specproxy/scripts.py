"""Scripts without a `#!` line. Shells and clients run them with a shell, but the kernel refuses them."""

import os
from collections.abc import Mapping

# How much of a file bash looks at, to tell a script from a program.
_HEAD_BYTES = 80


def bare_script(command: str, env: Mapping[str, str], cwd: str = "") -> str | None:
    """The path of the file that `command` names, if that is such a script."""
    if "/" in command:
        paths = [command]
    else:
        paths = [os.path.join(folder or ".", command) for folder in os.get_exec_path(env)]
    for path in paths:
        place = os.path.join(cwd, path)
        if os.path.isfile(place) and os.access(place, os.X_OK):
            try:
                with open(place, "rb") as file:
                    head = file.read(_HEAD_BYTES)
            except OSError:
                return None
            return None if head.startswith(b"#!") or b"\0" in head else path
    return None
