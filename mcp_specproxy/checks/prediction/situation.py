"""Where a session stands, as features: what was edited since which checks, and what the agent has said."""

import math
import posixpath
import re
from collections import deque
from dataclasses import dataclass, field

from mcp_specproxy.calls import JsonObject, as_object
from mcp_specproxy.checks.prediction.knowledge import Check, CheckId, Features
from mcp_specproxy.checks.prediction.variants import MAX_SEARCHED_CHARS, is_path, is_test_file, test_names

FILES_KEPT = 8
_CHECKING = re.compile(r"(?i)\b(tests?|lint\w*|build|verify|checks?|ci|fail\w*)\b")
_RUNNING = re.compile(r"(?i)^\W*(re-?)?(run|verify|check|lint|validate|final)")
# A filter hides the exit status from the agent.
_FAILED = re.compile(r"\bFAIL(ED)?\b|\b[1-9]\d* (failed|errors?|issues)\b|\berror(\[| TS|:)|\bERROR\b")
_EVENT_OF_TOOL = {"Read": "read", "Grep": "search", "Glob": "search", "": "stop"}
_EVENT_OF_TOOL |= dict.fromkeys(("TodoWrite", "TaskCreate", "TaskUpdate"), "list")
_FILE_AND_LINE = re.compile(r"([\w.-]{1,80}\.[a-z]{1,4})[:(]\d")
_PROSE = (".md", ".mdx", ".rst", ".txt")
_IMPORT = re.compile(r"""\s*(import\b|from \S+ import|use |#include|\)?$|(\w+ )?["'][\w./@-]+["'],?$)""")


def _bucket(count: int) -> int:
    """0, 1, 2, and then a step for each doubling, up to 5."""
    return count if count < 3 else min(5, (count - 1).bit_length() + 1)


def _file_kind(path: str) -> str:
    if path.endswith(_PROSE):
        return "prose"
    return "test" if is_test_file(path) else "source"


def _change_kind(old: str, new: str) -> str:
    before = set(old.splitlines())
    added = [line for line in new.splitlines() if line not in before]
    if not old:
        return "whole"
    if not added:
        return "removal"
    if all(map(_IMPORT.match, added)):
        return "imports"
    return "small" if len(added) < 4 else "large"


