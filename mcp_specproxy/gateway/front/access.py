"""Access control: `Host`, `Origin`, and the tenant that a token or JWT stands for."""

import hashlib
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from urllib.parse import quote, urlsplit

import anyio
import httpx2
import jwt

from mcp_specproxy.calls import as_object
from mcp_specproxy.config.gateway import (
    LOCAL_TENANT,
    GatewaySettings,
    OidcSettings,
    TenantSettings,
    is_loopback,
)
from mcp_specproxy.errors import UserError, logger
from mcp_specproxy.gateway.front.http import HttpError, HttpRequest
from mcp_specproxy.wire.http.headers import header_bytes
from mcp_specproxy.wire.http.network import new_client

# Public-key algorithms only: with a symmetric one, a published key could sign.
ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]
# A withdrawn key stops working within this time.
KEYS_S = 300.0
# An unknown key is looked for at the issuer, but no flood of such tokens reaches it.
REFETCH_S = 5.0
FETCH_S = 5.0
CLOCK_SKEW_S = 30

METADATA_PATH = "/.well-known/oauth-protected-resource"


class InvalidToken(Exception):
    """A bearer token was not accepted. The text says why."""


class Issuer:
    """An identity provider whose JWTs the gateway accepts."""

    def __init__(self, settings: OidcSettings) -> None:
        self._settings = settings
        self._keys: dict[str | None, jwt.PyJWK] = {}
        self._fetched_at = float("-inf")
        self._lock = anyio.Lock()

    async def check(self, token: str) -> tuple[str, list[str]]:
        """The token's subject, and the values of its tenant claim.

        Raises:
            InvalidToken: with the reason.
            HttpError: the issuer's keys have never been fetched.
        """
        try:
            key = await self._key(jwt.get_unverified_header(token).get("kid"))
            claims = jwt.decode(
                token,
                key.key,
                ALGORITHMS,
                audience=self._settings.audience,
                issuer=self._settings.issuer,
                leeway=CLOCK_SKEW_S,
                options={"require": ["exp"]},
            )
        # PyJWT raises TypeError where a token's algorithm does not suit the key, and UnicodeError
        # where the token is not UTF-8.
        except (jwt.PyJWTError, TypeError, UnicodeError) as error:
            raise InvalidToken(error) from error
        value = claims.get(self._settings.tenant_claim)
        values = value if isinstance(value, list) else [value]
        return str(claims.get("sub", "")), [claim for claim in values if isinstance(claim, str)]

    async def _key(self, key_id: str | None) -> jwt.PyJWK:
        is_due = time.monotonic() - self._fetched_at > KEYS_S and not self._lock.locked()
        if key_id not in self._keys or is_due:
            async with self._lock:
                if time.monotonic() - self._fetched_at > REFETCH_S:
                    await self._fetch()
        if not self._keys:
            raise HttpError(503, "the token's issuer cannot be reached", retry_after=REFETCH_S)
        if key_id not in self._keys:
            raise InvalidToken("the issuer has no such key")
        return self._keys[key_id]

    async def _fetch(self) -> None:
        """Fetch the issuer's keys. While it is away, its last keys stay in use."""
        try:
            async with new_client() as client:
                client.timeout = httpx2.Timeout(FETCH_S)
                published = (await client.get(await self._keys_address(client))).raise_for_status().json()
            keys = [key for key in jwt.PyJWKSet.from_dict(published).keys if key.public_key_use != "enc"]
            self._keys = {key.key_id: key for key in keys}
            if len(keys) == 1:
                # A token need not name an issuer's only key.
                self._keys[None] = keys[0]
        except (httpx2.HTTPError, UserError, jwt.PyJWTError, ValueError, LookupError, TypeError) as error:
            logger.warning("the keys of %s could not be fetched: %r", self._settings.issuer, error)
        self._fetched_at = time.monotonic()

    async def _keys_address(self, client: httpx2.AsyncClient) -> str:
        """Find the URL of the keys in the issuer's metadata, where OpenID Connect or RFC 8414 puts that."""
        issuer = self._settings.issuer.rstrip("/")
        path = urlsplit(issuer).path
        origin = issuer.removesuffix(path)
        addresses = [
            f"{issuer}/.well-known/openid-configuration",
            f"{origin}/.well-known/oauth-authorization-server{path}",
            f"{origin}/.well-known/openid-configuration{path}",
        ]
        for address in dict.fromkeys(addresses):
            with suppress(httpx2.HTTPStatusError, ValueError):
                metadata = as_object((await client.get(address)).raise_for_status().json())
                if str(metadata.get("issuer", issuer)).rstrip("/") == issuer and "jwks_uri" in metadata:
                    return str(metadata["jwks_uri"])
        raise LookupError(f"no metadata with this `issuer` and a `jwks_uri` at {' or '.join(addresses)}")


