"""Real projects in four languages: each form of line gets red and green right, and hits by its third run."""

import json
import os
import sys

import pytest

from tests.checks.coding import Coder
from tests.sandbox.loop import TOOLS
from tests.sandbox.projects import working_backend
from tests.support.programs import ROOT

pytestmark = pytest.mark.integration

PYTHON = {
    "app/shop.py": "TOTAL = 100;\n",
    "app/test_shop.py": "from shop import TOTAL\ndef test_it():\n    assert TOTAL % 2 == 0, f'odd {TOTAL}'\n",
    "app/ruff.toml": "lint.select = ['F']\n",
}
SITE = next(TOOLS.parent.glob("lib/*/site-packages"), "")
VENV = (
    f"cd app && {os.path.realpath(sys.executable)} -m venv --without-pip .venv"
    f" && echo {SITE} > $(echo .venv/lib/*/site-packages)/tools.pth && cp {ROOT}/.venv/bin/ruff .venv/bin/"
)
SCRIPT = """const total = 100;
if (total % 2) { console.error('odd ' + total); process.exit(1) }
console.log('passed')
"""
NODE = {"test.js": SCRIPT, "package.json": json.dumps({"name": "shop", "scripts": {"test": "node test.js"}})}
GO_TEST = 'package shop\n\nimport "testing"\n\nfunc TestTotal(t *testing.T) {\n\tif Total%2 == 1 {\n'
GO = {
    "go.mod": "module shop\n\ngo 1.21\n",
    "shop.go": "package shop\n\nvar Total = 100;\n",
    "shop_test.go": GO_TEST + '\t\tt.Fatalf("odd %d", Total)\n\t}\n\tt.Log("passed")\n}\n',
}
RUST = {
    "Cargo.toml": '[package]\nname = "shop"\nversion = "0.1.0"\nedition = "2021"\n',
    "src/lib.rs": '#[test]\nfn total() {\nlet total = 100;\nassert!(total % 2 == 0, "odd {total}");\n}\n',
    ".gitignore": "target\n",
}
UV = {
    "pyproject.toml": '[project]\nname = "shop"\nversion = "1"\nrequires-python = ">=3.11"\n',
    **{name.removeprefix("app/"): text for name, text in PYTHON.items()},
}
PROJECTS = {
    "uv run pytest -q": (UV, "shop.py", f"uv sync -q --offline --python {os.path.realpath(sys.executable)}"),
    "npm test": (NODE, "test.js", "npm config set update-notifier false"),
    "pnpm test": (NODE, "test.js", "true"),
    "bun run test": (NODE, "test.js", "true"),
    "make check": (NODE | {"Makefile": "check:\n\tnode test.js\n"}, "test.js", "true"),
    "just test": (NODE | {"justfile": "test:\n    node test.js\n"}, "test.js", "true"),
    "mise run test": (
        NODE | {"mise.toml": '[tasks.test]\nrun = "node test.js"\n'},
        "test.js",
        "mise trust -q",
    ),
    "go test -v ./...": (GO, "shop.go", "go test ./..."),
    "cargo test --lib": (RUST, "src/lib.rs", "cargo test -q --lib"),
}


def assert_right(texts, first=100):
    for number, text in enumerate(texts, first):
        assert (f"odd {number}" in text) if number % 2 else ("passed" in text and "odd" not in text), text


@pytest.mark.parametrize("line", PROJECTS)
def test_a_check_hits_by_its_third_run(user, line):
    files, source, prepare = PROJECTS[line]
    coder = Coder(user, files, source, needs=[line.split()[0]], prepare=prepare)
    turns = [coder.read(), coder.run(line)]
    for ending in (" 2>&1", " 2>&1 | tail -30", ""):
        turns += [coder.edit(), coder.run(line + ending, line)]
    texts = coder.session(turns)
    assert coder.outcomes() == ["not_guessed", "probation", "hit", "hit"], coder.log.read_text()
    assert_right(texts)
    if line.startswith("go "):
        # Go caches only a green run.
        turns = [
            coder.read(),
            coder.edit(),
            coder.run(line, line),
            coder.run(line),
            coder.edit(),
            coder.edit(),
        ]
        # `sh -c` hides this run from the proxy.
        turns += [coder.run(f"sh -c '{line}'", line), coder.run(line)]
        cached = ["(cached)" in text for text in coder.session(turns)]
        assert (cached, coder.outcomes()[0]) == ([False, True, False, True], "hit")


def test_folder_timeout_filter_and_redirection_are_no_part_of_the_guess(user):
    coder = Coder(user, PYTHON, "app/shop.py", prepare=VENV)
    coder.folder, check = user.project / "app", ".venv/bin/python -m pytest -q"
    line = f"cd '{coder.folder}' && timeout 60 {check}"
    turns = [coder.read(), coder.run(f"{line} 2>&1 | tail -20")]
    for ending in ("2>&1 | tail -20", "2>&1 | tail -5", "| tail -20", "2>&1 | head -50", "2>&1 | head -3"):
        turns += [coder.edit(), coder.run(f"{line} {ending}", check)]
    texts = coder.session(turns)
    assert coder.outcomes() == ["not_guessed", "probation", "hit", "hit", "hit", "unfit"], (
        coder.log.read_text()
    )
    assert_right(texts[:-1])
    assert len(texts[-1].splitlines()) == 3
    assert "`head -3` might have cut the run short" in user.specproxy("stats", "--details").stdout


@pytest.mark.parametrize("backend", ["bubblewrap", "landlock"])
def test_every_link_of_a_chain_hits_also_on_its_first_run_in_a_later_session(user, backend, monkeypatch):
    working_backend(backend, monkeypatch)
    user.config.write_text(f"defaults: {{sandbox: {{backend: {backend}}}}}")
    pytest_script = (
        "printf '#!/bin/sh\\nexec python -m pytest \"$@\"\\n' > .venv/bin/pytest; chmod +x .venv/bin/pytest"
    )
    coder = Coder(user, PYTHON, "app/shop.py", prepare=f"{VENV} && {pytest_script}")
    coder.folder, links = user.project / "app", ("ruff check .", "pytest -q")
    user.environ["SHOP_LICENCE"] = secret = "plain-looking-7431-value"
    line = f"cd '{coder.folder}' && source .venv/bin/activate && ruff check . && pytest -q"
    turns = [coder.read(), coder.run(line)]
    turns += [step for _ in range(2) for step in (coder.edit(), coder.run(line, *links))]
    assert_right(text.removeprefix("All checks passed!") for text in coder.session(turns))
    assert coder.outcomes() == [*["not_guessed"] * 2, *["probation"] * 2, "hit", "hit"], coder.log.read_text()

    later = coder.session([coder.read(), coder.edit(), coder.run(line, *links)])
    assert coder.outcomes() == ["hit", "hit"], coder.log.read_text()
    assert_right(later, first=103)
    assert not any(secret.encode() in file.read_bytes() for file in user.state.glob("*.db*"))
