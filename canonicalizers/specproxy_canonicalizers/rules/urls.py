"""URLs, normalised as in RFC 3986, sections 6.2.2 and 6.2.3."""

import re
import string

from specproxy_canonicalizers.rules.interface import Context, Rewrite, choice, each_text

# `urlsplit` loses the difference between an empty query and none, which the RFC keeps.
_URL = re.compile(
    r"(?P<scheme>[A-Za-z][A-Za-z0-9+.-]*)://(?P<user>[^/?#@]*@)?(?P<host>\[[0-9A-Fa-f:.]+\]|[\w.~-]+)"
    r"(?::(?P<port>[0-9]{0,5}))?(?P<path>/[^?#]*)?(?P<query>\?[^#]*)?(?P<fragment>#.*)?",
    re.ASCII,
)
# Parsers disagree on these.
_MALFORMED = re.compile(r"[\x00-\x20\x7f\\]|%(?![0-9A-Fa-f]{2})")
_ESCAPE = re.compile(r"%[0-9A-Fa-f]{2}")
_UNRESERVED = frozenset(string.ascii_letters + string.digits + "-._~")
_DEFAULT_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443, "ftp": 21}
_TRACKING = re.compile(r"(utm_\w+|gclid|dclid|gbraid|wbraid|fbclid|msclkid|yclid|igshid|mc_[ce]id)(=|$)")


def url(
    context: Context, fragment: str = "keep", tracking: str = "keep", escapes: str = "normalize"
) -> Rewrite:
    """Normalise a URL, and optionally drop its fragment and its tracking parameters."""
    drop_fragment = choice("fragment", fragment, "keep", "drop") == "drop"
    drop_tracking = choice("tracking", tracking, "keep", "drop") == "drop"
    keep_escapes = choice("escapes", escapes, "normalize", "keep") == "keep"

    def rewrite(text: str) -> str:
        found = None if _MALFORMED.search(text) else _URL.fullmatch(text)
        if not found:
            return text
        parts = found.groupdict("")
        if not keep_escapes and "%" in text:
            parts = {name: _ESCAPE.sub(_plain_escape, part) for name, part in parts.items()}
        scheme = parts["scheme"].lower()
        port = f":{int(parts['port'])}" if parts["port"] else ""
        if port == f":{_DEFAULT_PORTS.get(scheme)}":
            port = ""
        path = _without_dots(parts["path"]) or ("/" if scheme in _DEFAULT_PORTS else "")
        query = _without_tracking(parts["query"]) if drop_tracking else parts["query"]
        end = "" if drop_fragment else parts["fragment"]
        return f"{scheme}://{parts['user']}{parts['host'].lower()}{port}{path}{query}{end}"

    return each_text(rewrite)


def _plain_escape(escape: re.Match[str]) -> str:
    character = chr(int(escape[0][1:], 16))
    return character if character in _UNRESERVED else escape[0].upper()


def _without_dots(path: str) -> str:
    # An escaped dot that is kept may or may not be a dot to the server.
    if "/." not in path or "%2e" in path.lower():
        return path
    segments = path.split("/")[1:]
    kept: list[str] = []
    for segment in segments:
        if segment == "..":
            del kept[-1:]
        elif segment != ".":
            kept.append(segment)
    if segments[-1] in (".", ".."):
        kept.append("")
    return "/".join(["", *kept])


def _without_tracking(query: str) -> str:
    kept = [pair for pair in query[1:].split("&") if not _TRACKING.match(pair)]
    return "?" + "&".join(kept) if query and kept else ""
