"""What a command's words say of it: its time limit, its family, and whether it only reads or is a check.

These are first impressions. Whether a command may be served is decided by what it does in a sandbox.
"""

import posixpath
import re
import shlex
from collections.abc import Sequence
from itertools import pairwise, takewhile

from mcp_specproxy.checks.shell.lines import SimpleCommand

Words = Sequence[str]


def _names(*lines: str) -> frozenset[str]:
    return frozenset(" ".join(lines).split())


_READERS = _names(
    "ls cat head tail wc grep egrep fgrep rg ag fd tree file stat du df pwd echo printf true false test [",
    ": sleep date id ps sort uniq cut tr nl tac column jq diff cmp comm od xxd seq basename dirname",
    "realpath readlink which type hash command whence uname whoami hostname printenv lsof pgrep awk sed",
    "find git gh tee less set shopt exit return read wait popd trap umask ulimit alias jobs",
)
# Their whole point is an effect, a service or a person.
_NO_CHECKS = _names(
    "rm rmdir mv cp ln mkdir mktemp touch chmod chown tar zip unzip patch perl xargs kill pkill killall",
    "sudo su nohup open xdg-open curl wget ssh scp rsync docker podman kubectl psql mysql sqlite3 brew",
    "apt apt-get pip pip3 pipx tmux vim nano code claude specproxy eval exec builtin shift let break",
    "continue deactivate disown unalias",
)
_GIT_WRITES = {"checkout", "switch", "restore", "reset", "stash", "merge", "rebase", "pull", "cherry-pick"}
_GIT_WRITES |= {"revert", "apply", "am", "clean", "rm", "mv", "clone", "bisect", "submodule"}
_MANAGES = {"install", "i", "add", "remove", "uninstall", "update", "upgrade", "init", "publish", "login"}
_LAUNCHERS = (
    *((manager, "run") for manager in ("uv", "poetry", "pdm", "pipenv", "hatch", "pixi")),
    *((manager, "exec") for manager in ("npm", "pnpm", "yarn", "bundle", "mise")),
    *((program,) for program in ("npx", "bunx", "uvx", "env", "nice")),
)
_TASK_RUNNERS = {"make", "just", "mise", "task", "npm", "pnpm", "yarn", "bun", "deno", "turbo", "nx", "rake"}
_TASK_RUNNERS |= {"gradle", "gradlew", "mvn", "mvnw", "tox", "nox", "composer"}
_WITH_SUBCOMMANDS = {"go", "cargo", "dotnet", "swift", "mix", "zig", "bazel", "ruff", "biome", "uv", "cmake"}
_WITH_SUBCOMMANDS |= {"golangci-lint", "playwright", "next", "vite", "flutter", "dart", "pre-commit"}
_INTERPRETER = re.compile(r"python[\d.]*|node|tsx|ruby|php|bash|sh|zsh")
_CHECKERS = _names(
    "mypy pyright ty flake8 tox nox jest mocha tsc vue-tsc tsgo rspec phpunit phpstan rubocop ninja make",
    "pre-commit xcodebuild",
)
_CHECK_WORD = re.compile(
    r"(?:test|lint|check)s?(?![a-z])|(?<![a-z])(?:build|vet|clippy|verify|compile|e2e|ci)\b"
)
_FORMATS = re.compile(r"fmt\b|\bformat\b|\bfix\b|--write\b|^(black|isort|goimports)\b")
_TIMEOUT_OPTION = re.compile(r"(?P<before_value>-[sk]|--signal|--kill-after)|-[sk].+|--(sig|kill|fore).+")
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_ASKS_FOR_HELP = {"--version", "--help", "-h", "-V", "version", "help"}


def without_timeout(argv: Words) -> tuple[tuple[str, ...], float | None]:
    """The command that `timeout` runs, and its limit in seconds. Any other command has none."""
    if posixpath.basename(argv[0]) in ("timeout", "gtimeout"):
        rest = list(argv[1:])
        while rest and (option := _TIMEOUT_OPTION.fullmatch(rest[0])):
            del rest[: 2 if option["before_value"] else 1]
        if len(rest) > 1 and (limit := re.fullmatch(r"(\d{1,9}\.?\d*)([smhd]?)", rest[0], re.ASCII)):
            return tuple(rest[1:]), float(limit[1]) * _UNITS[limit[2]] or None
    return tuple(argv), None


