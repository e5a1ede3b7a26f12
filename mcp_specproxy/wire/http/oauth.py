"""Signing in and out with the SDK's OAuth client. Run as a script, it refreshes a stored login."""

import dataclasses
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import anyio
from mcp.client.oauth import (
    FileOAuthStore,
    InMemoryOAuthStore,
    OAuthApp,
    OAuthError,
    OAuthStore,
    RegisteredClient,
    ServerSettings,
    Tokens,
    UserAuth,
    authorize_in_browser,
)

from mcp_specproxy.errors import UserError
from mcp_specproxy.state import private_dir
from mcp_specproxy.wire.http.login import FOLDER, LoginRecord, issuer_folder, record_path
from mcp_specproxy.wire.http.network import new_client

# Time enough to start the refreshing process and reach the issuer.
REFRESH_AHEAD_S = 60.0


async def sign_in(
    state: Path,
    name: str,
    url: str,
    *,
    scopes: Sequence[str] = (),
    client_id: str | None = None,
    client_secret: str | None = None,
    port: int | None = None,
) -> LoginRecord:
    """Sign in through the browser. Raises `OAuthError` if the server, its issuer or the user refuses."""
    with _showing_user_errors():
        discovery = await _auth(InMemoryOAuthStore(), name, url, ServerSettings()).discover()
    issuer = discovery.authorization_server.issuer
    private_dir(state, FOLDER)
    path = record_path(state, name, url)
    record = LoginRecord(
        name,
        url,
        issuer,
        access_token="",
        expires_at=None,
        refresh_at=None,
        client_id=client_id,
        client_secret=client_secret,
    )
    auth = _stored_auth(path, record, scopes, port)
    await authorize_in_browser(auth)
    return _save(path, record, await auth.get_tokens())


async def refresh(path: Path, record: LoginRecord) -> None:
    """Replace the record's token, unless another process already has. Raises `OAuthError`."""
    auth = _stored_auth(path, record)
    with _showing_user_errors():
        await auth.get_access_token(rejected_token=record.access_token)
    _save(path, record, await auth.get_tokens())


async def sign_out(path: Path, record: LoginRecord) -> bool:
    """Delete a login. Returns whether the issuer also revoked the tokens."""
    path.unlink()
    return await _stored_auth(path, record).delete_tokens()


@contextmanager
def _showing_user_errors() -> Iterator[None]:
    """Report a malformed proxy setting in its own words, which the SDK's wrapper leaves out."""
    try:
        yield
    except OAuthError as error:
        if isinstance(error.__cause__, UserError):
            raise error.__cause__ from None
        raise


def _auth(store: OAuthStore, name: str, url: str, settings: ServerSettings) -> UserAuth:
    app = OAuthApp("specproxy", store=store, server_settings={url: settings}, http_client_factory=new_client)
    return app.auth(url, user_id=name)


def _stored_auth(
    path: Path, record: LoginRecord, scopes: Sequence[str] = (), port: int | None = None
) -> UserAuth:
    client = None
    if record.client_id:
        client = RegisteredClient(
            issuer=record.issuer, client_id=record.client_id, client_secret=record.client_secret
        )
    settings = ServerSettings(
        issuer=record.issuer,
        client=client,
        scopes=scopes or None,
        redirect_uri=f"http://127.0.0.1:{port}/{{issuer_hash}}/callback" if port else None,
    )
    store = FileOAuthStore(issuer_folder(path, record.issuer), encryption_key=None)
    return _auth(store, record.name, record.url, settings)


def _save(path: Path, record: LoginRecord, tokens: Tokens | None) -> LoginRecord:
    if tokens is None:
        return record
    refresh_at = None
    if tokens.refresh_token and tokens.expires_at is not None:
        refresh_at = tokens.expires_at - min(REFRESH_AHEAD_S, (tokens.expires_at - tokens.issued_at) / 2)
    record = dataclasses.replace(
        record, access_token=tokens.access_token, expires_at=tokens.expires_at, refresh_at=refresh_at
    )
    record.write(path)
    return record


if __name__ == "__main__":
    path = Path(sys.argv[1])
    if record := LoginRecord.read(path):
        try:
            anyio.run(refresh, path, record)
        except (OAuthError, UserError) as error:
            sys.exit(f"the login could not be refreshed ({error})")
