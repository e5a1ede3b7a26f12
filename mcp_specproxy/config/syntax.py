"""The notations that settings use: globs, and `${VAR}` references."""

import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

from mcp_specproxy.errors import UserError

_REFERENCE = re.compile(r"(\$?)\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}")


def matches_any(text: str, globs: Iterable[str]) -> bool:
    return any(fnmatchcase(text, glob) for glob in globs)


def expand(text: str, environ: Mapping[str, str]) -> str:
    """Fill in variables, once: a value is never read as a reference. `$${VAR}` stays `${VAR}`.

    Raises:
        UserError: a variable without a default is not set.
    """

    def value(reference: re.Match[str]) -> str:
        escape, name, default = reference.groups()
        if escape:
            return reference[0][1:]
        if default is not None:
            return environ.get(name) or default
        if name not in environ:
            raise UserError(f"the environment variable {name} is not set")
        return environ[name]

    # Past the last brace, each `${NAME:-` would be searched to the end in vain.
    head, brace, tail = text.rpartition("}")
    return _REFERENCE.sub(value, head + brace) + tail
