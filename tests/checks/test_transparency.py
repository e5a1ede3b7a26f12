"""The real Claude Code reads the same from its shell with the proxy as without, in bash and in zsh."""

import re

import pytest

from tests.checks.coding import INSTALL, TOOLCHAINS, Coder
from tests.clients.claude_code import turn

FILES = {
    "verify.sh": '#!/bin/sh\necho "$@" $A\n[ -z "$DIE" ] || kill -$DIE $$\nexit 3\n',
    "bare.sh": "echo bare ${BASH_VERSION:+bash}\n",
    "tools/mytest": '#!/bin/sh\necho "3 passed"\n',
    "env.sh": 'command -v mytest >/dev/null || export PATH="$PWD/tools:$PATH"\n',
    "loop.sh": 'for tool in mytest; do type "$tool" >/dev/null 2>&1 && echo found; done\n',
    "outer.sh": ". ./env.sh\n",
    "trace.sh": "set -x\n",
    "plain.sh": "command -v cygpath >/dev/null || export A=plain\nhash -r 2>/dev/null\n",
}
RC = 'use_tools() { command -v mytest >/dev/null || PATH="$PWD/tools:$PATH"; }\n'
WATCHED = [
    "A=1 ./verify.sh 'a  b' *.sh; echo $?",
    "source ./plain.sh && ./verify.sh",
    "DIE=SEGV ./verify.sh crash; echo $?",
    "true\nDIE=KILL ./verify.sh >/dev/null 2>&1",
    "DIE=TERM ./verify.sh 2>&1; echo $?",
    "DIE=SEGV ./verify.sh 2>&1 | tail -3",
]
OTHERS = [
    "no-such-test --all; echo $?",
    "./bare.sh",
    "./plain.sh; echo $?",
    "echo input | ./verify.sh a; echo $?",
    "f() { ./verify.sh in; }; f; echo $?",
    "source ./env.sh && mytest",
    ". ./outer.sh && mytest",
    "source ./loop.sh; mytest",
    "use_tools && mytest",
    "typeset -f mytest; mytest",
    "set -ex; ./verify.sh traced",
    "source ./trace.sh; ./verify.sh traced",
    "getopts a: name -a 1; echo $name",
]


@pytest.mark.integration
@pytest.mark.parametrize("shell", ["bash", "zsh"])
def test_lines_behave_as_they_do_without_the_proxy(user, shell):
    coder = Coder(user, FILES, "env.sh", needs=[shell], prepare="chmod +x verify.sh bare.sh tools/*")
    user.environ["SHELL"] = "/bin/bash" if shell == "bash" else str(TOOLCHAINS / "bin/zsh")
    (user.home / f".{shell}rc").write_text(RC)
    # Listed, since a command that is quick twice would no longer be watched.
    user.config.write_text("exec: {commands: './verify.sh *'}")
    lines = [*WATCHED, *OTHERS]

    with_it = coder.session([coder.run(line) for line in lines])
    assert len(coder.outcomes()) == len(WATCHED), coder.log.read_text()
    assert user.specproxy("uninstall", *INSTALL[1:6]).returncode == 0
    without = user.session(
        "Go", [turn("Bash", {"command": line}) for line in lines], "--allowedTools", "Bash"
    )

    assert dict(zip(lines, map(comparable, with_it), strict=True)) == dict(
        zip(lines, map(comparable, without.texts), strict=True)
    )


def comparable(text):
    """Without process ids, temporary names, and the line that a session hook adds to the script."""
    return re.sub(r"(?<=: ) *\d+ (?=[A-Z])|claude-\w+-cwd|(?<=line )\d+(?=: mytest)", "", text)