@dataclass(slots=True)
class Situation:
    """One session's recent past."""

    event: str = "start"
    """The kind of its latest step."""
    edits: int = 0
    """Since a check last ran."""
    edits_before: int = -1
    """Between the two checks before that."""
    files: deque[str] = field(default_factory=lambda: deque(maxlen=FILES_KEPT))
    """The latest edited, from the workspace, the last first."""
    names: list[str] = field(default_factory=list)
    """The tests that were written last."""
    edit: tuple[str, ...] = ()
    """What the latest edit was like."""
    ran: dict[CheckId, bool] = field(default_factory=dict)
    """The checks of this session, the latest last, and whether each then passed."""
    current: set[CheckId] = field(default_factory=set)
    """The checks that have run since the last edit."""
    previous: set[CheckId] = field(default_factory=set)
    """Those that ran together before that edit."""
    last: Check | None = None
    failure: str = ""
    """What the last check printed, if it failed."""
    task: str = ""
    """The item of the agent's list that it is working on."""
    tasks: dict[str, str] = field(default_factory=dict)
    """The items that the agent has put on its list one by one, by their number."""
    prompt: str = ""

    def used_tool(self, tool: str, given: JsonObject) -> None:
        """Take in a step that is neither an edit nor a shell line. `given` is the input of the tool."""
        self.event = _EVENT_OF_TOOL.get(tool, "other")
        if tool == "TodoWrite" and isinstance(given.get("todos"), list):
            items = [item for item in map(as_object, given["todos"]) if item.get("status") != "completed"]
            self.task = str(items[0].get("content")) if items else ""
        elif tool == "TaskCreate":
            self.tasks[str(len(self.tasks) + 1)] = str(given.get("subject"))
        elif tool == "TaskUpdate" and "status" in given:
            is_begun = given["status"] == "in_progress"
            self.task = self.tasks.get(str(given.get("taskId")), "") if is_begun else ""

    def edited(self, path: str | None, given: JsonObject) -> None:
        """Take in an edit. `given` is the tool's input. `path` is None where that names no file."""
        if self.current:
            self.previous = self.current
            self.current = set()
        self.edits += 1
        self.event = "edit" if path else "other edit"
        self.edit = ()
        if path is None:
            return
        old = str(given.get("old_string", ""))[:MAX_SEARCHED_CHARS]
        new = str(given.get("new_string", given.get("content", "")))[:MAX_SEARCHED_CHARS]
        self.edit = (_file_kind(path), _change_kind(old, new))
        if self.edits > 1:
            self.edit += ("same file" if path in list(self.files)[:1] else "other file",)
        if self.failure:
            self.edit += self._blame(path)
        new_names = [name for name in test_names(new) if name not in old]
        if new_names or self.edits == 1:
            self.names = new_names
        if path in self.files:
            self.files.remove(path)
        self.files.appendleft(path)

    def _blame(self, path: str) -> tuple[str, ...]:
        """Whether the last failure names this file, and whether it names others that are yet to be edited."""
        name = posixpath.basename(path)
        blame = "blamed" if name in self.failure else "not blamed"
        named = set(_FILE_AND_LINE.findall(self.failure))
        edited = {name, *map(posixpath.basename, list(self.files)[: self.edits - 1])}
        return (blame, "more blamed") if named - edited else (blame,)

    def checked(self, check: Check, *, passed: bool) -> None:
        """Take in the run of a check."""
        if self.edits:
            self.edits_before = self.edits
            self.edits = 0
        self.ran.pop(check.identity, None)
        self.ran[check.identity] = passed
        self.current.add(check.identity)
        self.last = check
        self.failure = "" if passed else "failed"
        self.event = "passed" if passed else "failed"

    def saw_report(self, text: str) -> bool:
        """Take in what the last check printed, and say whether that is a failure."""
        text = text[-MAX_SEARCHED_CHARS:]
        if self.last and text and (self.failure or _FAILED.search(text)):
            self.failure = text
            self.event = "failed"
            self.ran[self.last.identity] = False
        return bool(self.failure)

    def when(self) -> Features:
        """What bears on whether any check runs before the next edit."""
        if self.last is None:
            state = "unchecked"
        elif self.failure:
            state = "red"
        else:
            state = "green"
        edits = _bucket(self.edits)
        is_edit = self.event == "edit"
        names = ["always", self.event, f"{state}, {edits} edits", f"{self.event}, {bool(self.edits)} edited"]
        if self.edits:
            names += [f"{'just' if is_edit else 'last'} edited {trait}" for trait in self.edit]
            names.append(f"{'fewer' if self.edits < self.edits_before else 'as many'} edits than before")
        if _RUNNING.search(self.task):
            names.append("task runs something")
        elif self.task:
            names.append("task mentions checks" if _CHECKING.search(self.task) else "other task")
        if _CHECKING.search(self.prompt):
            names.append("asked just now" if self.event == "prompt" else "asked earlier")
        return dict.fromkeys(names, 1.0)

    def which(self, check: Check, rank: int, total_runs: float, variant: str | None = None) -> Features:
        """What bears on whether this check, or a `variant` of it, is among the next to run.

        `rank` counts the checks that the project has run since it.
        """
        identity = check.identity
        last = self.last
        phase = "later" if self.current else "first"
        features = {phase: 1.0, "share": math.log((check.runs + 0.05) / (total_runs + 1)) / 2}
        names = [f"{phase}, rank {_bucket(rank)}", "often" if check.runs > 1.5 else "once"]
        if variant:
            return features | dict.fromkeys([f"variant {variant}", f"variant, rank {_bucket(rank)}"], 1.0)
        if identity in self.ran:
            names.append(f"{phase}, {'passed' if self.ran[identity] else 'failed'} before")
            if identity in self.previous:
                names.append(f"{phase}, ran before the edit")
        else:
            names.append("not in this session" if last else "none in this session")
        if last:
            followers = last.neighbours if self.current else last.followers
            features["follows"] = 2 * followers.get(check.name, 0.0) / (sum(followers.values()) + 1)
            if check.family == last.family:
                names.append(f"{phase}, same family")
        if targets := [word for word in check.argv[1:] if is_path(word) and word != "./..."]:
            names.append(f"{phase}, {self._aim(check.folder, targets[-1])}")
        if check.family.rpartition(" ")[2].partition(":")[0] in (self.task or self.prompt).lower():
            names.append("named")
        if self.files:
            names.append(f"{check.family} after {posixpath.splitext(self.files[0])[1]}")
        return features | dict.fromkeys(names, 1.0)

    def _aim(self, folder: str, target: str) -> str:
        """Where a path among a check's arguments lies, as seen from the latest edits."""
        place = posixpath.normpath(posixpath.join(folder, target.partition("::")[0].removesuffix("...")))
        recent = list(self.files)[: max(1, self.edits)]
        if any(path == place or posixpath.dirname(path) == place for path in recent):
            return "aimed at the edit"
        return "above the edit" if any(path.startswith(f"{place}/") for path in recent) else "aimed elsewhere"
