"""Undoing `install`: receipts of what it did to each file, and the removal of that and nothing else."""

import hashlib
import json
from collections.abc import Collection
from dataclasses import asdict, dataclass
from pathlib import Path

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.clients.catalog import Target
from mcp_specproxy.clients.claude_code.hook_settings import our_hooks, without_hooks
from mcp_specproxy.clients.editing.document import Change, Document, read_text
from mcp_specproxy.clients.entries import is_receiver, unwrapped, wrapping_of

FOLDER = "installs"


@dataclass(frozen=True, slots=True)
class Receipt:
    """One file's text before and after `install`. None stands for no file."""

    before: str | None
    after: str | None
    made_folder: bool = False


@dataclass(frozen=True, slots=True)
class Receipts:
    """The receipts for one client and scope, each kept as a file in the state folder."""

    state: Path
    target: Target

    def _path(self, file: Path) -> Path:
        # Claude Code keeps the user's servers and those of every project in one file.
        project = self.target.project if self.target.scope == "project" else None
        name = hashlib.sha256(repr((self.target.client, str(project), str(file))).encode()).hexdigest()
        return self.state / FOLDER / f"{name[:32]}.json"

    def of(self, file: Path) -> Receipt | None:
        """The receipt for one of the client's files. None if there is none, or it is damaged."""
        try:
            return Receipt(**json.loads(self._path(file).read_bytes()))
        except (OSError, ValueError, TypeError):
            return None

    def change(self, file: Path, receipt: Receipt) -> Change:
        """The edit that saves a receipt, or removes one that has nothing left to undo."""
        text = None if receipt.before == receipt.after else json.dumps(asdict(receipt))
        return Change(self._path(file), read_text(self._path(file)), text)


def without_install(
    target: Target, document: Document, receipt: Receipt | None, only: Collection[str] = ()
) -> Document:
    """The document without what `install` added, or without the wrappers of `only` these servers.

    Where there is no receipt, as in a teammate's clone, every wrapped server counts as ours.
    """
    if receipt and document.text == receipt.after and not only:
        return Document(document.path, receipt.before)
    data = document.data()
    before = Document(document.path, receipt.before if receipt else None).data()
    after = Document(document.path, receipt.after if receipt else None).data()
    for keys in (listed.keys for listed in target.server_lists if listed.path == document.path):
        entries = document.table(data, keys)
        originals = document.table(before, keys)
        written = document.table(after, keys)
        for name, entry in list(entries.items()):
            wrapping = wrapping_of(entry)
            # A wrapper that was there before `install` is the user's own, unless they name it.
            is_chosen = name in only if only else not wrapping_of(originals.get(name))
            if is_receiver(name, entry) and not only:
                del entries[name]
                _prune(data, before, keys)
            elif not wrapping or not is_chosen:
                continue
            elif name in originals and entry == written.get(name) != originals[name]:
                entries[name] = originals[name]
            else:
                entries[name] = unwrapped(entry, wrapping, target.client)
    if document.path == target.settings and not only and our_hooks(document.table(data, ("hooks",))):
        data["hooks"] = without_hooks(data["hooks"])
        _prune(data, before, ("hooks",))
    return document.with_data(data)


def _prune(data: JsonObject, before: JsonObject, keys: tuple[str, ...]) -> None:
    """Remove the objects along `keys` that were made only to hold our entry."""
    key = keys[0]
    below = keys[1:]
    if below:
        _prune(data[key], before.get(key) or {}, below)
    if not data[key] and key not in before:
        del data[key]
