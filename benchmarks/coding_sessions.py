"""Sessions of the real Claude Code on a public project, with and without `install --checks`.

python -m benchmarks.coding_sessions click path/to/a/clone [--commits 10] [--backend landlock]

A scripted model makes the project's latest small commits again. For each it reads the files and edits them
hunk by hunk. Then it runs the tests that the commit touches, the whole suite and the linters, and commits.
Its pauses are drawn at random, around the median of recorded sessions. The proxy starts knowing nothing.
"""

import argparse
import difflib
import math
import os
import posixpath
import random
import re
import resource
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tests.checks.coding import INSTALL, TOOLCHAINS
from tests.clients.claude_code import User, turn
from tests.support.programs import ROOT

# In recorded sessions, a check that directly follows an edit comes after 4.4 s at the median.
MEDIAN_PAUSE_S = 4.4
PAUSE_SPREAD = 0.5
WRITTEN_CHARS_PER_S = 200
# Without the proxy nothing happens in a pause, so it is cut short.
IDLE_PAUSE_S = 1.0
MAX_HUNKS = 6
COMMIT = "git add -A && git -c user.name=a -c user.email=a@example.com commit -qm a"


@dataclass
class Project:
    source: str
    """A regular expression for the paths of its code."""
    tests: str
    prepare: str
    some_tests: str
    """With `{file}` or `{folder}` for the test file that was edited."""
    checks: tuple[str, ...]


PROJECTS = {
    # github.com/pallets/click
    "click": Project(
        source=r"(src|tests)/.*\.py",
        tests=r"tests/test_.*\.py",
        prepare="uv venv -q --python python3 && uv pip install -q -e . pytest ruff mypy",
        some_tests=".venv/bin/pytest {file} -q 2>&1 | tail -20",
        checks=(".venv/bin/pytest -q 2>&1 | tail -20", ".venv/bin/ruff check --no-fix && .venv/bin/mypy"),
    ),
    # github.com/unjs/ufo
    "ufo": Project(
        source=r"(src|test)/.*\.ts",
        tests=r"test/.*\.test\.ts",
        prepare="npm install --silent --no-package-lock --ignore-scripts",
        some_tests="npx vitest run {file} 2>&1 | tail -20",
        checks=("npx vitest run 2>&1 | tail -20", "npx tsc --noEmit; npx eslint . 2>&1 | tail -20"),
    ),
    # github.com/go-chi/chi
    "chi": Project(
        source=r"(?!_examples).*\.go",
        tests=r".*_test\.go",
        prepare="true",
        some_tests="go test ./{folder} 2>&1 | tail -20",
        checks=("go test ./... 2>&1 | tail -20", "go vet ./..."),
    ),
}


def git(folder, *arguments):
    return subprocess.run(["git", "-C", folder, *arguments], capture_output=True, text=True).stdout


def edits_between(old, new):
    """Pairs of texts for the Edit tool, each with enough lines around it to be found once."""
    lines = old.splitlines(keepends=True)
    wanted = new.splitlines(keepends=True)
    for group in reversed(list(difflib.SequenceMatcher(None, lines, wanted, False).get_grouped_opcodes(3))):
        start = group[0][1]
        end = group[-1][2]
        replacement = wanted[group[0][3] : group[-1][4]]
        while "".join(lines).count("".join(lines[start:end])) > 1:
            before = lines[max(0, start - 1) : start]
            after = lines[end : end + 1]
            replacement = [*before, *replacement, *after]
            start = start - len(before)
            end = end + len(after)
        yield "".join(lines[start:end]), "".join(replacement)
        lines[start:end] = replacement


def changes_of(clone, commit, project):
    """By path, the old and the new text of each file of code. Tests come last."""
    names = git(clone, "diff", "--name-only", "--diff-filter=AM", f"{commit}^", commit).splitlines()
    paths = sorted(filter(re.compile(project.source).fullmatch, names), key=lambda p: is_test(p, project))
    return {p: (git(clone, "show", f"{commit}^:{p}"), git(clone, "show", f"{commit}:{p}")) for p in paths}


def is_test(path, project):
    return bool(re.fullmatch(project.tests, path))


def small_commits(clone, project, count):
    found = []
    for commit in git(clone, "rev-list", "--first-parent", "HEAD").split():
        changes = changes_of(clone, commit, project).values()
        if 0 < sum(len(list(edits_between(*texts))) if texts[0] else 1 for texts in changes) <= MAX_HUNKS:
            found.append(commit)
        if len(found) == count:
            break
    return found[::-1]


