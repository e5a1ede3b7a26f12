"""JSON requests to a model server, with a back-off after each failure."""

import json
import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import anyio

from mcp_specproxy.config.gateway import is_loopback
from mcp_specproxy.errors import UserError
from mcp_specproxy.wire.http.exchange import retry_after_seconds

if TYPE_CHECKING:
    import httpx2

# The pause doubles with each failure in a row: a restart costs few guesses, and a dead server few requests.
FIRST_PAUSE_S = 2.0
LONGEST_PAUSE_S = 300.0
# Far more than any `max_tokens` gives.
MAX_REPLY_BYTES = 2**20
MAX_REASON_CHARS = 300


class RequestFailed(Exception):
    """A request got no usable reply.

    `status` is the server's, `retry_after` the least time to wait, and `fix` what the user can do about it.
    """

    def __init__(
        self, reason: str, status: int | None = None, retry_after: float | None = None, *, fix: str = ""
    ) -> None:
        super().__init__(reason)
        self.reason = reason
        self.status = status
        self.retry_after = retry_after
        self.fix = fix

    def __str__(self) -> str:
        return f"{self.reason}; {self.fix}" if self.fix else self.reason


class NotRun(RequestFailed):
    """A request that did not reach the server or was refused, and so costs nothing."""


class Unreachable(NotRun):
    """A request for which no connection could be made."""


class TimedOut(RequestFailed):
    """A request that the model did not answer within its `timeout`."""


def api_key(variable: str) -> str:
    """Read an API key from an environment variable.

    Raises:
        NotRun: the variable holds no key.
    """
    key = os.environ.get(variable, "").strip()
    if not key or not (key.isascii() and key.isprintable()):
        fix = f"set {variable} where the proxy starts: in your shell, or in the client's entry for the server"
        raise NotRun(f"the environment variable {variable} holds no API key", fix=fix)
    return key


class ModelClient:
    """An HTTP client for one model server. Callers send nothing while it is `paused`."""

    def __init__(self, base_url: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._base_url = base_url
        self._clock = clock
        self._client: httpx2.AsyncClient | None = None
        self._opening = anyio.Lock()
        self._resume_at = float("-inf")
        self._pause_s = FIRST_PAUSE_S

    @property
    def paused(self) -> bool:
        return self._clock() < self._resume_at

    def pause(self, failure: RequestFailed) -> None:
        """Back off after a failure, for at least as long as the server asked."""
        # Requests that were sent together and fail together are one failure.
        if not self.paused:
            self._resume_at = self._clock() + self._pause_s
            self._pause_s = min(2 * self._pause_s, LONGEST_PAUSE_S)
        self._resume_at = max(self._resume_at, self._clock() + (failure.retry_after or 0))

    def recovered(self) -> None:
        """Reset the back-off after a success."""
        self._pause_s = FIRST_PAUSE_S

    async def open(self) -> "httpx2.AsyncClient":
        """The HTTP client, which is built on first use.

        Raises:
            NotRun: the server's address, or the environment's proxy setting, is malformed.
        """
        async with self._opening:
            if self._client is None:
                # Importing httpx and reading the certificates would stall the relay.
                await anyio.to_thread.run_sync(self._build_client)
        assert self._client is not None
        return self._client

    def _build_client(self) -> None:
        from mcp_specproxy.wire.http.network import new_client, parse_url

        url = parse_url(self._base_url)
        if url is None:
            raise Unreachable("this is no address that can be connected to")
        try:
            # A session that is meant for a local model must not travel through `HTTP_PROXY`.
            self._client = new_client(url, direct=is_local(self._base_url))
        except UserError as problem:
            raise NotRun(str(problem), fix="correct that setting of the environment") from None

    async def post(self, path: str, headers: dict[str, str], body: Any, timeout_s: float) -> Any:
        """Post JSON and return the JSON reply. Cancelling closes the connection, which stops the model.

        Raises:
            RequestFailed: no JSON came back with a status of success.
        """
        client = await self.open()
        import httpx2

        headers = {"Content-Type": "application/json", **headers}
        request = client.stream("POST", self._base_url + path, headers=headers, content=json.dumps(body))
        try:
            with anyio.fail_after(timeout_s):
                async with request as response:
                    return _reply(response, await _read(response))
        except TimeoutError:
            raise TimedOut(f"no answer within {timeout_s:g} s") from None
        except (httpx2.ConnectError, httpx2.ProxyError) as error:
            raise Unreachable(f"cannot connect ({error})") from None
        except httpx2.HTTPError as error:
            raise RequestFailed(f"the request broke off ({type(error).__name__})") from None

    async def aclose(self) -> None:
        if self._client is not None:
            await self._client.aclose()


def is_local(url: str) -> bool:
    return is_loopback(urlsplit(url).hostname or "")


async def _read(response: "httpx2.Response") -> bytes:
    data = bytearray()
    async for chunk in response.aiter_bytes():
        data += chunk
        if len(data) > MAX_REPLY_BYTES:
            raise RequestFailed(f"the reply is over {MAX_REPLY_BYTES} bytes")
    return bytes(data)


def _reply(response: "httpx2.Response", data: bytes) -> Any:
    if not response.is_success:
        reason = " ".join(data.decode(errors="replace").split())[:MAX_REASON_CHARS]
        wait = retry_after_seconds(response.headers.get("Retry-After", ""))
        # A gateway's 502 or 504 can follow work that the model did.
        failure = RequestFailed if response.status_code in (502, 504) else NotRun
        raise failure(f"HTTP {response.status_code} {reason}", response.status_code, wait)
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        raise RequestFailed("the reply is not JSON") from None
