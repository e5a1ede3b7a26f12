"""Someone who has run `install --checks` in a real project, with Claude Code and a scripted model."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

from tests.clients.claude_code import turn, write_json
from tests.sandbox.loop import TOOLS
from tests.support.programs import ROOT, missing

TOOLCHAINS = ROOT / ".tools/toolchains"
RUSTUP_HOME = os.environ.get("RUSTUP_HOME", os.path.expanduser("~/.rustup"))
INSTALL = ("install", "--client", "claude-code", "--scope", "project", "--yes", "--checks")


class Coder:
    """The project's checks are green while the number in its `source` file is even."""

    def __init__(self, user, files, source, *, needs=(), prepare="true"):
        self.user, self.log, self.source, self.number = (
            user,
            user.root / "proxy.log",
            user.project / source,
            100,
        )
        self.folder = user.project
        folders = [
            TOOLS,
            TOOLCHAINS / "bin",
            TOOLCHAINS / "node_modules/.bin",
            ROOT / ".tools/bubblewrap/bin",
        ]
        folders += [Path(found).parent for name in ("cargo", "uv", "npm") if (found := shutil.which(name))]
        user.environ["PATH"] = os.pathsep.join(map(str, [*folders, user.environ["PATH"]]))
        user.environ["RUSTUP_HOME"] = RUSTUP_HOME
        for program in needs:
            if not shutil.which(program, path=user.environ["PATH"]):
                missing(f"{program} (tests/install/toolchains)")
        for name, text in files.items():
            (user.project / name).parent.mkdir(parents=True, exist_ok=True)
            (user.project / name).write_text(text)
        done = user.run(["bash", "-c", f"git init -q && {prepare}"])
        assert done.returncode == 0, done.stdout + done.stderr
        assert user.specproxy(*INSTALL).returncode == 0
        self._keep_a_log()

    def _keep_a_log(self):
        path = self.user.claude / ".claude.json"
        account = json.loads(path.read_text())
        entry = account["projects"][str(self.user.project)]["mcpServers"]["specproxy"]
        script = f'exec "$@" --verbose 2>>{shlex.quote(str(self.log))}'
        entry |= {"command": "sh", "args": ["-c", script, "sh", entry["command"], *entry["args"]]}
        write_json(path, account)
        self.log.touch()

    def allow(self, **settings):
        write_json(self.user.claude / "settings.json", settings)

    def read(self, path=None):
        return turn("Read", {"file_path": str(path or self.source)})

    def edit(self):
        self.number += 1
        # Python takes old bytecode for a source file of the same size that was changed in the same second.
        old, new = (f"{number}{' ' * (number - 100)};" for number in (self.number - 1, self.number))
        return turn("Edit", {"file_path": str(self.source), "old_string": old, "new_string": new})

    def run(self, line, *ahead, **thinking):
        """The model runs a line, once the commands in `ahead` have ended in their forks."""
        news = [f"`{command}` in {self.folder}: finished" for command in ahead] + thinking.pop("news", [])
        return turn("Bash", {"command": line}, news=news, **thinking)

    def session(self, turns, allowed=("Bash", "Edit", "Write")):
        """What each of the shell lines printed."""
        self.log.write_text("")
        turns = [{**one, "log": str(self.log)} for one in turns]
        # A real model takes longer over its first and last messages than the proxy needs to start and save.
        turns[0]["news"] = [*turns[0].get("news", ()), "specproxy: checks: "]
        script = [*turns, {"think_s": 1.5}]
        done = self.user.session(
            "Mend it", script, "--permission-mode", "default", "--allowedTools", *allowed
        )
        assert {(hook["outcome"], hook["output"]) for hook in done.hooks} == {("success", "")}
        return [text for one, text in zip(turns, done.texts, strict=True) if one["calls"][0][0] == "Bash"]

    def outcomes(self):
        """For each watched command of the last session, `hit` or why it missed."""
        return [why or "hit" for why in re.findall(r"exec: (?:hit,|miss \((\w+))", self.log.read_text())]

    def directly(self, line):
        done = subprocess.run(
            ["bash", "-c", line],
            cwd=self.user.project,
            env=self.user.environ,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        return done.stdout.strip()
