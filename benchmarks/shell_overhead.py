"""What `install --checks` adds to a shell line in the real Claude Code, against a scripted model.

python -m benchmarks.shell_overhead
"""

import itertools
import shutil
import tempfile
from pathlib import Path
from statistics import median

from tests.clients.claude_code import User, turn

ROUNDS = 3
LINES = 30
CLOCK = "date +%s.%N"
CASES = {"no check": f"ls | head -1 >/dev/null; {CLOCK}", "a check that misses": f"./test.sh; {CLOCK}"}


def turn_times(user, line):
    """The milliseconds from one line to the next: the client's work, its hooks and the shell."""
    session = user.session("Go", [turn("Bash", {"command": line})] * LINES, "--allowedTools", "Bash")
    return [1000 * (float(later) - float(earlier)) for earlier, later in itertools.pairwise(session.texts)]


def main():
    with tempfile.TemporaryDirectory() as folder:
        plain, installed = (User(Path(folder, name)) for name in ("plain", "installed"))
        for user in (plain, installed):
            shutil.copy(shutil.which("true"), user.project / "test.sh")
        install = [
            "specproxy",
            "install",
            "--client",
            "claude-code",
            "--scope",
            "project",
            "--yes",
            "--checks",
        ]
        installed.run(install).check_returncode()
        for name, line in CASES.items():
            times = [(turn_times(plain, line), turn_times(installed, line)) for _ in range(ROUNDS)]
            without, with_it = (median(itertools.chain(*column)) for column in zip(*times, strict=True))
            print(f"{name}: {without:.0f} ms without, {with_it:.0f} ms with, {with_it - without:+.0f} ms")


if __name__ == "__main__":
    main()
