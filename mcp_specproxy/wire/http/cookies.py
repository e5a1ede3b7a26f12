"""The cookies that a server sets, kept with the bytes that it sent."""

import re
import urllib.request
from collections.abc import Sequence

import httpx2


class Cookies:
    """One server's cookies.

    Left to itself, httpx sends only the user's cookies if there are any. It also guesses the encoding of each
    response's headers, and so changes a cookie that is not ASCII, or fails on it.
    """

    def __init__(self) -> None:
        self._jar = httpx2.Cookies().jar

    def keep(self, response: httpx2.Response) -> None:
        """Take in the cookies that a response sets."""
        if "set-cookie" in response.headers:
            request = urllib.request.Request(str(response.url))
            self._jar.extract_cookies(_ResponseHeaders(response), request)  # type: ignore[arg-type]

    def header_for(self, url: httpx2.URL) -> str | None:
        """The value of a `Cookie` header with those that apply to this URL."""
        if not self._jar:
            return None
        request = urllib.request.Request(str(url))
        self._jar.add_cookie_header(request)
        return request.get_header("Cookie")


def joined_cookies(given: Sequence[str], from_server: str | None) -> list[str]:
    """The server's cookies and those of the user's that it has not replaced, in at most one header.

    HTTP/1.1 allows only one. A header of the user's that stands alone keeps its bytes.
    """
    parts = [header for header in given if header]
    if from_server:
        replaced = {pair.partition("=")[0] for pair in from_server.split("; ")}
        pairs = [pair for header in parts for pair in re.split(r"[ \t]*;[ \t]*", header) if pair]
        parts = [*(pair for pair in pairs if pair.partition("=")[0] not in replaced), from_server]
    return ["; ".join(parts)] if parts else []


class _ResponseHeaders:
    """As much of urllib's response as a cookie jar reads."""

    def __init__(self, response: httpx2.Response) -> None:
        self._fields = response.headers.raw

    def info(self) -> "_ResponseHeaders":
        return self

    def get_all(self, wanted: str, default: object) -> list[str]:
        # Read as UTF-8, some bytes would make a space, which the jar strips.
        values = [value for name, value in self._fields if name.lower() == wanted.lower().encode()]
        return [value.decode("ascii", "surrogateescape") for value in values]
