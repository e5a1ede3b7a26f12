"""HTTP requests to one server, with the user's headers and login, and the cookies that the server sets."""

import base64
import re
import string
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Protocol, TypeAlias
from urllib.parse import unquote_to_bytes

import anyio
import httpx2

from mcp_specproxy.errors import UserError
from mcp_specproxy.identity import Origin
from mcp_specproxy.redaction import keep_secret
from mcp_specproxy.version import __version__
from mcp_specproxy.wire.http.cookies import Cookies, joined_cookies
from mcp_specproxy.wire.http.exchange import Failure, Refusal, TooLarge, Unsent
from mcp_specproxy.wire.http.headers import HEADER_NAME, header_bytes, header_text
from mcp_specproxy.wire.http.network import new_client, parse_url
from mcp_specproxy.wire.incoming import Dropped, Incoming
from mcp_specproxy.wire.message import Message

# Only connecting is timed: a tool may take as long as its client is willing to wait.
CONNECT_S = 15.0
MAX_REDIRECTS = 5
EVENT_STREAM = "text/event-stream"

_NETWORK_ERRORS = (httpx2.RequestError, OSError)
# Control characters, and the surrogates that stand for no byte.
_NOT_IN_A_HEADER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f\ud800-\udc7f\udd00-\udfff]")

Fields: TypeAlias = dict[str, list[str]]
"""Headers by their names in lower case, each with a value for each time that it is sent."""


class Bearer(Protocol):
    """A source of access tokens."""

    advice: str
    """What the user can do about a 401."""

    async def token(self, rejected: str | None = None) -> str | None:
        """The current token, renewed first if it is the one that the server has `rejected`."""
        ...


class Response:
    """An HTTP response whose body is yet to be read."""

    def __init__(self, response: httpx2.Response) -> None:
        self.status = response.status_code
        self.headers = {header_text(name).lower(): header_text(value) for name, value in response.headers.raw}
        self.media_type = self.headers.get("content-type", "").partition(";")[0].strip().lower()
        self.chunks = response.aiter_bytes()
        """The body, decompressed, so that limits count what it expands to."""
        self._response = response

    async def message(self) -> Message:
        """Read the whole body as one message. Raises `TooLarge` if it cannot be kept."""
        incoming = Incoming()
        async for chunk in self.chunks:
            if dropped := incoming.add(one_line(chunk)):
                raise TooLarge(dropped.problem)
        arrival = incoming.finish()
        if isinstance(arrival, Dropped):
            raise TooLarge(arrival.problem)
        return arrival or Message(b"", None)

    async def aclose(self) -> None:
        await self.chunks.aclose()
        await self._response.aclose()


def one_line(body: bytes) -> bytes:
    """JSON without line ends. Valid JSON has them only between its tokens, where a space means the same."""
    return body.replace(b"\r", b" ").replace(b"\n", b" ")


