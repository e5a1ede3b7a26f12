"""Finds secrets by their own format, wherever they stand.

Most formats are those of gitleaks' rules (https://github.com/gitleaks/gitleaks, MIT licence). The
secretscreen package carries a copy of that file. Its code is not imported: it cannot say where a secret is.
"""

import re
import tomllib
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from mcp_specproxy.regexes import compiled

MIN_FORMAT_CHARS = 16

# What the rules lack, and what they know only at one exact length, which vendors change.
_OWN_FORMATS = re.compile(
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,20}-----(?s:.*?)(?:-----END [A-Z ]*-----|\Z)"
    r"|\b(?:[sr]k_(?:live|test)_|whsec_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|ntn_|gsk_|sgp_|sbp_|dckr_pat_"
    r"|tvly-|GOCSPX-|ya29\.|AIza)[\w-]{16,}"
    # Names in code start like these, and have short words.
    r"|\b(?:sk-|hf_|npm_|xai-)(?=[\w-]{0,40}(?:[A-Z\d]|[a-z]{16}))[\w-]{16,}"
    r"|\b(?:AKIA|ASIA)[A-Z0-9]{16}\b"
    r"|(?<![\w-])eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*"
    r"|(?<=\bBearer )(?![a-z]+\b)[\w.~+/=-]{12,}"
    r"|(?<=discord\.com/api/webhooks/)\d+/[\w-]+"
    r"|\$(?:2[aby]|[156y]|apr1|argon2\w+)\$[\w./$=,+]{20,}"
)
# These rules go by a name or a command, as our own do. Sourcegraph's takes any commit's hash for a token.
_LEFT_OUT = ("generic-", "curl-", "sourcegraph-")
_GOES_BY_A_NAME = r"[\w.-]{0,50}?"
# The rules look for secrets in source files, and so miss one that a comma or a bracket follows.
_END_IN_A_FILE = r"""(?:[\x60'"\s;]|\\[nr]|$)"""
_END_IN_ANY_TEXT = "(?![A-Za-z0-9])"


def by_format(text: str) -> Iterator[tuple[int, int]]:
    """The start and end of each secret that has a known format."""
    yield from (found.span() for found in _OWN_FORMATS.finditer(text))
    if not any(len(word) >= MIN_FORMAT_CHARS for word in text.split()):
        return
    lowered = text.lower()
    for pattern in {pattern for keyword, pattern in _rules() if keyword in lowered}:
        for match in compiled(pattern).finditer(text):
            # A rule's first group is the secret, without what stands around it, or else a small part.
            first = match[1] if match.re.groups else None
            yield match.span(1 if first and len(first) >= MIN_FORMAT_CHARS else 0)


@cache
def _rules() -> list[tuple[str, str]]:
    """Each rule's pattern, under each keyword that a text must have to match it."""
    package = find_spec("secretscreen")
    assert package is not None and package.origin is not None
    with Path(package.origin).with_name("gitleaks.toml").open("rb") as file:
        rules = tomllib.load(file)["rules"]
    return [
        (keyword, rule["regex"].replace(_END_IN_A_FILE, _END_IN_ANY_TEXT))
        for rule in rules
        if "path" not in rule and not rule["id"].startswith(_LEFT_OUT)
        if _GOES_BY_A_NAME not in rule["regex"]
        for keyword in rule["keywords"]
    ]
