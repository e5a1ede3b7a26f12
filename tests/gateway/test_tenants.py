"""Who gets in, and what keeps tenants apart."""

import json
import os
import time
from contextlib import nullcontext

import httpx2
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from starlette.responses import JSONResponse

from mcp_specproxy.config.gateway import OidcSettings
from mcp_specproxy.gateway.front import access
from mcp_specproxy.gateway.front.http import HttpError
from mcp_specproxy.gateway.front.limits import Shares
from tests.gateway.running import notes, serving, value
from tests.remote.hosting import hosted
from tests.remote.peer import PATIENCE_S, opening
from tests.remote.test_faults import Script, reply
from tests.remote.test_network import cookies, setting_cookies

pytestmark = pytest.mark.anyio
HELLO = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": opening()}


def new_key():
    return ec.generate_private_key(ec.SECP256R1())


class Issuer:
    def __init__(self):
        self.keys = {"first": new_key()}

    async def __call__(self, scope, receive, send):
        if scope["type"] == "http":
            export = jwt.algorithms.ECAlgorithm.to_jwk
            keys = [export(key.public_key(), as_dict=True) | {"kid": name} for name, key in self.keys.items()]
            await JSONResponse({"jwks_uri": f"{self.origin}/keys", "keys": keys})(scope, receive, send)

    def token(self, key=None, algorithm="ES256", kid="first", **changes):
        claims = {
            "iss": self.origin,
            "aud": "gateway",
            "sub": "ann",
            "groups": ["x", "red"],
            "exp": time.time() + 600,
        }
        claims = {name: value for name, value in (claims | changes).items() if value is not None}
        return jwt.encode(claims, self.keys[kid] if key is None else key, algorithm, {"kid": kid})


@pytest.fixture(scope="module")
def issuer():
    with hosted(issuer := Issuer()) as issuer.origin:
        yield issuer


@pytest.fixture(scope="module")
def team(tmp_path_factory, issuer):
    folder, remote = tmp_path_factory.mktemp("team"), Script(lambda _, body: reply(body, {}))
    secrets = {"A_TOKEN": "token-a", "B_TOKEN": "token-b", "B_KEY": "key-b", "VAULT_KEY": "key-vault"}
    with hosted(remote) as origin:
        config = {
            "servers": {
                "notes": notes(folder),
                "vault": notes(folder, "${VAULT_KEY}"),
                "remote": {"url": origin, "headers": {"Authorization": "common"}},
            },
            "tenants": {
                "a": {"token": "${A_TOKEN}", "claim": "red", "servers": ["notes", "rem*"]},
                "b": {
                    "token": "${B_TOKEN}",
                    "claim": "blue",
                    "credentials": {
                        "notes": {"env": {"WHO": "${B_KEY}"}},
                        "remote": {"headers": {"authorization": "Bearer ${B_KEY}"}},
                    },
                },
                "small": {"token": "token-small", "max_sessions": 1},
                "slow": {"token": "token-slow", "rate": 0.001},
            },
            "gateway": {
                "oidc": {"issuer": issuer.origin, "audience": "gateway", "tenant_claim": "groups"},
                "metrics_token": "token-metrics",
            },
        }
        with serving(folder, config, env=os.environ | secrets | {"ORDINARY": "kept"}) as gateway:
            gateway.remote = remote
            yield gateway


def post(team, token, body=HELLO, server="notes", **headers):
    headers |= {"authorization": f"Bearer {token}"} if token else {}
    return httpx2.post(team.url(server), json=body, headers=headers, timeout=PATIENCE_S, verify=False)


def test_without_a_valid_token_a_client_learns_only_where_to_sign_in(team, issuer):
    responses = [post(team, token, server=name) for token in (None, "wrong") for name in ("notes", "unknown")]
    assert {response.status_code for response in responses} == {401}
    metadata = httpx2.get(responses[0].headers["www-authenticate"].split('"')[1]).json()
    assert metadata == {"resource": team.url(), "authorization_servers": [issuer.origin]}


@pytest.mark.parametrize(
    ("changes", "status"),
    [
        ({}, 200),
        ({"exp": 1}, 401),
        ({"exp": None}, 401),
        ({"aud": "another"}, 401),
        ({"iss": "http://127.0.0.1:1"}, 401),
        ({"key": new_key()}, 401),
        ({"key": new_key(), "kid": "unknown"}, 401),
        ({"key": "s" * 32, "algorithm": "HS256"}, 401),
        ({"key": "", "algorithm": "none"}, 401),
        ({"groups": "green"}, 403),
        ({"groups": ["red", "blue"]}, 403),
    ],
)
def test_a_jwt_must_be_the_issuers_current_and_meant_for_one_tenant_here(team, issuer, changes, status):
    assert post(team, issuer.token(**changes)).status_code == status


