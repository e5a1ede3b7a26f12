"""The guard that keeps private URLs, one-time tokens and secret files out of guesses.

Guesses copy values from results, and a result can hold an attacker's text.
"""

import ipaddress
import re
import socket
import unicodedata
from collections.abc import Sequence
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from mcp_specproxy.calls import texts_in
from mcp_specproxy.config.syntax import matches_any

_URL = re.compile(r"(?i)\b(?:https?:[/\\]*|[a-z][a-z0-9+.-]{1,15}://)[^\s\"'<>]+")
_BARE_HOST = re.compile(
    r"(?i)(//)?(localhost|\d+(\.\d+){3}|\[[0-9a-f:.]+\]|[\w.-]+\.internal)(:\d+)?([/?#].*)?"
)
_NETWORK_SCHEMES = {
    "http",
    "https",
    "ws",
    "wss",
    "ftp",
    "ftps",
    "sftp",
    "ssh",
    "git",
    "gopher",
    "dict",
    "ldap",
}
_LOCAL_NAME = re.compile(r"[^.]*|.*\.(localhost|local|localdomain|internal|lan|home|corp|home\.arpa)")
_EMBEDDED_IP = re.compile(r"(?<![^.-])(\d{1,3})[.-](\d{1,3})[.-](\d{1,3})[.-](\d{1,3})\.")
_ONE_TIME_PARAMETER = re.compile(
    r"(?i)(?!.*(page|next|continuation))"
    r"(.*(token|secret|signature|password|credential|api_?key)|sig|code|key|otp|nonce|auth|jwt|ticket|session_?id)"
)
_ONE_TIME_PATH = re.compile(
    r"(?i)/(unsubscribe|log-?out|sign-?out)(/|$)"
    r"|/(?=[\w-]*?(reset|verify|verification|confirm|activate|magic|invite|invitation|token))[\w-]*+"
    r"/(?=[^/]*\d)[\w.=-]{16,}"
)
_WORD = re.compile(r"[^\s\"'`;&|<>(){}=,:@]+")
_SECRET_FILE = re.compile(
    r"(?i)(^|/)("
    r"\.env(?!\.(example|sample|template)$)(\.[\w.-]+)?|\.envrc|\.(ssh|aws|gnupg|kube|azure)(/.*)?"
    r"|\.(netrc|npmrc|pypirc|pgpass|htpasswd|git-credentials)|\.docker/config\.json|\.config/(gcloud|gh)/.*"
    r"|id_(rsa|dsa|ecdsa|ed25519)|\.?(credentials|secrets?)\.(json|ya?ml|toml)"
    r"|[^/\s]+\.(pem|key|p12|pfx|jks|keystore|tfstate|kdbx)|etc/g?shadow|proc/[^/]+/environ"
    r")$"
)


def forbidden_address(arguments: Any, allowed: Sequence[str]) -> str | None:
    """What makes these arguments unsafe to guess, or None. `allowed` has globs on hosts, URLs and paths."""
    for text in texts_in(arguments):
        if matches_any(text, allowed):
            continue
        if any(_names_a_secret_file(word) and not matches_any(word, allowed) for word in _words(text)):
            return "a path to a secret file"
        # URL parsers drop tabs and line ends, and read full-width digits as plain ones.
        text = unicodedata.normalize("NFKC", re.sub(r"[\t\r\n]", "", text)).replace("。", ".").strip()
        urls = ["http://" + text.lstrip("/")] if _BARE_HOST.fullmatch(text) else _URL.findall(text)
        for url in urls:
            if problem := _url_problem(url, allowed):
                return problem
        if _names_a_secret_file(text):
            return "a path to a secret file"
    return None


def _words(text: str) -> list[str]:
    """The paths in a command or a revision, as in `cat <.e"nv"`, `--file=.env` and `HEAD:.env`."""
    words = _WORD.findall(text) + _WORD.findall(re.sub(r"[\"'\\]", "", text))
    # In SQL, `row.key` is a column.
    is_sql = re.match(r"(?i)\W*(?:select|with)\b", text)
    return [word.rstrip("*") for word in words if "/" in word or not (is_sql and word.endswith(".key"))]


def _names_a_secret_file(path: str) -> bool:
    plain = re.sub(r"[\\/]+(\.[\\/]+)*", "/", unquote(path)).rstrip("/")
    return _SECRET_FILE.search(plain) is not None


def _url_problem(url: str, allowed: Sequence[str]) -> str | None:
    """What makes one URL unsafe to guess, or None."""
    try:
        parts = urlsplit(re.sub(r"(?i)^(https?):/*", r"\1://", url.replace("\\", "/")))
    except ValueError:
        return "a malformed URL"
    if "@" in parts.netloc:
        return "a URL with credentials"
    names = [name for name, _ in parse_qsl(f"{parts.query}&{parts.fragment}")]
    if any(map(_ONE_TIME_PARAMETER.fullmatch, names)) or _ONE_TIME_PATH.search(parts.path):
        return "a URL with a one-time token"
    host = unquote(parts.hostname or "").rstrip(".")
    if matches_any(host, allowed) or matches_any(parts.netloc, allowed):
        return None
    if address := _ip_address(host):
        is_private = not address.is_global
    else:
        is_private = parts.scheme in _NETWORK_SCHEMES and _LOCAL_NAME.fullmatch(host) is not None
    return "a loopback, private or link-local URL" if is_private else None


def _ip_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    """A host as an IP address, in any spelling that resolves: 2130706433, 0x7f.1, 127.0.0.1.example.net."""
    if embedded := _EMBEDDED_IP.search(host):
        host = ".".join(embedded.groups())
    try:
        if ":" not in host:
            return ipaddress.IPv4Address(socket.inet_aton(host))
        address = ipaddress.IPv6Address(host)
    except (OSError, ValueError):
        return None
    return address.ipv4_mapped or address