def script(clone, commits, project, folder):
    pauses = random.Random(0)

    def step(tool, written="", **arguments):
        pause = pauses.lognormvariate(math.log(MEDIAN_PAUSE_S), PAUSE_SPREAD)
        return turn(tool, arguments, think_s=pause + len(written) / WRITTEN_CHARS_PER_S)

    for commit in commits:
        changes = changes_of(clone, commit, project)
        yield step("Bash", command=f"git checkout -q {commit}^ && git log --oneline -3")
        for path, (old, new) in changes.items():
            file = str(folder / path)
            if not old:
                yield step("Write", new, file_path=file, content=new)
                continue
            yield step("Read", file_path=file, limit=100)
            for before, after in edits_between(old, new):
                yield step("Edit", after, file_path=file, old_string=before, new_string=after)
        for path in [path for path in changes if is_test(path, project)][-1:]:
            yield step("Bash", command=project.some_tests.format(file=path, folder=posixpath.dirname(path)))
        for line in project.checks:
            yield step("Bash", command=line)
        yield step("Bash", command=COMMIT)


def play(user, clone, commits, project, backend):
    """The seconds waited, the processor time and the shell's results. `backend` None has no proxy."""
    user.session_timeout_s = 3600
    tools = [TOOLCHAINS / "bin", ROOT / ".tools/bubblewrap/bin", ROOT / ".tools/uv/bin"]
    user.environ["PATH"] = os.pathsep.join(map(str, [*tools, user.environ["PATH"], os.environ["PATH"]]))
    subprocess.run(["git", "clone", "-q", clone, user.project], check=True)
    env = os.environ | {"PATH": user.environ["PATH"], "VIRTUAL_ENV": str(user.project / ".venv")}
    subprocess.run(project.prepare, shell=True, cwd=user.project, env=env, check=True)
    # A developer's caches are warm.
    for line in project.checks:
        user.offline(["bash", "-c", f"ip link set lo up; {line}"])
    turns = list(script(clone, commits, project, user.project))
    if backend:
        user.config.write_text(f"defaults: {{sandbox: {{backend: {backend}}}}}")
        user.run(["specproxy", *INSTALL]).check_returncode()
    else:
        turns = [turn | {"think_s": IDLE_PAUSE_S} for turn in turns]
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    session = user.session("Make the changes", turns, "--allowedTools", "Bash", "Edit", "Write")
    processor_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    if backend:
        for words in ["stats", "--details"], ["log"]:
            print(user.run(["specproxy", *words]).stdout, file=sys.stderr)
    lines = (text for turn, text in zip(turns, session.texts, strict=True) if turn["calls"][0][0] == "Bash")
    texts = [text.replace(str(user.root), "") for text in lines]
    return sum(session.waits), processor_s, texts


def comparable(text):
    """Timings differ between any two runs, and so does the order of tests that run side by side."""
    return sorted(re.sub(r"\d[\d.:]*m?s\b|\d+:\d+:\d+|\(cached\)", "TIME", text).splitlines())


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("project", choices=PROJECTS)
    parser.add_argument("clone", type=Path)
    parser.add_argument("--commits", type=int, default=10)
    parser.add_argument("--backend", default="bubblewrap")
    options = parser.parse_args()
    project = PROJECTS[options.project]
    commits = small_commits(options.clone, project, options.commits)
    with tempfile.TemporaryDirectory() as folder:
        plain, proxied = (
            play(User(Path(folder, name)), options.clone, commits, project, backend)
            for name, backend in (("plain", None), ("proxy", options.backend))
        )
    differing = [
        pair for pair in zip(plain[2], proxied[2], strict=True) if comparable(pair[0]) != comparable(pair[1])
    ]
    for without, with_it in differing:
        print(f"Without the proxy:\n{without}\nWith it:\n{with_it}\n")
    print(f"waited: {plain[0]:.1f} s without, {proxied[0]:.1f} s with, {proxied[0] / plain[0] - 1:+.0%}")
    print(f"processor: {plain[1]:.0f} s without, {proxied[1]:.0f} s with")
    print(f"shell results that differ: {len(differing)} of {len(plain[2])}")


if __name__ == "__main__":
    main()