def launched(argv: Words) -> list[str]:
    """The words of the program that does the work: `pytest -q` for `uv run python -m pytest -q`."""
    words = [posixpath.basename(argv[0]), *argv[1:]]
    while True:
        prefix = next((launcher for launcher in _LAUNCHERS if tuple(words[: len(launcher)]) == launcher), ())
        if not prefix and words[0].startswith("python") and words[1:2] == ["-m"]:
            prefix = tuple(words[:2])
        rest = words[len(prefix) :]
        while rest and (rest[0].startswith("-") or "=" in rest[0]):
            del rest[: 2 if rest[0] in ("--with", "--extra", "--group", "--python", "--project", "-n") else 1]
        if not prefix or not rest:
            return words
        words = [posixpath.basename(rest[0]), *rest[1:]]


def spellings(argv: Words) -> set[str]:
    """The ways in which a permission rule might name this command, or one that it launches."""
    tails = [argv[start:] for start in range(len(argv) - len(launched(argv)) + 1)]
    forms = [form for tail in tails for form in (tail, [posixpath.basename(tail[0]), *tail[1:]])]
    quoted = {" ".join(f'"{word}"' if " " in word else word for word in form) for form in forms}
    return quoted | {join(form) for form in forms for join in (shlex.join, " ".join)}


def family(argv: Words) -> str:
    """What commands that differ only in their options and targets have in common, such as `go test`."""
    program, *arguments = launched(argv)
    bare = [
        word for word in takewhile("--".__ne__, arguments) if not word.startswith("-") and "=" not in word
    ]
    if program in _TASK_RUNNERS:
        named = [word for word in bare if not re.search(r"^\d+$|^(?!@).*/|\.\w+$", word)]
    elif program in _WITH_SUBCOMMANDS or _INTERPRETER.fullmatch(program):
        named = bare[:1]
    else:
        named = []
    return " ".join([program, *named])


def is_named_a_check(argv: Words) -> bool:
    """Whether its name says that it is a test, a build, a linter or a type checker."""
    name = family(argv)
    if name.startswith("npm ci"):
        return False
    if name.startswith("make "):
        return name == "make all" or bool(_CHECK_WORD.search(name))
    return name.partition(" ")[0] in _CHECKERS or bool(_CHECK_WORD.search(name))


def is_formatter(argv: Words) -> bool:
    """Whether it looks like a formatter, which rewrites the files that need it."""
    text = " ".join([family(argv), *(word for word in argv if word.startswith("--"))])
    return bool(_FORMATS.search(text)) and not re.search(r"--check|--diff|:check|--format", text)


def is_check_or_formatter(argv: Words) -> bool:
    """Whether its name alone is reason to run it ahead, however quick it was last time."""
    return is_named_a_check(argv) or is_formatter(argv)


def is_plain_tool(program: str) -> bool:
    """Whether this is one of the everyday programs and builtins that are never checks."""
    return program in _READERS or program in _NO_CHECKS


def may_be_a_check(argv: Words) -> bool:
    """False for what is never worth watching: plain tools, installs, help, and code given on the line."""
    program, *arguments = launched(argv)
    if is_plain_tool(program) or program in ("env", "timeout"):
        return False
    if _ASKS_FOR_HELP.intersection(arguments[:2]) or _MANAGES.intersection(arguments[:1]):
        return False
    is_inline = arguments[:1] in ([], ["-"]) or bool({"-c", "-e", "-p", "--eval"}.intersection(arguments[:2]))
    return not (_INTERPRETER.fullmatch(program) and is_inline)


def _git_command(arguments: Words) -> str:
    after = pairwise(["", *arguments])
    return next((word for before, word in after if before not in ("-C", "-c") and word[:1] != "-"), "")


def is_instant(argv: Words) -> bool:
    """Whether it is one of the plain tools, which seldom take time worth counting."""
    program, *arguments = launched(argv)
    if program == "git":
        return _git_command(arguments) not in ("commit", "push", "pull", "fetch", "clone")
    return program in _READERS - {"sleep", "gh", "wait"} or program in ("rm", "mv", "cp", "mkdir", "touch")


def may_edit(command: SimpleCommand) -> bool:
    """Whether a command of a line may change the project's sources."""
    argv = without_timeout(command.words)[0]
    program, *arguments = launched(argv)
    if command.writes_file:
        return True
    if program == "git":
        return _git_command(arguments) in _GIT_WRITES
    if program in ("sed", "awk"):
        return any(re.match(r"-[a-zA-Z]*i|--in-place", word) for word in arguments)
    if program == "find":
        return "-delete" in arguments or bool({"sed", "rm", "mv", "perl"}.intersection(arguments))
    if program == "gh":
        return "checkout" in arguments
    if program == "tee":
        return not all("/tmp/" in word for word in arguments)
    if program == "xargs":
        return not {"grep", "wc", "cat", "ls", "head", "echo"}.intersection(arguments)
    if program in _READERS:
        return False
    return is_formatter(argv) or not is_named_a_check(argv)
