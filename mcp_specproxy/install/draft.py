"""Edits to one client's files that are not yet written."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.clients.catalog import Target
from mcp_specproxy.clients.editing.document import Change, Document, apply_changes
from mcp_specproxy.errors import UserError
from mcp_specproxy.install.undo import FOLDER, Receipt, Receipts, without_install
from mcp_specproxy.state import private_dir


class Draft:
    """Planned edits to one client's files, which can be shown as a diff and then written together."""

    def __init__(self, target: Target, state: Path) -> None:
        self.target = target
        self.notes: list[str] = []
        self._receipts = Receipts(state, target)
        self._original: dict[Path, Document] = {}
        self._edited: dict[Path, Document] = {}
        self._config_changes: list[Change] = []

    def followed(self) -> "Draft":
        """A new draft that starts from this one's edits, which a dry run has not written."""
        draft = Draft(self.target, self._receipts.state)
        draft._original = dict(self._edited)
        draft._edited = dict(self._edited)
        return draft

    def document(self, path: Path) -> Document:
        """A file with the edits so far."""
        if path not in self._original:
            self._original[path] = Document.read(path)
            self._edited[path] = self._original[path]
        return self._edited[path]

    def table(self, path: Path, keys: tuple[str, ...]) -> JsonObject:
        """The object at `keys` in a file, with the edits so far."""
        document = self.document(path)
        return document.table(document.data(), keys)

    def put(self, path: Path, keys: tuple[str, ...], value: JsonObject) -> None:
        """Set the object at `keys` in a file, creating any objects above it."""
        document = self.document(path)
        data = document.data()
        inner = data
        for key in keys[:-1]:
            inner[key] = inner.get(key) or {}
            inner = inner[key]
        inner[keys[-1]] = value
        self._edited[path] = document.with_data(data)

    def undo(self, only: Collection[str] = ()) -> None:
        """Plan to take out what `install` added: everything, or the wrappers of `only` these servers."""
        for path in self.target.files:
            self._edited[path] = without_install(
                self.target, self.document(path), self._receipts.of(path), only
            )

    def will_exist(self, path: Path) -> bool:
        return self.document(path).text is not None

    def add_config_change(self, change: Change) -> None:
        """Add an edit of a file that is not the client's, such as specproxy's config. It gets no receipt."""
        if change.before != change.after:
            self._config_changes.append(change)

    @property
    def _client_changes(self) -> list[Change]:
        changes = [
            Change(path, self._original[path].text, edited.text) for path, edited in self._edited.items()
        ]
        return [change for change in changes if change.before != change.after]

    @property
    def changes(self) -> list[Change]:
        return [*self._client_changes, *self._config_changes]

    def _receipt(self, change: Change) -> Receipt:
        """The receipt for a change. After an earlier install, it undoes that one too."""
        earlier = self._receipts.of(change.path)
        if earlier is None:
            return Receipt(change.before, change.after, made_folder=not change.path.parent.exists())
        return Receipt(
            without_install(self.target, self._original[change.path], earlier).text,
            change.after,
            earlier.made_folder,
        )

    def write(self, *, installs: bool) -> None:
        """Write the edits, and the receipts that `uninstall` needs. `installs` is false for an undo.

        Raises:
            UserError: a file cannot be written; then none was.
        """
        # An undo of a file without a receipt writes none: the next `uninstall` would put the wrappers back.
        receipts = {
            change.path: self._receipt(change)
            for change in self._client_changes
            if installs or self._receipts.of(change.path)
        }
        try:
            private_dir(self._receipts.state, FOLDER)
        except OSError as error:
            raise UserError(
                f"cannot make the state folder {self._receipts.state}: {error.strerror}"
            ) from None
        kept = [self._receipts.change(path, receipt) for path, receipt in receipts.items()]
        apply_changes([*(change for change in kept if change.before != change.after), *self.changes])
        for path, receipt in receipts.items():
            if receipt.after is None and receipt.made_folder:
                with suppress(OSError):
                    path.parent.rmdir()
