import json
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from mcp_specproxy.clients.editing.document import Document
from mcp_specproxy.install.policy import add_exec_commands, add_tool_names

TEXT = st.sampled_from(["a", "b", "é", "//", "/*", ",]", '"', "\\", "${X}"])
VALUES = st.recursive(
    TEXT | st.integers(2, 9) | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=8,
)
OBJECTS = st.dictionaries(TEXT, VALUES, max_size=3)


@settings(max_examples=200)
@given(OBJECTS, OBJECTS, st.sampled_from([None, 2, "\t"]), st.sampled_from(["\n", "\r\n", " // note\n"]))
def test_any_json_can_be_edited_into_any_other_and_keeps_its_outer_comments(old, new, indent, line_end):
    text = "/* top */" + json.dumps(old, indent=indent).replace("\n", line_end) + "// end"
    edited = Document(Path("a.json"), text).with_data(new)
    assert edited.data() == new
    assert edited.text.startswith("/* top */") and edited.text.endswith("// end")


@pytest.mark.parametrize(
    "text",
    [
        "",
        "# only a comment",
        "\ufeff# Café\r\nServers:\r\n    shop:\r\n        tools:\r\n            a: {ttl: '5s'}  # short\r\n",
        "---\nexec:\n  commands:\n  - make test  # slow\n\nservers:\n",
    ],
)
def test_naming_tools_only_adds_lines_to_the_users_yaml(tmp_path, text):
    path = tmp_path / "config.yaml"
    path.write_bytes(text.encode())
    after = add_tool_names(path, {"shop": ["a", "b: c"]}).after
    assert after.startswith(text)
    servers = {key.lower(): value for key, value in yaml.safe_load(after).items()}["servers"]
    assert servers["shop"]["tools"] == {"a": {"ttl": "5s"} if "ttl" in text else {}, "b: c": {}}
    path.write_bytes(after.encode())
    assert add_tool_names(path, {"shop": ["a"]}).after == after


def test_a_config_with_tabs_and_colons_can_be_edited(tmp_path):
    path = tmp_path / "config.yaml"
    path.write_text("exec:\n  commands:\t[npm run test:unit]\t# quick\n")
    after = add_exec_commands(path, [["pytest"]]).after
    assert yaml.safe_load(after) == {"exec": {"commands": ["npm run test:unit", "pytest"]}}
    assert "# quick" in after


def test_a_command_joins_the_one_that_the_yaml_lists(tmp_path):
    path = tmp_path / "config.yaml"
    path.write_text("exec:\n  commands: make test\n")
    after = add_exec_commands(path, [["pytest", "-k", "a b", "*"]]).after
    assert yaml.safe_load(after) == {"exec": {"commands": ["make test", "pytest -k 'a b' *"]}}
