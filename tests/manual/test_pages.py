"""What holds for every page: links lead somewhere, commands exist, and the reference matches the code."""

import re
import shlex

import pytest

from docs import generate
from mcp_specproxy.cli import main, parser_for
from mcp_specproxy.cli.catalog import COMMANDS, GROUPS
from tests.manual.pages import BLOCKS, FENCE, PAGES, text_of
from tests.support.programs import ROOT


def prose_of(page):
    return FENCE.sub("", text_of(page))


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page):
    """The file and the anchor of each link within the project."""
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_a_pages_links_lead_somewhere(page):
    broken = [
        f"{target}#{anchor}"
        for target, anchor in links_of(page)
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]
    assert broken == []


def test_the_readme_leads_to_every_page():
    readme = ROOT / "README.md"
    assert set(PAGES) - {target for target, _ in links_of(readme)} == {readme}


def test_every_command_in_the_manual_is_one_that_specproxy_takes():
    scripts = [block.text for block in BLOCKS if block.language == "sh"]
    lines = re.findall(r"(?:^|-- |uv run )specproxy (.*)", "".join(scripts).replace("\\\n", ""), re.MULTILINE)
    used = set()
    for line in lines:
        name, *arguments = shlex.split(line, comments=True)
        parser_for(name).parse_args(arguments)
        used.add(name)
    assert used == set(COMMANDS)


def test_every_example_of_code_or_config_has_a_test():
    tests = "".join(text_of(path) for path in (ROOT / "tests").glob("*/test_*.py"))
    examples = [block for block in BLOCKS if block.language not in ("sh", "text")]
    assert [block for block in examples if not block.title or f'"{block.title}"' not in tests] == []


def test_the_generated_reference_is_current():
    for page, text in generate.pages().items():
        assert text_of(page) == text, "run: uv run python docs/generate.py"


def help_of(capsys, *arguments):
    with pytest.raises(SystemExit) as ended:
        main([*arguments, "--help"])
    assert ended.value.code == 0
    return capsys.readouterr().out


def test_the_help_lists_each_command_under_its_task(capsys):
    groups = re.findall(r"^([A-Z].*):\n((?:  .*\n)+)", help_of(capsys), re.MULTILINE)
    listed = {heading: [line.split()[0] for line in lines.splitlines()] for heading, lines in groups}
    assert listed == {heading: list(commands) for heading, commands in GROUPS.items()}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_commands_help_explains_each_argument_and_has_an_example(capsys, name):
    assert f"examples:\n  specproxy {name}" in help_of(capsys, name)
    assert all(action.help for action in parser_for(name)._actions)


@pytest.mark.parametrize(("arguments", "said"), [([], "Try it:"), (["wrp", "-h"], "'wrp' is not a command")])
def test_without_a_command_specproxy_names_the_commands(capsys, arguments, said):
    with pytest.raises(SystemExit) as ended:
        main(arguments)
    error = capsys.readouterr().err
    assert ended.value.code == 2 and said in error and "wrap" in error
