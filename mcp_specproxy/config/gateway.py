"""The `gateway` and `tenants` sections, which `specproxy serve` reads."""

import ipaddress
from typing import Annotated, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from mcp_specproxy.config.servers import Budget, Text
from mcp_specproxy.config.values import Bytes, Names, OneOrMany, Seconds, Section

LOCAL_TENANT = "local"
"""The tenant of every client when no tenants are configured."""


def is_loopback(host: str) -> bool:
    """Whether a host name or address means this machine, judged without resolving it."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Credentials(Section):
    """What one tenant adds to a server's own `env` and `headers`."""

    env: dict[str, Text] = Field(default_factory=dict, repr=False, description="For a `command`.")
    headers: dict[str, Text] = Field(default_factory=dict, repr=False, description="For a `url`.")


class TenantSettings(Section):
    """One tenant of the gateway: how it signs in, and what it may use."""

    token: Annotated[list[Annotated[str, Field(min_length=1)]], OneOrMany] = Field(
        default_factory=list, repr=False, description="A bearer token, or several while one replaces another."
    )
    claim: Names = Field((), description="Values of a JWT's tenant claim that mean this tenant.")
    servers: Names = Field(("*",), description="Globs on the names of the servers that it may use.")
    credentials: dict[str, Credentials] = Field(default_factory=dict, description="By server name.")
    budget: Budget = Field(default_factory=Budget, description="For speculation, over all replicas.")
    max_sessions: PositiveInt | None = Field(default=None, description="Per replica.")
    rate: PositiveFloat | None = Field(default=None, description="Requests a second, per replica.")
    share_patterns: bool = Field(
        default=False, description="Exchange value-free patterns with the other tenants that set this."
    )

    @model_validator(mode="after")
    def _can_sign_in(self) -> Self:
        if not self.token and not self.claim:
            raise ValueError("a tenant needs a token or a claim")
        return self


class OidcSettings(Section):
    """The OpenID Connect issuer whose JWTs the gateway accepts."""

    issuer: str = Field(pattern=r"^https?://", description="Its URL, as in a JWT's `iss`.")
    audience: str = Field(min_length=1, description="What a JWT's `aud` must name.")
    tenant_claim: str = Field(
        default="sub", description="The claim that is compared with each tenant's `claim`."
    )


class LimitSettings(Section):
    """Limits on the requests and sessions that the gateway accepts."""

    body: Bytes = Field(default=16 * 2**20, description="The largest request.")
    nesting: PositiveInt = Field(default=128, le=512, description="The deepest JSON in a request.")
    sessions: PositiveInt = Field(default=1000, description="Open sessions per replica.")
    in_flight: PositiveInt = Field(default=1024, description="Unanswered requests per replica.")
    rate: PositiveFloat = Field(default=5000, description="Requests a second per tenant and replica.")


class GatewaySettings(Section):
    """How `specproxy serve` listens, and whom it lets in."""

    host: str = Field(default="127.0.0.1", description="Any but a loopback address needs `tenants`.")
    port: int = Field(default=8750, ge=0, le=65535, description="0 takes a free one.")
    allowed_hosts: Names = Field((), description="`Host` names besides loopback's; globs.")
    allowed_origins: Names = Field((), description="Browser origins besides loopback's; globs.")
    import_servers: Names = Field((), description="Files with an `mcpServers` object.")
    oidc: OidcSettings | None = Field(default=None, description="For tenants with a `claim`.")
    metrics_token: str | None = Field(
        default=None, repr=False, description="Opens /metrics; needed once there are tenants."
    )
    limits: LimitSettings = Field(default_factory=LimitSettings, description="For each replica.")
    idle_timeout: Seconds = Field(
        default=600, gt=0, description="After this long unused, a session is freed."
    )
    drain_timeout: Seconds = Field(default=25, description="How long calls may finish after SIGTERM.")
