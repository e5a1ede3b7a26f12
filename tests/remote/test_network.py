"""Cookies, private certificates and proxies."""

import json
import select
import shutil
import socket
import subprocess

import httpx2
import pytest

from mcp_specproxy import errors
from mcp_specproxy.errors import UserError
from mcp_specproxy.wire.http import endpoint
from mcp_specproxy.wire.http.network import proxy_for
from tests.remote.hosting import free_port, hosted
from tests.remote.network import PROXIED_HOST, Proxy, certificate, set_network
from tests.remote.peer import PATIENCE_S, connected, opening
from tests.remote.test_faults import Script, reply, session
from tests.support.programs import SPECPROXY, program

pytestmark = pytest.mark.anyio


def setting_cookies():
    """Each call sets the cookie in its arguments, and returns those that it came with."""

    def on_call(request, body):
        cookie = body["params"]["arguments"].get("set")
        return reply(body, {"got": request.headers.get("cookie")}, cookie and {"set-cookie": cookie})

    return Script(on_call)


async def cookies(peer, **arguments):
    return (await peer.call("t", **arguments)).result["got"]


async def opens(url):
    async with connected(url) as peer:
        return (await peer.ask("initialize", **opening())).result is not None


async def test_a_cookie_is_sent_back_until_the_server_replaces_or_deletes_it():
    script = setting_cookies()
    async with session(script) as peer:
        assert await cookies(peer, set="replica=a; Path=/; HttpOnly") is None
        assert await cookies(peer, set="replica=b; Max-Age=0") == "replica=a"
        assert await cookies(peer, set="replica=c") is None
    assert script.requests("DELETE")[0][0]["cookie"] == "replica=c"


async def test_a_cookie_stays_with_the_connection_that_got_it():
    with hosted(setting_cookies()) as url:
        async with connected(url) as first, connected(url) as second:
            await first.open()
            await second.open()
            await cookies(first, set="replica=a")
            assert (await cookies(first), await cookies(second)) == ("replica=a", None)


async def test_the_servers_cookies_join_the_users_own():
    async with session(setting_cookies(), {"Cookie": "login=me; replica=old"}) as peer:
        assert await cookies(peer, set="replica=new") == "login=me; replica=old"
        assert await cookies(peer) == "login=me; replica=new"


async def test_a_cookie_that_is_not_ascii_comes_back_unchanged():
    cookie = "city=São".encode().decode("latin-1")
    async with session(setting_cookies()) as peer:
        await cookies(peer, set=cookie)
        assert await cookies(peer) == cookie


async def test_an_unknown_certificate_is_refused(monkeypatch, tmp_path):
    set_network(monkeypatch, NODE_EXTRA_CA_CERTS=certificate(tmp_path, "other"))
    with hosted(Script(None), certificate=certificate(tmp_path)) as url:
        assert not await opens(url)


@pytest.mark.integration
async def test_all_three_certificate_settings_count_together(monkeypatch, tmp_path):
    node, file, hashed = (certificate(tmp_path, name) for name in ("node", "file", "hashed"))
    digest = subprocess.check_output(
        [program("openssl"), "x509", "-hash", "-noout", "-in", hashed], text=True
    )
    shutil.copy(hashed, tmp_path / f"{digest.strip()}.0")
    set_network(monkeypatch, NODE_EXTRA_CA_CERTS=node, SSL_CERT_FILE=file, SSL_CERT_DIR=tmp_path)
    for one in node, file, hashed:
        with hosted(Script(None), certificate=one) as url:
            assert await opens(url), one


@pytest.mark.parametrize("name", ["missing.pem", "text.pem", "."])
async def test_extra_certificates_that_cannot_be_read_are_a_warning(monkeypatch, tmp_path, caplog, name):
    (tmp_path / "text.pem").write_text("no certificate")
    monkeypatch.setattr(errors, "_reported", set())
    set_network(
        monkeypatch, NODE_EXTRA_CA_CERTS=tmp_path / name, SSL_CERT_FILE=(own := certificate(tmp_path))
    )
    with hosted(Script(None), certificate=own) as url:
        assert await opens(url)
    assert f"NODE_EXTRA_CA_CERTS: {tmp_path / name} is ignored" in caplog.text


@pytest.mark.parametrize("scheme", ["socks5", "socks5h", "socks", "http", "https"])
@pytest.mark.parametrize(
    ("variable", "tls"),
    [("HTTP_PROXY", False), ("https_proxy", True), ("ALL_PROXY", False), ("all_proxy", True)],
)
async def test_requests_go_through_the_proxy(monkeypatch, tmp_path, scheme, variable, tls):
    own = certificate(tmp_path)
    script = Script(None)
    with (
        Proxy(own if scheme == "https" else None) as proxy,
        hosted(script, host=PROXIED_HOST, certificate=own if tls else None) as url,
    ):
        set_network(monkeypatch, NODE_EXTRA_CA_CERTS=own, **{variable: f"{scheme}://{proxy.address}"})
        assert await opens(url)
    assert set(proxy.ports) == {httpx2.URL(url).port}