async def test_an_issuers_new_key_is_fetched(issuer, monkeypatch):
    monkeypatch.setattr(access, "REFETCH_S", 0)
    checker = access.Issuer(OidcSettings(issuer=issuer.origin, audience="gateway"))
    await checker.check(issuer.token())
    issuer.keys["second"] = new_key()
    assert await checker.check(issuer.token(kid="second")) == ("ann", ["ann"])


def test_a_session_exists_only_for_the_tenant_user_and_server_that_opened_it(team, issuer):
    session = {"mcp-session-id": post(team, issuer.token()).headers["mcp-session-id"]}
    ping = HELLO | {"method": "ping"}
    assert post(team, issuer.token(), ping, **session).status_code == 200
    for token, server in ("token-b", "notes"), (issuer.token(sub="bob"), "notes"), (issuer.token(), "remote"):
        assert post(team, token, ping, server, **session).status_code == 404


async def test_a_tenant_sees_only_its_own_servers(team):
    assert post(team, "token-a", server="vault").status_code == 404
    async with team.client(None, "token-a") as peer:
        assert "vault" not in json.dumps((await peer.ask("tools/list")).result)
        assert "error" in (await peer.call("vault__echo")).body


@pytest.mark.parametrize("modern", [False, True])
async def test_a_server_gets_its_tenants_credentials_and_no_one_elses_secrets(team, modern):
    async with (
        team.client(token="token-a", modern=modern) as a,
        team.client(token="token-b", modern=modern) as b,
    ):
        of_a, of_b = [value(await peer.call("whoami"))["env"] for peer in (a, b)]
    assert (of_a["WHO"], of_a["ORDINARY"], of_b["WHO"]) == ("notes", "kept", "key-b")
    assert not {"token-a", "token-b", "key-b", "key-vault"} & set(of_a.values())
    assert not {"token-a", "token-b"} & set(of_b.values())


async def test_a_clients_token_never_goes_to_a_remote_server(team):
    for token in "token-a", "token-b":
        async with team.client("remote", token) as peer:
            await peer.call("t")
    sent = [headers["authorization"] for headers, _ in team.remote.requests("tools/call")]
    assert sent == ["common", "Bearer key-b"]
    assert "token-" not in repr(team.remote.seen)


def test_a_tenant_past_its_limit_is_refused_and_others_are_not(team):
    for token, cause in ("token-small", "1 sessions"), ("token-slow", "0.001 requests a second"):
        assert post(team, token).status_code == 200
        refused = post(team, token)
        assert (refused.status_code, "retry-after" in refused.headers, cause in refused.text) == (
            429,
            True,
            True,
        )
    assert post(team, "token-a").status_code == 200


def test_a_greedy_tenant_leaves_the_others_their_reserved_part():
    shares, tenants = Shares("places"), ["greedy", "b", "c"]

    def grab(tenant):
        with pytest.raises(HttpError, match="limit of 12 places"):
            for _ in range(100):
                shares.take(tenant, tenants, 12)
        return shares.held[tenant]

    assert [grab(tenant) for tenant in tenants] == [8, 2, 2]
    shares.release("greedy", 8)
    assert grab("b") == 8


def test_metrics_take_their_own_token(team):
    for token, status in ("token-a", 401), ("token-metrics", 200):
        assert team.get("/metrics", headers={"authorization": f"Bearer {token}"}).status_code == status


async def test_an_upstreams_cookie_stays_with_the_session_that_got_it(tmp_path):
    with hosted(setting_cookies()) as origin:
        config = {"servers": {"web": {"url": origin}}, "tenants": {"a": {"token": "a"}, "b": {"token": "b"}}}
        with serving(tmp_path, config) as gateway:
            async with gateway.client("web", "a") as first:
                await cookies(first, set="replica=1")
                for token in "a", "b":
                    async with gateway.client("web", token) as other:
                        assert await cookies(other) is None
                assert await cookies(first) == "replica=1"


@pytest.mark.parametrize(
    ("place", "names", "works"),
    [
        ("/.well-known/oauth-authorization-server/realm", "/realm", True),
        ("/.well-known/openid-configuration/realm", "/realm", True),
        ("/realm/.well-known/openid-configuration", "/realm", True),
        ("/.well-known/oauth-authorization-server/realm", "/another", False),
    ],
)
async def test_an_issuers_metadata_is_found_in_each_standard_place(place, names, works):
    issuer = Issuer()

    async def app(scope, receive, send):
        metadata = JSONResponse({"issuer": origin + names, "jwks_uri": f"{origin}/keys"})
        routes = {place: metadata, "/keys": issuer}
        await routes.get(scope.get("path"), JSONResponse({}, 404))(scope, receive, send)

    with hosted(app) as origin:
        issuer.origin = f"{origin}/realm"
        checker = access.Issuer(OidcSettings(issuer=issuer.origin, audience="gateway"))
        with nullcontext() if works else pytest.raises(HttpError):
            assert (await checker.check(issuer.token()))[0] == "ann"
