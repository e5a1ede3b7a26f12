"""New arguments for a known check, taken from what was just edited: the test file, its package, its test."""

import posixpath
import re
from collections.abc import Callable, Iterator, Sequence

from mcp_specproxy.checks.prediction.knowledge import Check

_TEST_FILE = re.compile(
    r"(?:^|/)(?:test_[^/]*|[^/]*(?:_test|_spec|\.test|\.spec|Test)\.\w+|tests?/[^/]*\.rs)$"
)
_TEST_NAME = re.compile(r"\b(?:func (Test\w+)|def (test\w+)|class (Test\w+)|fn (test\w+))")
_SELECTS_BY_NAME = ("-run", "-k", "--test-name-pattern")
_TAKE_FILES = ("pytest", "jest", "vitest", "mocha", "rspec")
# Edits and results can be of any size.
MAX_SEARCHED_CHARS = 100_000


def is_test_file(path: str) -> bool:
    return _TEST_FILE.search(path) is not None


def test_names(text: str) -> list[str]:
    """The names of the tests that a piece of source defines."""
    return ["".join(groups) for groups in _TEST_NAME.findall(text[:MAX_SEARCHED_CHARS])]


def is_path(word: str) -> bool:
    """Whether an argument looks like a relative path."""
    return (
        not word.startswith("-") and "=" not in word and bool(re.search(r"^[\w.].*(/|\.[a-z]{1,4}$)", word))
    )


def variants(
    check: Check, edited: Sequence[str], names: Sequence[str], exists: Callable[[str], bool]
) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Commands like this check but aimed at the latest edits, each with the kind of change that made it.

    `edited` has paths from the workspace, the latest first, and `names` the tests that were just written.
    """
    argv = list(check.argv)
    below = "" if check.folder == "." else f"{check.folder}/"
    files = [path.removeprefix(below) for path in edited if path.startswith(below)]
    places = [at for at, word in enumerate(argv) if at and is_path(word) and word not in check.family.split()]
    if not files:
        return
    if not places:
        tests = [path for path in files if is_test_file(path)]
        if tests and check.family in _TAKE_FILES:
            yield "added", (*argv, tests[0])
        return
    old, _, selected = argv[places[-1]].partition("::")
    found = _target_like(old, files, lambda path: exists(below + path))
    if found is None:
        return
    kind, target = found
    if selected and names:
        kind = "name"
        target = f"{target}::{names[0]}"
    argv = [target if at == places[-1] else word for at, word in enumerate(argv) if at not in places[:-1]]
    flag = next((at for at, word in enumerate(argv[:-1]) if word in _SELECTS_BY_NAME), None)
    if flag is None:
        yield kind, tuple(argv)
        return
    shared = posixpath.commonprefix(names).rstrip("_")
    if len(shared) > len("test_"):
        yield "name", (*argv[: flag + 1], shared, *argv[flag + 2 :])


def _target_like(old: str, files: Sequence[str], exists: Callable[[str], bool]) -> tuple[str, str] | None:
    """The kind and the path of what stands to the edited files as `old` stood to earlier ones."""
    start = "./" if old.startswith("./") else ""
    extension = posixpath.splitext(old)[1]
    if old.endswith(("/", "...")) or not extension:
        folder = posixpath.dirname(files[0])
        if not folder or old == "./...":
            return None
        if old.endswith("..."):
            folder += "/..."
        elif old.endswith("/"):
            folder += "/"
        return "package", start + folder
    alike = [path for path in files if path.endswith(extension)]
    if not is_test_file(old):
        return ("source", start + alike[0]) if alike else None
    for path in alike:
        if is_test_file(path):
            return "test", start + path
        if found := next(filter(exists, _tests_of(path, old)), None):
            return "its test", start + found
    return None


def _tests_of(path: str, example: str) -> list[str]:
    """Where this file's tests may be, if they are named and placed as the `example` is."""
    stem = posixpath.splitext(posixpath.basename(path))[0]
    folder, name = posixpath.split(example.removeprefix("./"))
    found = re.fullmatch(r"(test_)?.*?((?:_test|_spec|\.test|\.spec|Test)?\.\w+)", name)
    name = f"{found[1] or ''}{stem}{found[2]}" if found else name
    beside = posixpath.dirname(path)
    places = beside, posixpath.join(beside, "__tests__"), folder
    candidates = [posixpath.join(place, name) for place in places]
    # Where only its folder marks a test, as in Rust, the first of these is the file itself.
    return [candidate for candidate in candidates if candidate != path]