async def test_a_socks_proxy_gets_its_password(monkeypatch):
    with Proxy() as proxy, hosted(Script(None), host=PROXIED_HOST) as url:
        set_network(monkeypatch, ALL_PROXY=f"socks://ann:s%40cret@{proxy.address}")
        assert await opens(url)
    assert set(proxy.passwords) == {"s@cret"}


@pytest.mark.parametrize(("host", "exempt"), [("127.0.0.1", ""), (PROXIED_HOST, PROXIED_HOST)])
async def test_loopback_and_exempt_hosts_are_reached_directly(monkeypatch, host, exempt):
    with Proxy() as proxy, hosted(Script(None), host=host) as url:
        set_network(monkeypatch, ALL_PROXY=f"socks5://{proxy.address}", NO_PROXY=exempt)
        assert await opens(url)
    assert proxy.ports == []


@pytest.mark.parametrize(
    ("url", "exempt", "other"),
    [
        ("https://a.team.test", "x.test, team.test", "eam.test"),
        ("https://team.test", ".team.test", "a.team.test"),
        ("https://a.team.test", "*.TEAM.test", "*.eam.test"),
        ("https://team.test", "team.test:443", "team.test:80"),
        ("http://team.test:8080", "team.test:8080", "team.test:80"),
        ("http://team.test", "x.test,*", "x.test"),
        ("http://192.0.2.7", "192.0.2.0/24", "192.0.2.0/30"),
        ("http://[2001:db8::1]:8080", "2001:db8::1", "192.0.2.0/24"),
    ],
)
def test_no_proxy_takes_names_ports_wildcards_and_networks(monkeypatch, url, exempt, other):
    for no_proxy in exempt, other:
        set_network(monkeypatch, ALL_PROXY="127.0.0.1:1", NO_PROXY=no_proxy)
        assert (proxy_for(httpx2.URL(url)) is None) == (no_proxy == exempt)


@pytest.mark.parametrize(
    "setting",
    [
        "ftp://{}127.0.0.1",
        "socks4://{}127.0.0.1",
        "{}127.0.0.1:x",
        "http://{}127.0.0.1:99999",
        "http://{}[",
        "http://{}",
    ],
)
async def test_a_malformed_proxy_is_named_without_its_password_where_it_applies(monkeypatch, setting):
    set_network(monkeypatch, HTTP_PROXY=setting.format("ann:secret@"))
    with hosted(Script(None), host=PROXIED_HOST) as url:
        with pytest.raises(UserError, match=r"HTTP_PROXY .* must look like") as refusal:
            await opens(url)
        assert "secret" not in str(refusal.value)
        set_network(monkeypatch, HTTPS_PROXY=setting.format(""))
        assert await opens(url)


async def test_a_proxy_that_opens_no_tunnel_is_given_up_on(monkeypatch):
    monkeypatch.setattr(endpoint, "CONNECT_S", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        set_network(monkeypatch, HTTPS_PROXY=f"127.0.0.1:{silent.getsockname()[1]}")
        async with connected(f"https://{PROXIED_HOST}:{free_port(PROXIED_HOST)}") as peer:
            error = (await peer.ask("initialize")).body["error"]
    assert "Timeout" in error["message"]
    assert "data" not in error


def wrap(url):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([*SPECPROXY, "wrap", "--url", url], text=True, **pipes)


def test_wrap_reports_a_malformed_proxy_in_one_line(monkeypatch):
    set_network(monkeypatch, ALL_PROXY="socks4://127.0.0.1")
    with wrap(f"http://{PROXIED_HOST}:{free_port(PROXIED_HOST)}") as process:
        assert process.wait(PATIENCE_S) == 2
        [line] = process.stderr
    assert line.startswith("specproxy: ALL_PROXY")


def test_wrap_answers_with_an_error_if_the_proxy_does_not_speak_socks(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        set_network(monkeypatch, ALL_PROXY=f"socks5://127.0.0.1:{listener.getsockname()[1]}")
        with wrap(f"http://{PROXIED_HOST}:{free_port(PROXIED_HOST)}") as process:
            print(json.dumps({"id": 1, "method": "initialize"}), file=process.stdin, flush=True)
            # Another test may still be trying this port, so every connection gets the answer.
            while process.stdout not in select.select([listener, process.stdout], [], [], PATIENCE_S)[0]:
                listener.settimeout(1)
                with listener.accept()[0] as connection:
                    connection.recv(1024)
                    connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            error = json.loads(process.stdout.readline())["error"]
            assert process.communicate(timeout=PATIENCE_S)[1] == ""
    assert "did not answer in SOCKS5" in error["message"]
    assert "data" not in error
