"""Writes the reference for the config and the commands, from the code: `uv run python docs/generate.py`.

Each page keeps what stands above its mark.
"""

import argparse
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from mcp_specproxy.cli import parser_for
from mcp_specproxy.cli.catalog import GROUPS
from mcp_specproxy.config.root import Config

MARK = "<!-- The rest is written by docs/generate.py. -->\n"
REFERENCE = Path(__file__).with_name("reference")
# For each kind of quantity, its units from the largest down.
UNITS: dict[str, dict[str, float]] = {
    "time-span": {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001},
    "size": {"GB": 10**9, "MiB": 2**20, "kB": 1000},
}
TYPE_NAMES = {"string": "text", "integer": "integer", "number": "number", "boolean": "true or false"}

Schema = dict[str, Any]


def table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [heads, ["---"] * len(heads), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def sections_in(schema: Schema, path: str) -> Iterator[tuple[str, str]]:
    """The name and the path of each section that a setting's value may be or hold."""
    if "$ref" in schema and not schema["$ref"].endswith("/JsonValue"):
        yield schema["$ref"].rpartition("/")[2], path
    for inner in (*schema.get("anyOf", ()), schema.get("items")):
        if inner:
            yield from sections_in(inner, path)
    if isinstance(schema.get("additionalProperties"), dict):
        yield from sections_in(schema["additionalProperties"], f"{path}.NAME")


class ConfigReference:
    """One table for each section of the config, named by the first path that leads to it."""

    def __init__(self) -> None:
        root = Config.model_json_schema()
        # A speculator can also be written as one line.
        self._sections = {name: schema.get("anyOf", [schema])[0] for name, schema in root["$defs"].items()}
        self._sections["Config"] = root
        self._paths: dict[str, str] = {}
        self._find_paths("Config", "")

    def _find_paths(self, section: str, path: str) -> None:
        self._paths[section] = path
        for name, schema in self._sections[section]["properties"].items():
            for inner, inner_path in sections_in(schema, f"{path}.{name}".lstrip(".")):
                if inner not in self._paths:
                    self._find_paths(inner, inner_path)

    def parts(self) -> Iterator[str]:
        for section, path in self._paths.items():
            schema = self._sections[section]
            settings = schema["properties"]
            yield f"## `{path}`" if path else "## Top level"
            yield schema["description"]
            if section == "ServerSettings":
                yield "It also takes every setting of [`defaults`](#defaults)."
                shared = self._sections["Behaviour"]["properties"]
                settings = {name: setting for name, setting in settings.items() if name not in shared}
            rows = []
            for name, setting in settings.items():
                default = "required" if name in schema.get("required", ()) else _default(setting)
                rows.append([f"`{name}`", self._kind(setting), default, setting["description"]])
            yield table(["Setting", "Value", "Default", "Meaning"], rows)

    def _kind(self, schema: Schema) -> str:
        if "$ref" in schema:
            return self._link(schema["$ref"].rpartition("/")[2])
        if "anyOf" in schema:
            kinds = [self._kind(inner) for inner in schema["anyOf"] if inner.get("type") != "null"]
            return " or ".join(dict.fromkeys(kinds))
        if "enum" in schema or "const" in schema:
            return ", ".join(f"`{_plain(choice)}`" for choice in schema.get("enum") or [schema["const"]])
        if "format" in schema:
            return str(schema["format"]).removesuffix("-span")
        kind = schema.get("type")
        if kind == "array":
            return f"list of {self._kind(schema['items'])}"
        if kind == "object":
            return self._mapping(schema.get("additionalProperties"))
        if isinstance(kind, list):
            # A command, which may also be given as its words.
            return "text"
        return TYPE_NAMES.get(str(kind), "any")

    def _link(self, section: str) -> str:
        anchor = self._paths[section].replace(".", "").lower()
        return f"[section](#{anchor})"

    def _mapping(self, values: object) -> str:
        """Only values that are sections are spelled out, since the others' meaning says what they are."""
        section = next(sections_in(values, ""), None) if isinstance(values, dict) else None
        return f"name: {self._link(section[0])}" if section else "mapping"


def _plain(value: object) -> str:
    return json.dumps(value).replace('"', "")


def _default(setting: Schema) -> str:
    value = setting.get("default")
    if value in (None, "", [], {}):
        return ""
    for unit, size in UNITS.get(setting.get("format", ""), {}).items():
        if value >= size and (value / size).is_integer():
            return f"`{value / size:g}{unit}`"
    return f"`{_plain(value)}`"


def _argument(action: argparse.Action) -> str:
    value = "|".join(action.choices) if action.choices else str(action.metavar or action.dest.upper())
    names = ", ".join(action.option_strings)
    return "`" + (names if action.nargs == 0 else f"{names} {value}".strip()) + "`"


def command_parts() -> Iterator[str]:
    for heading, commands in GROUPS.items():
        yield f"## {heading}"
        for name, command in commands.items():
            yield f"### `specproxy {name}`"
            yield command.sentence
            yield "\n".join(["```sh", *command.examples, "```"])
            actions = [action for action in parser_for(name)._actions if action.dest != "help"]
            if actions:
                yield table(
                    ["Argument", "Meaning"], ([_argument(action), action.help or ""] for action in actions)
                )


def pages() -> dict[Path, str]:
    """What each generated page should hold."""
    texts = {}
    for name, parts in ("config.md", ConfigReference().parts()), ("commands.md", command_parts()):
        introduction = (REFERENCE / name).read_text(encoding="utf-8").partition(MARK)[0]
        texts[REFERENCE / name] = introduction + "\n".join([MARK, "\n\n".join(parts), ""])
    return texts


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text, encoding="utf-8", newline="\n")
