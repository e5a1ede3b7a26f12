"""Reading a config file, with errors that give the file, line, key and nearest valid name."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, get_args

import ruamel.yaml as yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from mcp_specproxy.config.location import find_config
from mcp_specproxy.config.parsing import OverLimit, check_count, compose, explain, misplaced_space
from mcp_specproxy.config.root import Config
from mcp_specproxy.config.syntax import expand
from mcp_specproxy.config.values import setting_name
from mcp_specproxy.errors import UserError

MAX_FILE_BYTES = 2**20
MAX_PROBLEMS_SHOWN = 10
# In these sections, an unset variable is an error only once the part that holds it is used.
_USED_ON_DEMAND = {"servers", "tenants", "gateway", "telemetry"}

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,30})(\.\d+)?")

Model = TypeVar("Model", bound=BaseModel)
KeyPath: TypeAlias = tuple[str, ...]
"""The keys and list indexes that lead to a value."""


class YamlDocument:
    """A parsed YAML file, with its variables filled in and the line of each value.

    Raises:
        UserError: the file cannot be read, or is not YAML.
    """

    def __init__(self, path: Path, environ: Mapping[str, str]) -> None:
        self.path = path
        self.lines: dict[KeyPath, int] = {}
        self.unset: dict[KeyPath, str] = {}
        """An error message for each value that uses an unset variable."""
        self._environ = environ
        self._values = 0
        try:
            with path.open("rb") as file:
                content = file.read(MAX_FILE_BYTES + 1)
            if len(content) > MAX_FILE_BYTES:
                raise OverLimit(f"a config may have at most {MAX_FILE_BYTES:,} bytes")
            root = compose(content)
            self.data = self._value(root, ()) if root else None
        except OSError as error:
            raise UserError(f"cannot read the config {path}: {error.strerror}") from None
        except yaml.error.MarkedYAMLError as error:
            line, cause = explain(error)
            raise UserError(f"{path}:{line}: not valid YAML: {cause}") from None
        except OverLimit as error:
            raise UserError(f"{path}: {error}") from None
        except yaml.error.YAMLError as error:
            raise UserError(f"{path}: not UTF-8 text: {str(error).splitlines()[0]}") from None
        except RecursionError:
            raise UserError(f"{path}: nested too deeply, or an alias contains itself") from None

    def problem(self, key_path: KeyPath, text: str) -> str:
        """An error message that begins with the file, the line and the key."""
        key = f" {'.'.join(key_path)}:" if key_path else ""
        return f"{self.path}:{self.lines.get(key_path, 1)}:{key} {text}"

    def _value(self, node: yaml.Node, key_path: KeyPath) -> Any:
        self._values += 1
        check_count(self._values)
        self.lines.setdefault(key_path, node.start_mark.line + 1)
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, key_path)
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, (*key_path, str(index))) for index, item in enumerate(node.value)]
        self._check_spaces(node)
        if "${" not in node.value:
            return node.value if getattr(node, "style", None) else _scalar(node.value)
        try:
            return expand(node.value, self._environ)
        except UserError as error:
            self.unset[key_path] = self.problem(key_path, str(error))
            return node.value

    def _check_spaces(self, node: yaml.Node) -> None:
        """Refuse a look-alike of a space that YAML has taken for a part of a key or a value."""
        if getattr(node, "style", None):
            return
        if message := misplaced_space(node.value):
            raise UserError(f"{self.path}:{node.start_mark.line + 1}: {message}")

    def _mapping(self, node: yaml.MappingNode, key_path: KeyPath) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise UserError(self.problem(key_path, "a key must be plain text"))
            self._check_spaces(key)
            if key.value == "<<":
                sources = value.value if isinstance(value, yaml.SequenceNode) else [value]
                for source in sources:
                    if not isinstance(source, yaml.MappingNode):
                        raise UserError(self.problem(key_path, "`<<` takes mappings only"))
                    merged = self._mapping(source, key_path) | merged
                continue
            inner = (*key_path, key.value)
            self.lines[inner] = key.start_mark.line + 1
            if key.value in own:
                raise UserError(self.problem(inner, "this key is given twice"))
            own[key.value] = self._value(value, inner)
        return merged | own


def load_config(
    given: str | os.PathLike[str] | None = None, environ: Mapping[str, str] = os.environ
) -> Config:
    """Load the config at `given`, or the one in the usual places, or else the defaults.

    Raises:
        UserError: the file is unreadable or wrong.
    """
    path = find_config(given)
    if path is None:
        return Config()
    document = YamlDocument(path, environ)
    config = validated(Config, document)
    for key_path, problem in document.unset.items():
        section = setting_name(key_path[0])
        if section not in _USED_ON_DEMAND:
            raise UserError(problem)
        config._unset[section, *key_path[1:]] = problem
    return _resolve_folders(config, path.absolute().parent)


def validated(model: type[Model], document: YamlDocument) -> Model:
    """Validate a document against a model.

    Raises:
        UserError: it does not fit. The message locates each problem.
    """
    try:
        return model.model_validate(document.data)
    except ValidationError as error:
        problems: dict[KeyPath, str] = {}
        for details in error.errors():
            key_path = _key_path(details["loc"], document)
            text = document.unset.get(key_path) or document.problem(key_path, _describe(details, model))
            problems.setdefault(key_path, text)
        raise UserError("\n".join(list(problems.values())[:MAX_PROBLEMS_SHOWN])) from None


def _scalar(text: str) -> Any:
    """The value of an unquoted scalar.

    YAML 1.1 would make `no` a boolean, `12:30` a number and `1.10` lose a digit. Here they stay text.
    """
    if _NUMBER.fullmatch(text):
        number = json.loads(text)
        return number if str(number) == text else text
    return _WORDS.get(text.lower(), text)


def _resolve_folders(config: Config, folder: Path) -> Config:
    """Resolve relative folders against the config's own, as a client may start a server anywhere."""

    def resolve(section: Model) -> Model:
        update = {}
        for name in "workspace", "cwd":
            if path := getattr(section, name, None):
                update[name] = os.path.normpath(folder / Path(path).expanduser())
        return section.model_copy(update=update)

    servers = {name: resolve(server) for name, server in config.servers.items()}
    return config.model_copy(
        update={"servers": servers, "defaults": resolve(config.defaults), "exec": resolve(config.exec)}
    )


