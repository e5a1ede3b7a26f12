"""HTTP requests to one server, with the user's headers and login, and the cookies that the server sets."""

import base64
import re
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Protocol

import anyio
import httpx2

from mcp_specproxy.errors import UserError
from mcp_specproxy.identity import Origin
from mcp_specproxy.redaction import keep_secret
from mcp_specproxy.version import __version__
from mcp_specproxy.wire.incoming import Dropped, Incoming
from mcp_specproxy.wire.message import Message
from mcp_specproxy.wire.remote.exchange import Failure, Refusal, TooLarge, Unsent
from mcp_specproxy.wire.remote.headers import HEADER_NAME
from mcp_specproxy.wire.remote.network import new_client, parse_url

# Only connecting is timed: a tool may take as long as its client is willing to wait.
CONNECT_S = 15.0
MAX_REDIRECTS = 5
EVENT_STREAM = "text/event-stream"

_NETWORK_ERRORS = (httpx2.RequestError, OSError)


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
        self.headers = {k.decode("latin-1").lower(): v.decode("latin-1") for k, v in response.headers.raw}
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
        if (given := parse_url(url)) is None:
            raise UserError("a server's URL must look like https://HOST[:PORT]/PATH")
        self._url = given.copy_with(userinfo=b"", fragment=None)
        self.origin = f"{given.scheme}://{given.netloc.decode()}"
        """All of the URL that errors may show: the rest can hold a secret."""
        self._headers = {"user-agent": f"specproxy/{__version__}", "accept-encoding": "identity"}
        if given.userinfo:
            credentials = f"{given.username}:{given.password}".encode()
            self._headers["authorization"] = f"Basic {base64.b64encode(credentials).decode()}"
        for name, value in headers.items():
            if not HEADER_NAME.fullmatch(name) or re.search(r"[\x00-\x08\x0a-\x1f\x7f]", value.strip()):
                raise UserError(f"the header {name!r} has a character that HTTP does not allow")
            self._headers[name.lower()] = value.strip()
        keep_secret([*headers.values(), given.password])
        self._given_cookies = [pair for pair in re.split(r"\s*;\s*", self._headers.pop("cookie", "")) if pair]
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
        headers = {**self._senders_headers(origin or self.opened_by), **headers}
        bearer = None if "authorization" in headers else self._bearer
        token = await bearer.token() if bearer else None
        renewed = False
        try:
            for _ in range(MAX_REDIRECTS):
                fields = {**headers, "authorization": f"Bearer {token}"} if token else headers
                async with aclosing(await self._send(method, target, fields, body, on_sent)) as response:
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
                    renewed, rejected, token = True, token, await bearer.token(rejected=token)
                    if token and token != rejected:
                        continue
                raise refusal
            raise Unsent(f"{self.origin} redirects in a circle")
        except _NETWORK_ERRORS as error:
            raise Failure(self._describe(error)) from error

    def _senders_headers(self, origin: Origin | None) -> dict[str, str]:
        given = origin.headers if origin else ()
        return {self._forwarded[name]: value for name, value in given if name in self._forwarded}

    async def _send(
        self,
        method: str,
        url: httpx2.URL,
        headers: Mapping[str, str],
        body: bytes,
        on_sent: Callable[[], None],
    ) -> Response:
        """Send a request once. Raises `Unsent` if it fails before any of its body has left."""
        is_connected = False

        async def content() -> AsyncIterator[bytes]:
            nonlocal is_connected
            connecting.deadline, is_connected = float("inf"), True
            yield body
            on_sent()

        fields = {**self._headers, **headers, "content-length": str(len(body))}
        request = httpx2.Request(method, url, headers=httpx2.Headers(fields, "utf-8"), content=content())
        self._add_cookies(request)
        try:
            # httpx's own limit on connecting does not cover the wait for a proxy to open its tunnel.
            with anyio.fail_after(CONNECT_S) as connecting:
                return Response(await self._client.send(request, stream=True))
        except _NETWORK_ERRORS as error:
            raise (Failure if is_connected else Unsent)(self._describe(error)) from error

    def _add_cookies(self, request: httpx2.Request) -> None:
        """Send the server's cookies, and those of the user's that the server has not replaced.

        Left to itself, httpx sends only the user's if there are any, and fails on a cookie that is not ASCII.
        """
        request.headers.encoding = "utf-8"
        pairs = [*self._given_cookies, *filter(None, re.split(r"\s*;\s*", request.headers.pop("cookie", "")))]
        # Without a session the users of a gateway meet here, and a cookie may stand for one of them.
        if self._client.cookies and (self.opened_by or not self._forwarded):
            self._client.cookies.set_cookie_header(request)
        if from_server := request.headers.get("cookie"):
            replaced = {pair.partition("=")[0] for pair in from_server.split("; ")}
            pairs = [*(pair for pair in pairs if pair.partition("=")[0] not in replaced), from_server]
        if pairs:
            request.headers["cookie"] = "; ".join(pairs)

    def _describe(self, error: Exception) -> str:
        return f"the connection to {self.origin} failed ({str(error) or type(error).__name__})"

    def _refusal(self, response: Response, body: Message, bearer: Bearer | None) -> Refusal:
        text = f"{self.origin} answered HTTP {response.status}"
        challenge = response.headers.get("www-authenticate", "")
        lacks_scope = "insufficient_scope" in challenge
        if bearer and (response.status == 401 or lacks_scope):
            text, body = f"{text}: {bearer.advice}", Message(b"", None)
            if lacks_scope and (wanted := re.search(r'\bscope="([\w:./ -]+)"', challenge)):
                text += f" with --scope '{wanted[1]}'"
        elif body.raw and response.media_type != "text/html":
            text += f": {body.raw[:200].decode(errors='replace')}"
        return Refusal(text, response.status, body, response.headers.get("retry-after"))
