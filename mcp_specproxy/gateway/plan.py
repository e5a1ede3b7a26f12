"""The plan: which servers each tenant may reach and with what credentials. It is reloaded with the config."""

import hashlib
import os
import signal
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path

import anyio

from mcp_specproxy.config.gateway import LOCAL_TENANT, Credentials, TenantSettings
from mcp_specproxy.config.load import load_config
from mcp_specproxy.config.root import Config
from mcp_specproxy.config.servers import ServerSettings
from mcp_specproxy.config.syntax import matches_any
from mcp_specproxy.errors import UserError, logger
from mcp_specproxy.gateway.imports import REACHING, imported_servers
from mcp_specproxy.predict.patterns.storage import COMMON_SCOPE

# A shorter value, such as `1` or `main`, is part of a secret only by chance.
SHORTEST_PART = 8
# Settings are often built from these, and servers need them.
PUBLIC = {
    "PATH",
    "HOME",
    "USER",
    "PWD",
    "TMPDIR",
    "TEMP",
    "TMP",
    "LANG",
    "SYSTEMROOT",
    "USERPROFILE",
    "APPDATA",
}

# Polling also sees a Kubernetes volume's swapped link, and works on every platform.
POLL_S = 0.5
_FIXED = ("store", "telemetry", "gateway.host", "gateway.port")


def without_secrets(environ: Mapping[str, str], secrets: Iterable[str]) -> dict[str, str]:
    """An environment without each variable that one of `secrets` was made from."""
    secrets = list(secrets)
    words = {word for secret in secrets for word in (secret, *secret.split())}

    def is_secret(value: str) -> bool:
        return value in words or (len(value) >= SHORTEST_PART and any(value in secret for secret in secrets))

    return {name: value for name, value in environ.items() if name in PUBLIC or not is_secret(value.strip())}


@dataclass(frozen=True, slots=True)
class Route:
    """One server as one tenant reaches it."""

    tenant: str
    name: str
    settings: ServerSettings
    """With the tenant's credentials in `env` and `headers`."""
    inherited: Mapping[str, str] = field(repr=False)


@dataclass(frozen=True, slots=True)
class Plan:
    """A loaded config, with the routes of each tenant and the files that it was read from."""

    config: Config
    routes: Mapping[str, Mapping[str, Route]]
    """By tenant, then by server."""
    files: Mapping[Path, bytes | None]
    """Each with a digest of what it held just before it was read, so that no later edit is missed."""


def read_plan(path: Path | None, imports: Sequence[Path], environ: Mapping[str, str] = os.environ) -> Plan:
    """Load the config and the files that it imports. Servers inherit from `environ`.

    Raises:
        UserError: they cannot be served.
    """
    files = _digests([path] if path else [])
    config = load_config(path)
    config.require("gateway")
    config.require("tenants")
    if COMMON_SCOPE in config.tenants or "" in config.tenants:
        raise UserError(f"a tenant cannot be named {COMMON_SCOPE!r} or ''")
    folder = path.parent if path else Path()
    imports = [*(folder / Path(name).expanduser() for name in config.gateway.import_servers), *imports]
    files |= _digests(imports)
    servers = _servers(config, imports)
    if not servers:
        raise UserError("there is nothing to serve: give a server a `command` or a `url`, or use --import")
    routes = {
        name: _routes(config, name, tenant, servers, environ) for name, tenant in config.tenants.items()
    }
    routes = routes or {LOCAL_TENANT: _routes(config, LOCAL_TENANT, None, servers, environ)}
    return Plan(config, routes, files)


def _servers(config: Config, imports: Sequence[Path]) -> dict[str, ServerSettings]:
    """All servers that can be reached. The config can set the policy of an imported one, or replace it."""
    imported: dict[str, ServerSettings] = {}
    for path in imports:
        imported |= imported_servers(path.absolute())
    spelled = {config.spelling(name) for name in imported}
    servers = {}
    for name in [*(name for name in config.servers if name not in spelled), *imported]:
        try:
            settings = config.server(name)
        except UserError as error:
            logger.warning("%s is left out: %s", name, error)
            continue
        if name in imported and not (settings.command or settings.url):
            settings = _reached_like(imported[name], settings)
        if settings.command or settings.url:
            servers[name] = settings
    return servers


