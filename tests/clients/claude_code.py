"""The real Claude Code in a scratch home and project, with no network but its scripted model."""

import io
import itertools
import json
import os
import shutil
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from mcp_specproxy.cli import main
from mcp_specproxy.faults import LOG_VARIABLE
from tests.support.programs import claude_code, missing

SCRIPTED_API = Path(__file__).with_name("scripted_api.py")
SHOP = Path(__file__).with_name("shop.py")
PRIVATE_NETWORK = ["unshare", "--map-root-user", "--net"]
SESSION_TIMEOUT_S = 150


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, indent=2) + "\n")


def turn(tool, arguments, **thinking):
    return {"calls": [(tool, arguments)], **thinking}


@dataclass
class Session:
    events: list
    """What the client printed: messages, hook outcomes and the final result."""
    requests: list
    """What the model was sent."""
    waits: list
    """For each turn, the seconds from the model's answer to the client's next request."""

    @property
    def results(self):
        messages = [event["message"] for event in self.events if event["type"] == "user"]
        return [
            block for message in messages for block in message["content"] if block["type"] == "tool_result"
        ]

    @property
    def texts(self):
        contents = [result["content"] for result in self.results]
        return [c if isinstance(c, str) else "".join(block.get("text", "") for block in c) for c in contents]

    @property
    def hooks(self):
        return [event for event in self.events if event.get("subtype") == "hook_response"]


class User:
    """Someone with a home folder and one project, who types commands there."""

    def __init__(self, root):
        self.root = root
        self.session_timeout_s = SESSION_TIMEOUT_S
        self.home = root / "home é"
        self.project = root / "my project"
        self.claude = self.home / ".claude"
        self.state = self.home / "state"
        self.config = self.home / "specproxy.yaml"
        for folder in (self.claude, self.project):
            folder.mkdir(parents=True)
        self.config.touch()
        self.environ = {
            "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin:/usr/sbin:/sbin",
            "HOME": str(self.home),
            "SHELL": "/bin/bash",
            "LANG": "C.UTF-8",
            "CLAUDE_CONFIG_DIR": str(self.claude),
            "SPECPROXY_STATE_DIR": str(self.state),
            "SPECPROXY_CONFIG": str(self.config),
            LOG_VARIABLE: os.environ.get(LOG_VARIABLE, ""),
        }

    def run(self, command, *, typed="", **environ):
        return subprocess.run(
            command,
            cwd=self.project,
            env=self.environ | environ,
            input=typed,
            capture_output=True,
            text=True,
            timeout=self.session_timeout_s,
        )

    def specproxy(self, *arguments, typed=""):
        """In this process, which the `user` fixture has moved into the project, to spare the imports."""
        out, err = io.StringIO(), io.StringIO()
        with redirect_stdout(out), redirect_stderr(err), mock.patch("sys.stdin", io.StringIO(typed)):
            status = main(list(map(str, arguments)))
        return subprocess.CompletedProcess(arguments, status, out.getvalue(), err.getvalue())

    def report(self, *arguments):
        done = self.specproxy(*arguments, "--json")
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def trust_project(self):
        """Answer the client's first-start questions about this project and its servers with yes."""
        path = self.claude / ".claude.json"
        known = json.loads(path.read_text()) if path.exists() else {}
        known.setdefault("projects", {}).setdefault(str(self.project), {})["hasTrustDialogAccepted"] = True
        write_json(path, known)

    def session(self, prompt, turns, *flags):
        output = ["--output-format", "stream-json", "--verbose", "--include-hook-events"]
        return self.scripted(
            [claude_code(), "-p", prompt, *output, *flags],
            turns,
            ANTHROPIC_API_KEY="dummy",
            CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1",
            DISABLE_AUTOUPDATER="1",
        )

    def offline(self, command, **environ):
        if not shutil.which("unshare") or self.run([*PRIVATE_NETWORK, "ip", "link"]).returncode:
            missing("unshare with user namespaces, or ip,")
        return self.run([*PRIVATE_NETWORK, *command], **environ)

    def scripted(self, command, turns, **environ):
        script, requests = self.root / "script.json", self.root / "requests.jsonl"
        write_json(script, turns)
        requests.write_text("")
        (times := requests.with_suffix(".times")).write_text("")
        done = self.offline([sys.executable, SCRIPTED_API, script, requests, *command], **environ)
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr
        turn_times = [list(map(float, line.split())) for line in times.read_text().splitlines()]
        return Session(
            [json.loads(line) for line in done.stdout.splitlines()],
            [json.loads(line) for line in requests.read_text().splitlines()],
            [later[0] - earlier[1] for earlier, later in itertools.pairwise(turn_times)],
        )
