"""Secrets in a guess's arguments reach neither the store nor what is shown from it."""

import json
import re

import pytest

from mcp_specproxy import redaction
from mcp_specproxy.predict.patterns.privacy import is_storable_value
from mcp_specproxy.store.entries import MAX_CONTENT_CHARS, without_secrets
from tests.observe.commands import as_json
from tests.support.scripted import Scripted
from tests.support.starting import specproxy

HIDDEN = "hunter22"


@pytest.mark.parametrize(
    "arguments",
    [
        {"argv": ["pytest", "--db-password", HIDDEN, "kept"]},
        {"command": f"psql --db-password {HIDDEN} kept"},
        {"command": f'deploy --api-key "a {HIDDEN}" kept'},
        {"command": f"deploy -pass '{HIDDEN} b' kept"},
        {"headers": [{"name": "X-Api-Key", "value": HIDDEN}, {"name": "Accept", "value": "kept"}]},
        {"headers": [{"value": f'a"{HIDDEN}', "key": "authorization"}, {"value": "kept", "key": "accept"}]},
        {"headers": [["Cookie", HIDDEN], ["Accept", "kept"]]},
        {"body": json.dumps({"headers": [{"name": "X-Auth-Token", "value": HIDDEN}], "a": "kept"})},
    ],
)
def test_a_value_is_a_secret_by_the_flag_or_name_beside_it(arguments):
    assert HIDDEN not in without_secrets(arguments) and "kept" in without_secrets(arguments)


def test_ordinary_flags_keep_their_values():
    arguments = {"command": "pytest --maxfail 3 --keyword fast --page-token abc --no-password --quiet"}
    assert without_secrets(arguments) == json.dumps(arguments)


def test_a_configured_value_is_a_secret_in_any_spelling_and_across_a_cut(monkeypatch, tmp_path):
    monkeypatch.setattr(redaction, "_configured", ())
    redaction.keep_secret([f'q"{HIDDEN}', "Bearer plainword", str(tmp_path)], ["server", "--token=flagword"])
    kept = without_secrets({"a": [f'q"{HIDDEN}', "plainword", "flagword", str(tmp_path)]})
    assert json.loads(kept)["a"] == [redaction.REDACTED] * 3 + [str(tmp_path)]
    assert "plain" not in without_secrets({"a": "x" * (MAX_CONTENT_CHARS - 13) + "plainword"})
    assert not is_storable_value("note", "a plainword") and is_storable_value("note", "a word")


def test_a_servers_own_variables_reach_neither_the_store_nor_its_log(tmp_path):
    server, state = Scripted(tmp_path), tmp_path / "state"
    with server.proxied(
        {"env": {"SHOP_LOGIN": HIDDEN}}, config={"statistics": {"arguments": True}}
    ) as client:
        server.prefetch(client, f"kept-{HIDDEN}")
    log = specproxy("log", "--json", "--state-dir", state, check=True).stdout
    assert "kept-[redacted]" in log
    assert not [path for path in state.rglob("*") if path.is_file() and HIDDEN.encode() in path.read_bytes()]


def test_by_default_the_store_has_the_names_and_digests_of_arguments_and_the_log_says_so(tmp_path, capsys):
    server = Scripted(tmp_path)
    with server.proxied() as client:
        for item in ("ann@example.com", "bob@example.com"):
            server.prefetch(client, item)
    logged = [entry["arguments"] for entry in as_json(tmp_path, "log")]
    assert all(re.fullmatch(r"\[digest \w{8}\]", arguments["id"]) for arguments in logged)
    assert len({arguments["id"] for arguments in logged}) == 2
    assert "arguments: true" in capsys.readouterr().err
    stored = b"".join(path.read_bytes() for path in (tmp_path / "state").rglob("*") if path.is_file())
    assert b"@example.com" not in stored