def _key_path(location: Iterable[str | int], document: YamlDocument) -> KeyPath:
    """Translate pydantic's location to the file's spelling, without the steps that a shorthand left out."""
    key_path: KeyPath = ()
    for step in map(str, location):
        inner = [known for known in document.lines if known[:-1] == key_path and known]
        alike = [known for known in inner if setting_name(known[-1]) == setting_name(step)]
        if (*key_path, step) in inner:
            key_path = (*key_path, step)
        elif alike:
            key_path = alike[0]
    return key_path


def _describe(details: ErrorDetails, model: type[BaseModel]) -> str:
    kind = details["type"]
    location = details["loc"]
    if kind == "extra_forbidden":
        return "unknown setting" + _suggestion(str(location[-1]), _settings_at(model, location[:-1]))
    if kind == "literal_error":
        choices = re.findall(r"'([^']*)'", details["ctx"]["expected"])
        return f"{details['input']!r} is not a choice" + _suggestion(str(details["input"]), choices)
    if kind == "missing":
        return f"`{location[-1]}` is missing"
    if kind in ("model_type", "dict_type"):
        return "expected a mapping of `key: value` lines"
    return details["msg"].removeprefix("Value error, ")


def _suggestion(word: str, names: list[str]) -> str:
    import difflib

    if close := difflib.get_close_matches(word, names, n=1, cutoff=0.5):
        return f"; did you mean `{close[0]}`?"
    return f"; the valid ones are {', '.join(names)}"


def _settings_at(model: type[BaseModel], location: Iterable[str | int]) -> list[str]:
    """The names of the settings that are valid at a location."""
    annotation: Any = model
    for step in location:
        annotation = _inside(annotation, step)
    return [name for section in _sections(annotation) for name in section.model_fields]


def _inside(annotation: Any, step: str | int) -> Any:
    """The type that lies one step inside an annotation."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        field = annotation.model_fields.get(str(step))
        return field.annotation if field else annotation
    section = next(_sections(annotation), None)
    is_container = getattr(annotation, "__origin__", None) is dict or isinstance(step, int)
    return section if is_container or section is None else _inside(section, step)


def _sections(annotation: Any) -> Iterator[type[BaseModel]]:
    """The models that an annotation mentions, at any depth."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for inner in get_args(annotation):
        yield from _sections(inner)
