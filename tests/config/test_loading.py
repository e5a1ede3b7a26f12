import json

import jsonschema
import pytest
import yaml

from mcp_specproxy.config.load import load_config
from mcp_specproxy.config.location import default_name, server_name
from mcp_specproxy.config.root import json_schema
from mcp_specproxy.errors import UserError
from tests.support.programs import ROOT
from tests.support.wire import Client, wrap_command

CLEAN = """\
# Café settings
servers:
  shop:
    command: shop-server
    tools:
      get_item: {mode: full, ttl: 30s}  # a comment
"""


@pytest.fixture
def load(tmp_path):
    def load(content, **environ):
        (path := tmp_path / "config.yaml").write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return load_config(path, environ)

    return load


def test_the_example_loads_and_fits_the_published_schema():
    example = ROOT / "config.example.yaml"
    config = load_config(example, {})
    assert {
        rule.mode for server in config.servers.values() for rules in server.tools.values() for rule in rules
    } >= {"full", "sandbox", "dry_run", "warmup", "never"}
    schema = json.loads((ROOT / "config.schema.json").read_text())
    assert schema == json_schema(), "run: specproxy schema > config.schema.json"
    jsonschema.validate(yaml.safe_load(example.read_bytes()), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"servers": {"a": {"tools": {"b": {"mode": "ful"}}}}}, schema)


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        "---\n" + CLEAN.replace("\n", "  \n\n"),
        CLEAN.replace("servers", "Servers").replace("mode: full", "Mode: FULL").replace("30s", "30 S"),
        json.dumps(yaml.safe_load(CLEAN), indent="\t"),
        CLEAN.replace(": ", ":\t").replace("  # a", "\t# a").replace("\n", "\t\n\t\n\t# note\n"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(load, saved):
    assert load(saved) == load(CLEAN)


@pytest.mark.parametrize(
    "word", ["npm run test:unit", "https://a.example/mcp?b=c&d", r"C:\tools", "a\tb", "10\xa0km"]
)
def test_an_unquoted_value_in_brackets_is_read_as_written(load, word):
    server = load(f"servers:\n  s: {{command: run, args: [{word}, ::1], env: {{A: {word}}}}}\n").server("s")
    assert server.args == (word, "::1")
    assert server.env == {"A": word}


def test_json_may_write_an_emoji_as_two_escapes(load):
    assert load(json.dumps({"servers": {"s": {"env": {"A": "😀"}}}})).server("s").env == {"A": "😀"}


def test_quotes_and_blocks_keep_tabs_and_no_break_spaces(load):
    env = load("servers:\n  s:\n    env:\n      A: '\xa0a\tb'\n      B: |\n        a:\xa0\n        \tb\t\n")
    assert env.server("s").env == {"A": "\xa0a\tb", "B": "a:\xa0\n\tb\t\n"}


@pytest.mark.parametrize("empty", ["", "# nothing yet\n", "servers:\n", "servers:\n  shop:\n    tools:\n"])
def test_an_empty_file_or_section_means_the_defaults(load, empty):
    assert load(empty).server("shop").ttl == 30


@pytest.mark.parametrize(
    ("wrong", "complaint"),
    [
        (CLEAN.replace("servers", "server"), ":2: server: unknown setting; did you mean `servers`?"),
        (CLEAN.replace("tools", "toosl"), ":5: servers.shop.toosl: unknown setting; did you mean `tools`?"),
        (
            CLEAN.replace("ttl", "tll"),
            ":6: servers.shop.tools.get_item.tll: unknown setting; did you mean `ttl`?",
        ),
        (
            CLEAN.replace("full", "ful"),
            ":6: servers.shop.tools.get_item.mode: 'ful' is not a choice; did you mean `full`?",
        ),
        (
            CLEAN + "      a: nevre\n",
            ":7: servers.shop.tools.a: 'nevre' is not a choice; did you mean `never`?",
        ),
        (
            CLEAN + "      a: [{when: {u: {hots: x}}}]\n",
            "a.0.when.u.hots: unknown setting; did you mean `host`?",
        ),
        (CLEAN + "speculator: {provider: openai, modle: m}\n", "did you mean `model`?"),
        (CLEAN.replace("30s", "soon"), "ttl: 'soon' is not a time such as"),
        (CLEAN + "      get_item: never\n", ":7: servers.shop.tools.get_item: this key is given twice"),
        (CLEAN + "      a: dry_run\n", "needs the no-effect arguments"),
        (CLEAN + "    rules: [{after: a}]\n", ":7: servers.shop.rules.0: `call` is missing"),
        (CLEAN + "    rules: [{after: a, call: b, each: 'x[['}]\n", "not a JMESPath expression"),
        (CLEAN + "\tbad: tab\n", ":7: not valid YAML: this line is indented with a tab"),
        (CLEAN.replace("    command", "  \tcommand"), ":4: not valid YAML: this line is indented with a tab"),
        (CLEAN.replace("command: ", "command:\xa0"), ":4: not valid YAML: this line has a no-break space"),
        (CLEAN.replace("  shop:", "\xa0\xa0shop:"), ":3: this line has a no-break space (U+00A0)"),
        (CLEAN.replace("ttl: ", "ttl:\xa0"), ":6: this line has a no-break space"),
        (CLEAN.replace("shop-server", "shop-server\u202f"), ":4: this line has a narrow no-break space"),
        ("exec:\n  commands:\n    -\xa0pytest\n", ":3: this line has a no-break space"),
        (CLEAN + 'store: "\\U99999999"\n', ":7: not valid YAML: an escape stands for no character"),
        ("%YAML 1.3\n---\n", "must give version 1.1 or 1.2"),
        (CLEAN.encode("latin-1"), "not UTF-8 text"),
        ("- a list\n", ":1: expected a mapping"),
        ("defaults: {ttl: '${NOPE}'}\n", ":1: defaults.ttl: the environment variable NOPE is not set"),
        ("a: &a [*a]\n", "an alias contains itself"),
        pytest.param("#" * 2**21, "at most 1,048,576 bytes", id="large"),
        pytest.param("a: " + "[" * 200_000, "nested too deeply", id="deep"),
        pytest.param(
            "k0: &k0 x\n" + "".join(f"k{n + 1}: &k{n + 1} [{f'*k{n},' * 9}]\n" for n in range(9)),
            "at most 50,000 values",
            id="aliases",
        ),
    ],
)
def test_a_wrong_config_gets_its_file_line_key_and_cause(load, wrong, complaint):
    with pytest.raises(UserError, match=r"config\.yaml") as raised:
        load(wrong)
    assert complaint in str(raised.value)


def test_with_a_wrong_config_nothing_starts(tmp_path):
    command = wrap_command(tmp_path, ["touch", tmp_path / "started"], {"servers": {"s": {"tolls": {}}}})
    with Client(command, greet=False) as client:
        assert client.process.wait(60) == 2
        assert "did you mean `tools`?" in client.stderr and "Traceback" not in client.stderr
    assert not (tmp_path / "started").exists()


def test_a_variables_value_stays_text(load):
    written = (
        "servers: {s: {ttl: '${T:-5s}', env: {A: '${A}', B: '$${A}', C: '${EMPTY:-d}', D: 1.10, E: no}}}"
    )
    server = load(written, A="x}, mode: full ${T}", EMPTY="").server("s")
    assert (server.ttl, list(server.env.values())) == (5, ["x}, mode: full ${T}", "${A}", "d", "1.10", "no"])


def test_an_unset_variable_stops_only_the_server_that_uses_it(load):
    config = load("servers:\n  a: {env: {KEY: '${NOPE}'}}\n  b: {ttl: 1}\ntenants: {t: {token: '${NOPE}'}}")
    assert config.server("b").ttl == 1
    with pytest.raises(UserError, match=r":2: servers\.a\.env\.KEY: the environment variable NOPE"):
        config.server("a")


def test_a_server_inherits_the_defaults_and_merge_keys(load, tmp_path):
    config = load(
        "defaults: {ttl: 5, limits: {held: 7}, tools: {a: full, b: full}, workspace: ./here}\n"
        "servers:\n  one: &one {limits: {concurrent: 1}, tools: {b: never}}\n  two: {<<: *one, ttl: 6}\n"
    )
    two = config.server("TWO")
    assert (two.ttl, two.limits.held, two.limits.concurrent, two.workspace) == (
        6,
        7,
        1,
        str(tmp_path / "here"),
    )
    assert {name: rules[0].mode for name, rules in two.tools.items()} == {"a": "full", "b": "never"}


def test_a_command_line_without_a_name_finds_its_server(load):
    config = load(CLEAN)
    assert server_name(config, ["shop-server"], None, named_config=False) == "shop"
    assert server_name(config, ["./other"], None, named_config=False) == "other"
    assert server_name(config, ["./other"], None, named_config=True) == "shop"
    assert default_name(["npx", "-y", "@scope/server-files@1.2", "/home"], None) == "server-files"
    assert default_name([], "https://me:secret@example.com/mcp?key=1") == "example.com"
