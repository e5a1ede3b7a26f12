"""Only text is examined here: nothing is resolved or connected to."""

import pytest

from mcp_specproxy.policy.addresses import forbidden_address
from tests.policy.building import allowed, decide, policy_of


@pytest.mark.parametrize(
    "text",
    [
        "http://localhost:8080/admin",
        "localhost:8080",
        "http://127.1/",
        "http://2130706433/",
        "http://0x7f.0.0.1/",
        "http://[::ffff:10.0.0.1]/",
        "http://169.254.10.10/",
        "http://192.168.1.1.example.net/",
        "http://printer/",
        "http://wiki.corp./",
        "http:\\\\10.0.0.1\\",
        "http://１２７.0.0.1/",
        "see http://10.0.0.1/ for more",
        "https://ann:secret@example.com/",
        "https://example.com/?access_token=abc",
        "https://example.com/unsubscribe/42",
        "https://example.com/reset/0123456789abcdef01",
        "/project/.env",
        "/home/ann/.ssh/./config",
        "C:\\Users\\ann\\.aws\\credentials",
        "file:///project/server%2Epem",
    ],
)
def test_a_guess_does_not_carry_a_private_address_a_token_or_a_secret_file(text):
    assert allowed(policy_of(), "get", deep=[{"value": text}]) is None


@pytest.mark.parametrize(
    "text",
    [
        "https://example.com/a?page_token=2",
        "http://93.184.216.34/",
        "/project/.env.example",
        "python 3.11.2",
        "keys.py",
    ],
)
def test_ordinary_text_passes(text):
    assert allowed(policy_of(), "get", value=text)


@pytest.mark.parametrize(
    "config", ["allow_addresses: localhost", "tools: {get: {mode: full, when: {url: {host: localhost}}}}"]
)
def test_the_user_can_allow_a_host(config):
    assert allowed(policy_of(config), "get", url="http://localhost:3000/")
    assert allowed(policy_of(config), "get", url="http://ann:secret@localhost:3000/") is None


def test_the_guard_leaves_real_calls_alone():
    assert not decide(policy_of(), "get", url="http://localhost/").writes


@pytest.mark.parametrize(
    "text",
    [
        "cat .env",
        "cat .env | head",
        "grep KEY <'app/.env.local'",
        'cat .e"nv"',
        "docker run --env-file=.env app",
        "echo $(cat ~/.ssh/id_rsa) done",
        "ls\ncat server.key",
        "HEAD:.env",
    ],
)
def test_a_secret_file_is_found_inside_a_command(text):
    assert forbidden_address({"command": text}, []) == "a path to a secret file"


def test_a_command_may_name_an_example_an_allowed_file_or_a_column():
    for text in ("cat .env.example", "pytest --env-file .env.test", "select j.key from jsonb_each(x) j"):
        assert forbidden_address({"command": text}, [".env.test"]) is None
