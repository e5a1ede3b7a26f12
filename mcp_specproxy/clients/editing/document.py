"""Reading a client's config file, making the smallest edit to its text, and writing it atomically."""

import difflib
import os
import shutil
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.clients.editing import jsonc
from mcp_specproxy.clients.editing.jsonc import BOM
from mcp_specproxy.clients.editing.syntax import KeyPath, Syntax, first_difference
from mcp_specproxy.errors import UserError

# Claude Code's account file, the largest of them, reaches some megabytes.
MAX_BYTES = 64 * 2**20


@dataclass(frozen=True, slots=True)
class Change:
    """A file's text before and after an edit."""

    path: Path
    before: str | None
    after: str | None
    """None where there is no file."""

    def diff(self) -> str:
        lines = difflib.unified_diff(
            (self.before or "").splitlines(),
            (self.after or "").splitlines(),
            fromfile=os.devnull if self.before is None else str(self.path),
            tofile=os.devnull if self.after is None else str(self.path),
            n=2,
            lineterm="",
        )
        return "\n".join(lines)


def write_atomically(path: Path, text: str) -> None:
    """Replace a file's text in one step.

    A symlink stays a link, and a file keeps its mode and owner. A new file is for its owner alone.
    """
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".specproxy-") as scratch:
        staged = Path(scratch, target.name)
        staged.touch(mode=0o600)
        with staged.open("wb") as file:
            file.write(text.encode())
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, staged)
            owner = target.stat()
            if owner.st_uid != staged.stat().st_uid:
                shutil.chown(staged, owner.st_uid, owner.st_gid)
        staged.replace(target)


def _put(path: Path, text: str | None) -> None:
    if text is None:
        path.unlink()
    else:
        write_atomically(path, text)


def apply_changes(changes: Sequence[Change]) -> None:
    """Write all of the changes, or none.

    Raises:
        UserError: a file has changed since it was read, or cannot be written.
    """
    for change in changes:
        if read_text(change.path) != change.before:
            raise UserError(f"{change.path} has changed in the meantime, so nothing was written: try again")
        if change.before is not None and not os.access(change.path, os.W_OK):
            raise UserError(f"{change.path} is read-only, so nothing was written")
    for count, change in enumerate(changes):
        try:
            _put(change.path, change.after)
        except OSError as error:
            for made in changes[:count]:
                _put(made.path, made.before)
            raise UserError(
                f"cannot write {change.path} ({error.strerror}), so nothing was changed"
            ) from None


def read_text(path: Path) -> str | None:
    """A file's exact text, with its BOM and line ends. None where there is no file."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UserError(f"{path} is left alone: it is larger than {MAX_BYTES // 2**20} MiB")
        return path.read_bytes().decode()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is left alone: it is not UTF-8 (byte {error.start})") from None
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None


def keeping_line_ends(text: str, edit: Callable[[str], str]) -> str:
    """Apply `edit` and keep the text's BOM and CRLF line ends, which TOML and YAML libraries do not."""
    body = text.removeprefix(BOM)
    crlf = 0 < body.count("\n") == body.count("\r\n")
    edited = edit(body.replace("\r\n", "\n")).replace("\n", "\r\n") if crlf else edit(body)
    return text[: len(text) - len(body)] + edited


@dataclass(frozen=True, slots=True)
class Document:
    """A JSON or TOML config file and its text, which is None where there is no file. Immutable."""

    path: Path
    text: str | None

    @classmethod
    def read(cls, path: Path) -> "Document":
        return cls(path, read_text(path))

    @property
    def _syntax(self) -> Syntax:
        if self.path.suffix != ".toml":
            return jsonc
        from mcp_specproxy.clients.editing import toml

        return toml

    def data(self) -> JsonObject:
        """The parsed text, as a fresh copy each time.

        Raises:
            UserError: the text does not parse.
        """
        try:
            data = self._syntax.loads((self.text or "").removeprefix(BOM))
        except (ValueError, RecursionError) as error:
            raise UserError(f"{self.path} is left alone, as it does not parse: {error}") from None
        if not isinstance(data, dict):
            raise UserError(f"{self.path} is left alone: it should hold one object")
        return data

    def table(self, data: JsonObject, keys: tuple[str, ...]) -> JsonObject:
        """The object at `keys` in this file's `data`, or an empty one that is not part of it."""
        for key in keys:
            data = data.get(key) or {}
            if not isinstance(data, dict):
                raise UserError(f"{self.path} is left alone: {key!r} should be an object")
        return data

    def with_data(self, data: JsonObject) -> "Document":
        """This document edited to hold `data`, with the rest of its text unchanged."""
        old = self.data()
        if old == data:
            return self
        text = keeping_line_ends(self.text or "", lambda text: _rewrite(self._syntax, text, (), old, data))
        edited = Document(self.path, text)
        if edited.data() != data:
            raise UserError(f"{self.path} is left alone: it cannot be edited safely (is a key given twice?)")
        return edited


def _rewrite(syntax: Syntax, text: str, path: KeyPath, old: Any, new: Any) -> str:
    if old == new:
        return text
    if isinstance(old, list) and isinstance(new, list):
        return _rewrite_list(syntax, text, path, old, new)
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return syntax.replace(text, path, new)
    for key, value in new.items():
        if key in old:
            text = _rewrite(syntax, text, (*path, key), old[key], value)
        else:
            text = syntax.insert(text, path, key, value)
    for key in [key for key in old if key not in new]:
        text = syntax.remove(text, (*path, key))
    return text


def _rewrite_list(syntax: Syntax, text: str, path: KeyPath, old: list[Any], new: list[Any]) -> str:
    tail = first_difference(old[::-1], new[::-1])
    old = old[: len(old) - tail]
    new = new[: len(new) - tail]
    head = first_difference(old, new)
    for _ in old[head:]:
        text = syntax.remove(text, (*path, head))
    for index in range(head, len(new)):
        text = syntax.insert(text, path, index, new[index])
    return text