class Endpoint:
    """An HTTP client for one server's URL. It shares neither connections nor cookies with any other.

    Raises:
        UserError: the URL, a header or the proxy setting is malformed.
    """

    def __init__(
        self,
        url: str,
        headers: Mapping[str, str],
        bearer: Bearer | None = None,
        forwarded: Mapping[str, str] | None = None,
    ) -> None:
        """`forwarded` names the headers of a gateway's client that go along, each with its name here."""
        self.opened_by: Origin | None = None
        """Whose session this is. It stands in where a request has no origin, as the session's stream."""
        self._forwarded = forwarded or {}
        given = parse_url(url)
        if given is None:
            raise UserError("a server's URL must look like https://HOST[:PORT]/PATH")
        self._url = given.copy_with(userinfo=b"", fragment=None)
        self.origin = f"{given.scheme}://{given.netloc.decode()}"
        """All of the URL that errors may show: the rest can hold a secret."""
        self._headers: Fields = {"user-agent": [f"specproxy/{__version__}"], "accept-encoding": ["identity"]}
        if given.userinfo:
            user, _, password = given.userinfo.partition(b":")
            credentials = base64.b64encode(unquote_to_bytes(user + b":" + password))
            self._headers["authorization"] = [f"Basic {credentials.decode()}"]
        trimmed = {name: value.strip(string.whitespace) for name, value in headers.items()}
        for name, value in trimmed.items():
            if not HEADER_NAME.fullmatch(name) or _NOT_IN_A_HEADER.search(value):
                raise UserError(f"the header {name!r} has a character that HTTP does not allow")
            self._headers[name.lower()] = [value]
        keep_secret([*trimmed.values(), given.password])
        self._cookies = Cookies()
        self._bearer = None if "authorization" in self._headers else bearer
        self._client = new_client(self._url)

    async def aclose(self) -> None:
        await self._client.aclose()

    def resolve(self, reference: str, base: httpx2.URL | None = None) -> httpx2.URL:
        """The full URL for an address that the server named.

        Raises:
            Unsent: it is in another origin, where credentials never follow.
        """
        with suppress(ValueError, httpx2.InvalidURL):
            url = (base or self._url).join(reference)
            if url.origin == self._url.origin:
                return url.copy_with(userinfo=b"")
        raise Unsent(f"{self.origin} points to another origin, {reference.partition('?')[0]}; use that URL")

    @asynccontextmanager
    async def request(
        self,
        method: str,
        headers: Mapping[str, str],
        body: bytes = b"",
        *,
        url: httpx2.URL | None = None,
        on_sent: Callable[[], None] = lambda: None,
        origin: Origin | None = None,
    ) -> AsyncIterator[Response]:
        """Send a request, and yield its response if the status is 2xx.

        Only a request that was redirected or unauthorized goes out again. That is not left to httpx, which
        would read those responses without a size limit, and take the user's headers to another origin.

        Raises:
            Failure: any other outcome, also while the body is read.
        """
        target = url or self._url
        fields = self._senders_headers(origin or self.opened_by)
        fields |= {name: [value] for name, value in headers.items()}
        bearer = None if "authorization" in fields else self._bearer
        token = await bearer.token() if bearer else None
        renewed = False
        try:
            for _ in range(MAX_REDIRECTS):
                signed = fields | {"authorization": [f"Bearer {token}"]} if token else fields
                async with aclosing(await self._send(method, target, signed, body, on_sent)) as response:
                    if response.status < 300:
                        yield response
                        return
                    refusal = self._refusal(response, await response.message(), bearer)
                if response.status in (307, 308) and "location" in response.headers:
                    target = self.resolve(response.headers["location"], target)
                    if url is None:
                        self._url = target
                    continue
                if response.status == 401 and bearer and not renewed:
                    renewed = True
                    rejected = token
                    token = await bearer.token(rejected=rejected)
                    if token and token != rejected:
                        continue
                raise refusal
            raise Unsent(f"{self.origin} redirects in a circle")
        except _NETWORK_ERRORS as error:
            raise Failure(self._describe(error)) from error

    def _senders_headers(self, origin: Origin | None) -> Fields:
        """The forwarded headers of a gateway's client, under the names that the server knows."""
        if origin is None:
            return {}
        given: Fields = {}
        for name, value in origin.headers:
            given.setdefault(name, []).append(value)
        return {self._forwarded[name]: values for name, values in given.items() if name in self._forwarded}

    async def _send(
        self,
        method: str,
        url: httpx2.URL,
        headers: Fields,
        body: bytes,
        on_sent: Callable[[], None],
    ) -> Response:
        """Send a request once. Raises `Unsent` if it fails before any of its body has left."""
        is_connected = False

        async def content() -> AsyncIterator[bytes]:
            nonlocal is_connected
            connecting.deadline = float("inf")
            is_connected = True
            yield body
            on_sent()

        fields = {**self._headers, **headers, "content-length": [str(len(body))]}
        fields["cookie"] = self._cookie_headers(url, headers.get("cookie", []))
        lines = [(name.encode(), header_bytes(value)) for name, values in fields.items() for value in values]
        request = httpx2.Request(method, url, headers=lines, content=content())
        try:
            # httpx's own limit on connecting does not cover the wait for a proxy to open its tunnel.
            with anyio.fail_after(CONNECT_S) as connecting:
                response = await self._client.send(request, stream=True)
        except _NETWORK_ERRORS as error:
            if is_connected:
                raise Failure(self._describe(error)) from error
            raise Unsent(self._describe(error)) from error
        self._cookies.keep(response)
        return Response(response)

    def _cookie_headers(self, url: httpx2.URL, forwarded: list[str]) -> list[str]:
        """The `Cookie` headers of a request, from the config, a gateway's client and the server."""
        # Without a session the users of a gateway meet here, and a cookie may stand for one of them.
        is_shared = self._forwarded and not self.opened_by
        from_server = None if is_shared else self._cookies.header_for(url)
        return joined_cookies([*self._headers.get("cookie", []), *forwarded], from_server)

    def _describe(self, error: Exception) -> str:
        return f"the connection to {self.origin} failed ({str(error) or type(error).__name__})"

    def _refusal(self, response: Response, body: Message, bearer: Bearer | None) -> Refusal:
        text = f"{self.origin} answered HTTP {response.status}"
        challenge = response.headers.get("www-authenticate", "")
        lacks_scope = "insufficient_scope" in challenge
        if bearer and (response.status == 401 or lacks_scope):
            text = f"{text}: {bearer.advice}"
            body = Message(b"", None)
            wanted = re.search(r'\bscope="([\w:./ -]+)"', challenge)
            if lacks_scope and wanted:
                text += f" with --scope '{wanted[1]}'"
        elif body.raw and response.media_type != "text/html":
            text += f": {body.raw[:200].decode(errors='replace')}"
        return Refusal(text, response.status, body, response.headers.get("retry-after"))
