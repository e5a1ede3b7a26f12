"""Takes secrets out of text that is stored, or shown to a model."""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise

from mcp_specproxy.regexes import TooSlow, replace_all

REDACTED = "[redacted]"
# A shorter value of a variable, such as `true`, would blank out ordinary words.
MIN_SECRET_CHARS = 8

# Paging tokens are kept: they are arguments of the next call, and give no access.
_SECRET_WORD = (
    r"(?:password|passwd|passphrase|secret|credential|authorization|cookie"
    r"|(?:api|access|private|secret|signing|account)[_-]?key"
    r"|(?<!page)(?<!page[_-])(?<!next)(?<!next[_-])"
    r"(?<!continuation)(?<!continuation[_-])token(?![a-z]))s?"
)
_SECRET_FIELD = re.compile(rf"{_SECRET_WORD}$", re.IGNORECASE)
_SECRET_VARIABLE = re.compile(
    r"(?:^|_)(?:KEY|PASS|PAT|DSN|HEADERS?)(?:_|$)|(?:APIKEY|TOKEN|SECRET|PASSW(?:OR)?D|CREDENTIAL)S?(?:_|$)"
    r"|_(?:AUTH|PWD|COOKIE)$",
    re.IGNORECASE,
)
_SHAPES = re.compile(
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,20}-----(?s:.*?)(?:-----END [A-Z ]*-----|\Z)"
    r"|\b(?:sk-|[sr]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|hf_|npm_|ntn_|AIza)[\w-]{16,}"
    r"|\b(?:AKIA|ASIA)[A-Z0-9]{16}\b"
    r"|(?<![\w-])eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*"
    r"|\bBearer [\w.~+/=-]{12,}"
    r"|(?<=://)[^\s/:@]*:[^\s/]+(?=@)"
)
_ASSIGNED = re.compile(
    rf"""((?:{_SECRET_WORD}|[?&](?:sig|key|code|(?:x-\w+-)?signature))\\?["']?[ \t]*[:=][ \t]*)"""
    r"""(?:\\?"[^"\n]*"?|'[^'\n]*'?|(?:(?:Basic|Bearer|Token) )?[^\s&"']+)""",
    re.IGNORECASE,
)
_SECRET_FLAG = rf"--?[\w.-]{{0,40}}?(?:{_SECRET_WORD}|(?<![a-z])(?:pass|pwd|key|auth))"
# A JSON string, also inside another one; a Python string; or a shell's word.
_VALUE = r"""\\"(?:[^"\\\n]|\\[^"])*+(?:\\")?|"(?:[^"\\\n]|\\.)*+"?|'[^'\n]*+'?"""
_QUOTE = r"""\\?["']"""
_HEADER = rf"{_QUOTE}[\w-]{{0,40}}?(?:{_SECRET_WORD}|(?<![a-z])auth){_QUOTE}"
_NAME_FIELD = rf"{_QUOTE}(?:name|key|header){_QUOTE}\s?:\s?{_HEADER}"
_VALUE_FIELD = rf"{_QUOTE}value{_QUOTE}\s?:\s?"
_BY_POSITION = re.compile(
    rf"(?P<flag>(?<![\w-]){_SECRET_FLAG}[ \t]++)(?!-)(?:{_VALUE}|[^\s\"']++)"
    rf"|(?P<item>(?:{_QUOTE}{_SECRET_FLAG}{_QUOTE}|\[\s?{_HEADER}),\s*+)(?:{_VALUE}|\d++)"
    rf"|(?P<after>{_NAME_FIELD},\s*+{_VALUE_FIELD})(?:{_VALUE})"
    rf"|(?P<before>{_VALUE_FIELD})(?:{_VALUE})(?=,\s*+{_NAME_FIELD})",
    re.IGNORECASE,
)

_configured: tuple[str, ...] = ()


def names_a_secret(field: str) -> bool:
    """Whether a field's name, such as `api_key`, says that its value is a secret."""
    return _SECRET_FIELD.search(field) is not None


def keep_secret(values: Iterable[str], argv: Sequence[str] = ()) -> None:
    """From now on, every `Redactor` takes out these values, and those of flags such as `--token` in `argv`.

    A path is no secret. Of a header such as `Bearer x`, the `x` alone is one too.
    """
    global _configured
    words = [part for word in argv for part in (word.split("=", 1) if word.startswith("-") else [word])]
    flagged = [value for flag, value in pairwise(words) if re.fullmatch(_SECRET_FLAG, flag, re.IGNORECASE)]
    secrets = [value for value in (*values, *flagged) if not (os.path.isabs(value) and _is_a_place(value))]
    _configured = tuple(sorted({*_configured, *_spellings(secrets)}, key=len, reverse=True))


def secrets_in(env: Mapping[str, str]) -> list[str]:
    """The values of the variables whose names say that they are secrets."""
    return [value for name, value in env.items() if _SECRET_VARIABLE.search(name)]


def is_known_secret(text: str) -> bool:
    """Whether a text holds a value of the environment or the config that is a secret."""
    return any(value in text for value in (*_configured, *_from_environment(())))


def _is_a_place(path: str) -> bool:
    return os.path.exists(path) or (path.count(os.sep) > 1 and os.path.isdir(os.path.dirname(path)))


def _spellings(values: Iterable[str]) -> tuple[str, ...]:
    """Each value that is long enough, also as JSON writes it, longest first."""
    found = set()
    for value in values:
        for part in (value, re.sub(r"(?i)^(?:bearer|basic|token) +", "", value)):
            found |= (
                {part, json.dumps(part, ensure_ascii=False)[1:-1]} if len(part) >= MIN_SECRET_CHARS else set()
            )
    return tuple(sorted(found, key=len, reverse=True))


@lru_cache(16)
def _from_environment(named: tuple[str | None, ...]) -> tuple[str, ...]:
    return _spellings(v for name, v in os.environ.items() if name in named or _SECRET_VARIABLE.search(name))


class Redactor:
    """Called with a text, returns it with its secrets replaced by `REDACTED`.

    Secrets are found by their shape, by the name or flag that they are given under, as the values of
    environment variables such as `*_TOKEN`, and as the values that `keep_secret` was given.
    """

    def __init__(self, patterns: Iterable[str] = (), variables: Iterable[str | None] = ()) -> None:
        """`patterns` are more regular expressions for secrets, and `variables` more names of variables."""
        self._values, self._patterns = _from_environment.__wrapped__(tuple(variables)), list(patterns)

    def __call__(self, text: str) -> str:
        for value in (*_configured, *self._values):
            text = text.replace(value, REDACTED)
        try:
            for pattern in self._patterns:
                text = replace_all(pattern, REDACTED, text)
        except TooSlow:
            return REDACTED
        text = _BY_POSITION.sub(lambda found: found[str(found.lastgroup)] + REDACTED, text)
        return _ASSIGNED.sub(rf"\1{REDACTED}", _SHAPES.sub(REDACTED, text))