def _reached_like(imported: ServerSettings, settings: ServerSettings) -> ServerSettings:
    """The config's settings for a server, with the way to reach it that an imported entry gives."""
    given = {key: getattr(imported, key) for key in REACHING if getattr(imported, key)}
    given["env"] = imported.env | settings.env
    given["headers"] = imported.headers | settings.headers
    return settings.model_copy(update=given)


def _routes(
    config: Config,
    name: str,
    tenant: TenantSettings | None,
    servers: Mapping[str, ServerSettings],
    environ: Mapping[str, str],
) -> dict[str, Route]:
    globs = [glob.lower() for glob in tenant.servers] if tenant else ["*"]
    credentials = tenant.credentials if tenant else {}
    # Passed over, a misspelt name would leave the tenant with the server's own credentials.
    if unknown := credentials.keys() - servers.keys() - config.servers.keys():
        raise UserError(f"tenants.{name}.credentials: there is no server {min(unknown)!r}")
    allowed = [server for server in servers if matches_any(server.lower(), globs)]
    closed = [settings for server, settings in servers.items() if server not in allowed]
    inherited = without_secrets(environ, _secrets_from(name, config, closed))
    routes = {}
    for server in allowed:
        settings = _with_credentials(servers[server], credentials.get(server, Credentials()))
        routes[server] = Route(name, server, settings, inherited)
    return routes


def _with_credentials(settings: ServerSettings, credentials: Credentials) -> ServerSettings:
    headers = {
        name.lower(): value for name, value in (*settings.headers.items(), *credentials.headers.items())
    }
    return settings.model_copy(update={"env": settings.env | credentials.env, "headers": headers})


def _secrets_from(name: str, config: Config, closed: list[ServerSettings]) -> Iterator[str]:
    """What the servers of this tenant must not learn."""
    yield from filter(None, [config.store, config.gateway.metrics_token])
    holders: list[ServerSettings | Credentials] = [*closed]
    for other, tenant in config.tenants.items():
        yield from tenant.token
        if other != name:
            holders += tenant.credentials.values()
    for holder in holders:
        yield from (*holder.env.values(), *holder.headers.values())
    for server in closed:
        yield from filter(None, (server.url, *server.args))


async def follow(plan: Plan, read: Callable[[], Plan], apply: Callable[[Plan], None]) -> None:
    """Apply each new plan. One that `read` or `apply` refuses with `UserError` changes nothing."""
    hangups: list[int] = []
    if hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, lambda number, _: hangups.append(number))
    applied = plan.files
    seen = plan.files
    while True:
        await anyio.sleep(POLL_S)
        before = seen
        seen = await anyio.to_thread.run_sync(_digests, plan.files)
        # A file that is still being written may be valid, and lack half of its tenants.
        if seen != before or (seen == applied and not hangups):
            continue
        applied = seen
        hangups.clear()
        try:
            new = await anyio.to_thread.run_sync(read)
            apply(new)
        except UserError as error:
            logger.warning("the config was not reloaded: %s", error)
            continue
        fixed = [name for name in _FIXED if attrgetter(name)(new.config) != attrgetter(name)(plan.config)]
        if fixed:
            logger.warning("a change of %s takes a restart", " and ".join(fixed))
        logger.info("the config was reloaded")
        applied = new.files
        seen = new.files
        plan = new


def _digests(files: Iterable[Path]) -> dict[Path, bytes | None]:
    """Digest each file's content. Size and time would miss one token replaced by another as `cp -p` does."""
    digests: dict[Path, bytes | None] = dict.fromkeys(files)
    for path in digests:
        with suppress(OSError):
            # A pipe can be read only once.
            if path.is_file():
                digests[path] = hashlib.sha256(path.read_bytes()).digest()
    return digests