@dataclass(frozen=True, slots=True)
class Principal:
    """Who sent a request: a tenant, and the subject of its JWT if it had one."""

    tenant: str
    subject: str = ""
    """The user that a JWT names. Users of one tenant cannot enter each other's sessions."""


def _host_of(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def _digest(token: str) -> bytes:
    """Hash a token, so that looking it up takes no longer if it is nearly right."""
    return hashlib.sha256(header_bytes(token).strip()).digest()


def _matches(text: str, globs: Sequence[str]) -> bool:
    return any(fnmatchcase(text.lower(), glob.lower().rstrip("/")) for glob in globs)


class Access:
    """Checks a request's address and credentials against the config."""

    def __init__(self, settings: GatewaySettings, tenants: Mapping[str, TenantSettings], host: str) -> None:
        """Raises `UserError` where the settings would let strangers in, or mix up tenants."""
        if not tenants and not is_loopback(host):
            raise UserError(f"listening on {host} needs authentication: add `tenants` to the config")
        if settings.oidc and not any(tenant.claim for tenant in tenants.values()):
            raise UserError("gateway.oidc needs a tenant with a `claim`")
        self._settings = settings
        self._host = host
        self._is_open = not tenants
        self._issuer = Issuer(settings.oidc) if settings.oidc else None
        self._by_token: dict[bytes, str] = {}
        self._by_claim: dict[str, str] = {}
        for name, tenant in tenants.items():
            if tenant.claim and not settings.oidc:
                raise UserError(f"tenants.{name}.claim needs gateway.oidc")
            owners = {self._by_token.setdefault(_digest(token), name) for token in tenant.token}
            owners |= {self._by_claim.setdefault(claim, name) for claim in tenant.claim}
            if others := owners - {name}:
                raise UserError(f"the tenants {min(others)} and {name} have a token or a claim in common")

    def check_address(self, request: HttpRequest) -> None:
        """Refuse a foreign `Host` or `Origin`, by which a web page could reach the gateway."""
        header = request.headers.get("host", "")
        host = _host_of(f"//{header}")
        allowed = self._settings.allowed_hosts
        if not (
            is_loopback(host) or host == self._host or _matches(host, allowed) or _matches(header, allowed)
        ):
            raise HttpError(403, "this Host is not in gateway.allowed_hosts")
        origin = request.headers.get("origin")
        if origin is not None and not (is_loopback(_host_of(origin)) or self.lists_origin(origin)):
            raise HttpError(403, "this Origin is not in gateway.allowed_origins")

    def lists_origin(self, origin: str) -> bool:
        return _matches(origin, self._settings.allowed_origins)

    def check_metrics(self, request: HttpRequest) -> None:
        """Refuse a request that may not read the metrics. They name every tenant, so no tenant may."""
        if token := self._settings.metrics_token:
            if _digest(_bearer(request)) != _digest(token):
                raise HttpError(
                    401, "this needs gateway.metrics_token", headers={"www-authenticate": "Bearer"}
                )
        elif self._is_open:
            self.check_address(request)
        else:
            raise HttpError(403, "with tenants, metrics need gateway.metrics_token")

    async def authenticate(self, request: HttpRequest) -> Principal:
        """Find who sent a request. Raises `HttpError` if its token stands for no single tenant."""
        if self._is_open:
            return Principal(LOCAL_TENANT)
        token = _bearer(request)
        if not token:
            raise self._unauthorized(request, "a bearer token is needed")
        if tenant := self._by_token.get(_digest(token)):
            return Principal(tenant)
        if not self._issuer:
            raise self._unauthorized(request, "the token is not known")
        try:
            subject, claims = await self._issuer.check(token)
        except InvalidToken as error:
            raise self._unauthorized(request, f"the token is not valid ({error})") from error
        tenants = {self._by_claim[claim] for claim in claims if claim in self._by_claim}
        if len(tenants) != 1:
            raise HttpError(403, f"the token belongs to {'several tenants' if tenants else 'no tenant'}")
        return Principal(tenants.pop(), subject)

    def public_origin(self, request: HttpRequest) -> str:
        """The gateway's scheme and host, as the client sees them."""
        scheme = "https" if request.headers.get("x-forwarded-proto") == "https" else "http"
        return f"{scheme}://{request.headers.get('host')}"

    def _unauthorized(self, request: HttpRequest, text: str) -> HttpError:
        challenge = "Bearer"
        if self._issuer:
            address = header_bytes(f"{self.public_origin(request)}{METADATA_PATH}{request.path}")
            quoted = quote(address, safe=":/[]")
            challenge += f' resource_metadata="{quoted}"'
        return HttpError(401, text, headers={"www-authenticate": challenge})


def _bearer(request: HttpRequest) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip(" \t") if scheme.lower() == "bearer" else ""
