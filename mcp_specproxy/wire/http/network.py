"""How HTTP requests leave this machine: through which proxy, and trusting which certificates.

The client is httpx2, the fork of httpx that the MCP SDK's OAuth client takes. Unlike httpx, it expands a
compressed body in pieces of bounded size, and does not import its command line (rich, click and pygments).
"""

import functools
import ipaddress
import os
import ssl
from contextlib import suppress
from urllib.parse import urlsplit
from urllib.request import getproxies_environment, proxy_bypass

import httpx2
from socksio import SOCKSError

from mcp_specproxy.errors import UserError, warn_once

# Node and uvicorn close an idle connection after 5 s. A request that meets the close cannot be sent again.
KEEPALIVE_S = 4.0
EXTRA_CERTIFICATES = "NODE_EXTRA_CA_CERTS"

_NEVER_PROXIED = ("localhost", "127.0.0.1", "::1")
# Desktops write `socks://` for SOCKS5.
_PROXY_SCHEMES = ("http", "https", "socks", "socks5", "socks5h")


def new_client(url: httpx2.URL | None = None, *, direct: bool = False) -> httpx2.AsyncClient:
    """A client with connections and cookies of its own, and no time limits. A `direct` one uses no proxy.

    Raises:
        UserError: the proxy setting for `url` is malformed. For any other origin, its request raises this.
    """
    pools = _Pools(direct)
    if url:
        pools.pool_for(url)
    return httpx2.AsyncClient(transport=pools, timeout=None)


def parse_url(text: str, schemes: tuple[str, ...] = ("http", "https")) -> httpx2.URL | None:
    """The URL, or None unless it has one of `schemes`, and a host and port that can be connected to."""
    # httpx lets a port such as 99999 and a host such as `a..b` through, which fail only in the socket.
    with suppress(ValueError, httpx2.InvalidURL):
        parts = urlsplit(text.strip())
        url = httpx2.URL(text.strip())
        if url.scheme in schemes and url.host.encode("idna") and parts.port != 0:
            return url
    return None


def proxy_for(url: httpx2.URL) -> httpx2.Proxy | None:
    """The proxy that the environment names for a URL, if any.

    httpx can read these variables itself, but then proxies loopback, refuses `socks://`, and fails on a bad
    setting even if it does not apply.

    Raises:
        UserError: the setting is malformed.
    """
    settings = getproxies_environment()
    kind = url.scheme if url.scheme in settings else "all"
    if kind not in settings or url.host in _NEVER_PROXIED or _is_exempt(url, settings.get("no", "")):
        return None
    setting = settings[kind].strip()
    address = parse_url(setting if "://" in setting else f"http://{setting}", _PROXY_SCHEMES)
    if address is None:
        # The setting itself is not shown, since it can hold a password.
        raise UserError(
            f"{kind.upper()}_PROXY (or {kind}_proxy) must look like http://HOST:PORT, https://HOST:PORT "
            "or socks5://HOST:PORT"
        )
    if address.scheme == "socks":
        address = address.copy_with(scheme="socks5")
    return httpx2.Proxy(address, ssl_context=_trusted() if address.scheme == "https" else None)


def _is_exempt(url: httpx2.URL, no_proxy: str) -> bool:
    """Whether `NO_PROXY` covers the URL. urllib knows names and ports, but no wildcards or networks."""
    for entry in no_proxy.lower().replace(",", " ").split():
        if entry == "*" or (entry.startswith("*.") and url.host.endswith(entry[1:])):
            return True
        with suppress(ValueError):
            if ipaddress.ip_address(url.host) in ipaddress.ip_network(entry, strict=False):
                return True
    port = "" if url.port else f":{url.origin.port}"
    return bool(proxy_bypass(url.netloc.decode() + port))


@functools.cache
def _trusted() -> ssl.SSLContext:
    """The system's roots (or `SSL_CERT_FILE` and `SSL_CERT_DIR`), Mozilla's, and the user's extra ones."""
    import certifi

    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())
    if path := os.environ.get(EXTRA_CERTIFICATES):
        try:
            context.load_verify_locations(path)
        except OSError as error:
            warn_once(EXTRA_CERTIFICATES, f"{path} is ignored ({error.strerror or error})")
    return context


class _Pools(httpx2.AsyncBaseTransport):
    """A pool of connections for each origin, made on first use with the proxy that applies to it."""

    def __init__(self, direct: bool) -> None:
        self._direct = direct
        self._pools: dict[httpx2.Origin, httpx2.AsyncHTTPTransport] = {}

    def pool_for(self, url: httpx2.URL) -> httpx2.AsyncHTTPTransport:
        origin = url.origin
        if origin not in self._pools:
            self._pools[origin] = httpx2.AsyncHTTPTransport(
                # Reading the roots takes 90 ms. Plain HTTP needs none, so it gets an empty context.
                verify=_trusted() if url.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
                proxy=None if self._direct else proxy_for(url),
                limits=httpx2.Limits(keepalive_expiry=KEEPALIVE_S),
            )
        return self._pools[origin]

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        try:
            return await self.pool_for(request.url).handle_async_request(request)
        except SOCKSError as error:
            # httpx does not translate this one.
            raise httpx2.ProxyError("the proxy did not answer in SOCKS5") from error

    async def aclose(self) -> None:
        for pool in self._pools.values():
            await pool.aclose()
