"""Reading shell lines, and judging their commands and filters."""

import shlex
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_specproxy.checks.routing import routed_programs
from mcp_specproxy.checks.shell import classify
from mcp_specproxy.checks.shell.filters import cutting_filter
from mcp_specproxy.checks.shell.lines import commands_of, evaluated_line, parse_line


def test_a_line_gives_each_command_its_folder_setup_and_filters():
    line = (
        "cd a && source v/activate && ruff . && cd b && X=1 pytest -k 'x y' 2>&1 | grep -v z | head -3 && ls"
    )
    lint, test, grep, head, _ = commands_of(line)
    assert (lint.folder, lint.setup, lint.filters) == ("a", ("source v/activate",), ())
    assert (test.words, test.folder) == (("pytest", "-k", "x y"), "a/b")
    assert (test.setup, test.filters) == (("source v/activate", "X=1"), (grep, head))


@pytest.mark.parametrize(
    ("line", "programs"),
    [
        ("git status && ls | head", []),
        ("cd d && timeout 60 .venv/bin/python -m pytest -q 2>&1 | tail -20", ["timeout"]),
        ("(cd web; npm test) && cargo test >/tmp/out 2>&1 </dev/null", ["cargo", "npm"]),
        ("if make check; then ./go.sh; fi", ["./go.sh", "make"]),
        ("python -c 'print(1)'; npm install; pytest --version; python - <<E\npass\nE", []),
        ("pytest & for n in 1 2; do go test; done; time make; x=$(cargo test); cat f | tsc; jest < f", []),
        ("pytest; pytest &", []),
        ("ulimit -n 5; pytest", []),
        (
            "pytest 3>&1; make >&-; jest > >(head -1); tsc >&3; go test &>>log; cargo test >&2",
            ["cargo", "go"],
        ),
        ("command -v pytest && pytest", []),
        ("set -o pipefail; pytest -k 'type or hash' && which python", ["pytest"]),
        *(
            (f"{start}; pytest", [])
            for start in ("set -o xtrace", "set | wc", "declare -F", 'eval "$X"', "type $X")
        ),
        ("$TOOL test; 'a b' test", []),
    ],
)
def test_only_plain_uses_of_what_may_be_a_check_are_routed(line, programs):
    assert routed_programs(commands_of(line), line, classify.may_be_a_check) == programs


@pytest.mark.parametrize(
    "line", ["pytest 'open", "a" * 9000, "( " * 2000 + "a" + " )" * 2000, "a && " * 1600 + "a"]
)
def test_a_line_that_is_broken_or_huge_is_not_followed(line):
    assert parse_line(line) is None


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1, max_size=40))
def test_the_agents_line_is_found_in_the_clients_script(line):
    script = f"source x || true && {{ 'eval' 'a'; }} && eval {shlex.quote(line + ' ')} < /dev/null && pwd -P"
    assert evaluated_line(script) == line + " "


@given(st.text("ab $`'\"\\|&;<>(){}=\n#2-", max_size=30))
def test_any_text_is_either_read_or_refused(line):
    for step in commands_of(line):
        assert step.words
        assert isinstance(classify.may_edit(step), bool)


@pytest.mark.parametrize(
    ("command", "family", "is_check"),
    [
        ("uv run --with x python -m pytest tests/a.py -q", "pytest", True),
        ("go test -run TestX ./a/...", "go test", True),
        ("pnpm --filter @shop/web run build", "pnpm @shop/web run build", True),
        ("mise run test:ci", "mise run test:ci", True),
        ("npx tsc --noEmit", "tsc", True),
        ("make -j 4", "make", True),
        ("make deploy", "make deploy", False),
        ("npm ci", "npm ci", False),
        ("python3 scripts/fetch.py now", "python3 scripts/fetch.py", False),
    ],
)
def test_a_commands_family_and_whether_it_is_named_a_check(command, family, is_check):
    argv = command.split()
    assert (classify.family(argv), classify.is_named_a_check(argv)) == (family, is_check)


@pytest.mark.parametrize(
    ("prefix", "limit"),
    [("timeout 60", 60), ("timeout -k 1 -sKILL 1.5m", 90), ("timeout 0", None), ("", None)],
)
def test_timeout_is_taken_off(prefix, limit):
    assert classify.without_timeout([*prefix.split(), "make", "-k"]) == (("make", "-k"), limit)


@pytest.mark.parametrize(
    ("line", "edits"),
    [
        *(
            (line, False)
            for line in ("git diff | cat", "sed -n 1p a", "pytest > /tmp/o", "git commit -m reset")
        ),
        *(
            (line, True)
            for line in ("sed -i s/a/b/ f", "git stash", "cat > f <<E\nx\nE", "ruff format", "./gen")
        ),
    ],
)
def test_which_lines_may_edit(line, edits):
    assert any(map(classify.may_edit, commands_of(line))) == edits


@pytest.mark.parametrize(
    "filters",
    [
        *("tail -1", "head -1", "head -n 300000", "grep 99999 | head -3", "grep 9 | head -3", "grep -q 1"),
        *(
            "grep -m1 1",
            "sed 2q",
            "sed -n 1p",
            "awk '{exit}'",
            "sort | head -1",
            "cat | head",
            "tail -n +2 | head",
        ),
        *("true", "cut -c1 | wc -l", "head -c 5", "grep -E 'a|b' | tail -3"),
    ],
)
def test_a_filter_is_said_to_cut_a_run_short_exactly_where_it_does(filters):
    line, output = f"seq 300000 | {filters}", "".join(f"{n}\n" for n in range(1, 300_001)).encode()
    done = subprocess.run(["bash", "-c", f"{line} >/dev/null; exit $PIPESTATUS"], capture_output=True)
    assert bool(cutting_filter(commands_of(line)[0].filters, output)) == bool(done.returncode)
