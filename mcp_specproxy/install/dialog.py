"""Showing the user planned edits, asking about them, and writing what was agreed to."""

import json
from contextlib import suppress
from dataclasses import dataclass, field

from rich.console import Console
from rich.text import Text

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.install.draft import Draft

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def confirm(question: str) -> bool:
    """Ask a yes-or-no question on the terminal. The end of the input is a no."""
    with suppress(EOFError):
        return input(f"{question} [y/N] ").strip().lower() in ("y", "yes")
    print()
    return False


@dataclass(slots=True)
class Dialog:
    """The exchange with the user: shows diffs and notes, asks, and writes what was agreed to."""

    yes: bool
    dry_run: bool
    as_json: bool
    declined: bool = False
    _changes: list[JsonObject] = field(default_factory=list)
    _notes: list[str] = field(default_factory=list)

    @property
    def asks(self) -> bool:
        """Whether the user is still to be asked questions."""
        return not (self.yes or self.dry_run or self.as_json or self.declined)

    @property
    def has_agreed(self) -> bool:
        """Whether the command is to take effect: it is no dry run, and the user has not said no."""
        return (self.yes and not self.dry_run) or self.asks

    def say(self, note: str) -> None:
        self._notes.append(note)
        if not self.as_json:
            print(note)

    def offer(self, question: str, flag: str) -> bool:
        """Ask about an optional step, or else mention its `flag`. `--yes` alone does not agree to it."""
        if self.asks:
            return confirm(question)
        self.say(f"{question} Not now; for that, run again with {flag}.")
        return False

    def propose(
        self, draft: Draft, question: str, *, installs: bool = True, summary: str = "", optional: bool = False
    ) -> None:
        """Show a draft's diff and notes, and write it if the user agrees.

        A `summary` and the names of the files take the place of the diff, except in a dry run. A no ends
        the questions, unless the step is `optional`.
        """
        changes = draft.changes
        if summary and changes and not (self.as_json or self.dry_run):
            print(summary, *(f"  {change.path}" for change in changes), sep="\n")
        elif not self.as_json:
            console = Console(soft_wrap=True)
            for line in (line for change in changes for line in change.diff().splitlines()):
                console.print(Text(line, style=_COLOURS.get(line[:1], "")))
        for note in draft.notes:
            self.say(note)
        if not changes:
            return
        if self.asks:
            agreed = confirm(question)
            self.declined = not agreed and not optional
        else:
            agreed = self.yes and not self.dry_run
        if agreed:
            draft.write(installs=installs)
        for change in changes:
            self._changes.append({"path": str(change.path), "diff": change.diff(), "written": agreed})

    def close(self, client: str) -> int:
        """Print the outcome and return the exit status, which is 1 if the user said no to everything."""
        written = list(dict.fromkeys(change["path"] for change in self._changes if change["written"]))
        if self.as_json:
            print(json.dumps({"changes": self._changes, "notes": self._notes}, indent=2))
        elif written:
            print(f"Changed {', '.join(written)}. Restart {client} to load it.")
        else:
            print("Nothing was written." if self._changes else "Nothing to change.")
        return 1 if self.declined and not written else 0
