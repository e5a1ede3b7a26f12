import json
import ssl
import stat
import webbrowser

import anyio
import httpx2
import pytest

from mcp_specproxy.barriers.domains import FileDomains
from mcp_specproxy.cli import main
from mcp_specproxy.state import state_dir
from tests.oauth.issuer import Issuer
from tests.remote.hosting import free_port, hosted
from tests.remote.network import PROXIED_HOST, Proxy, certificate, set_network
from tests.remote.peer import PATIENCE_S, connected, text

pytestmark = pytest.mark.anyio


@pytest.fixture
def issuer(monkeypatch):
    monkeypatch.setattr(webbrowser, "open", lambda url: httpx2.get(url, follow_redirects=True))
    port = free_port()
    issuer = Issuer(f"http://127.0.0.1:{port}")
    with hosted(issuer.app(), port):
        yield issuer


async def login(*arguments):
    return await anyio.to_thread.run_sync(main, ["login", "docs", *arguments])


async def read(url, name="docs"):
    async with connected(url, name=name, modern=True) as peer:
        return await peer.call("read")


async def test_a_running_proxy_names_the_command_starts_no_login_and_picks_one_up(issuer, capsys):
    async with connected(issuer.url, name="docs", modern=True) as peer:
        error = (await peer.call("read")).body["error"]
        assert f"specproxy login docs --url {issuer.url}" in error["message"]
        assert (error["data"]["httpStatus"], issuer.authorizations, issuer.clients) == (401, 0, {})
        assert await login("--url", issuer.url, "--json") == 0
        assert text(await peer.call("read")) == "private data"
    assert json.loads(capsys.readouterr().out) == {"name": "docs", "issuer": issuer.origin, "signed_in": True}


async def test_a_login_is_private_to_its_owner_its_name_and_its_url(issuer):
    await login("--url", issuer.url)
    files = [path for path in state_dir().rglob("*") if path.is_file() and path.stat().st_size]
    assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o600}
    assert "error" in (await read(issuer.url, name="other")).body
    assert "error" in (await read(f"{issuer.url}?moved")).body


async def test_calls_that_meet_a_rejected_token_share_one_refresh(issuer):
    await login("--url", issuer.url)
    issuer.access.clear()
    async with connected(issuer.url, name="docs", modern=True) as peer:
        calls = [peer.start("tools/call", name="read") for _ in range(4)]
        assert {text(await peer.reply(call)) for call in calls} == {"private data"}
    assert (issuer.refreshes, issuer.authorizations) == (1, 1)


async def test_a_token_is_refreshed_before_any_call_needs_it(issuer):
    issuer.lifetime_s = 1
    await login("--url", issuer.url)
    async with connected(issuer.url, name="docs"):
        with anyio.fail_after(PATIENCE_S):
            while not issuer.refreshes:
                await anyio.sleep(0.05)
    assert text(await read(issuer.url)) == "private data"
    assert issuer.refreshes == 1


async def test_a_revoked_login_asks_for_a_new_one_without_starting_it(issuer):
    await login("--url", issuer.url)
    await issuer.revoke_token(None)
    assert "specproxy login" in (await read(issuer.url)).body["error"]["message"]
    assert issuer.authorizations == 1


async def test_signing_out_revokes_and_erases_the_tokens(issuer):
    await login("--url", issuer.url)
    tokens = [*issuer.access, *issuer.refresh]
    assert await login("--logout") == 0
    assert not issuer.refresh
    stored = b"".join(path.read_bytes() for path in state_dir().rglob("*") if path.is_file())
    assert not any(token.encode() in stored for token in tokens)


async def test_signing_in_or_out_discards_what_running_proxies_have_guessed(issuer):
    domains = FileDomains(state_dir())
    for flags in ["--url", issuer.url], ["--logout"]:
        before = await domains.stamp(["docs"])
        await login(*flags)
        assert await domains.stamp(["docs"]) not in (before, None)


async def test_a_refusal_or_a_missing_url_is_a_clear_error(issuer, capsys):
    issuer.approves = False
    assert await login("--url", issuer.url) == 2
    assert await login() == 2
    assert await login("--url", "nonsense") == 2
    errors = capsys.readouterr().err
    assert "access_denied" in errors
    assert "give it with --url" in errors


async def test_signing_in_and_refreshing_use_the_extra_certificates_and_the_proxy(monkeypatch, tmp_path):
    own, port = certificate(tmp_path), free_port(PROXIED_HOST)
    browser = {"follow_redirects": True, "trust_env": False, "verify": ssl.create_default_context(cafile=own)}
    monkeypatch.setattr(webbrowser, "open", lambda url: httpx2.get(url, **browser))
    issuer = Issuer(f"https://{PROXIED_HOST}:{port}")
    app, direct = issuer.app(PROXIED_HOST), []

    async def watched(scope, receive, send):
        if scope["type"] == "http" and scope["client"] not in proxy.sources:
            direct.append(scope["path"])
        await app(scope, receive, send)

    with Proxy() as proxy, hosted(watched, port, host=PROXIED_HOST, certificate=own):
        set_network(monkeypatch, NODE_EXTRA_CA_CERTS=own, HTTPS_PROXY=f"socks://{proxy.address}")
        assert await login("--url", issuer.url) == 0
        issuer.access.clear()
        assert text(await read(issuer.url)) == "private data"
    assert issuer.refreshes == 1
    assert direct == ["/authorize"], "only the browser goes around the proxy"


async def test_signing_in_with_a_malformed_proxy_is_a_clear_error(monkeypatch, capsys):
    set_network(monkeypatch, HTTPS_PROXY="socks4://127.0.0.1")
    assert await login("--url", f"https://{PROXIED_HOST}:{free_port(PROXIED_HOST)}/mcp") == 2
    assert "HTTPS_PROXY" in capsys.readouterr().err
