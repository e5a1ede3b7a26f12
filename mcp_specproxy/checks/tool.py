"""A shell command as a tool call with a result, with its policy and its names."""

import hashlib
import shlex
from collections.abc import Sequence
from functools import lru_cache

from mcp_specproxy.calls import Call, JsonObject
from mcp_specproxy.checks.shell.classify import family
from mcp_specproxy.config.servers import ServerSettings
from mcp_specproxy.config.tools import ToolRule
from mcp_specproxy.store.entries import redacted

SERVER = TOOL = "exec"
DEFINITION = {
    "name": TOOL,
    "inputSchema": {
        "type": "object",
        "required": ["argv", "cwd", "environment"],
        "properties": {
            "argv": {"type": "array", "items": {"type": "string"}, "minItems": 1},
            "cwd": {"type": "string"},
            "environment": {"type": "string"},
        },
    },
}
# Enough of the output for probation to compare two failures.
REPORT_BYTES = 64 * 1024


def exec_call(argv: Sequence[str], cwd: str, environment: str) -> Call:
    """A command as a tool call. `environment` is the digest of what it inherits."""
    return Call(SERVER, TOOL, {"argv": list(argv), "cwd": cwd, "environment": environment})


def command_settings(own: ServerSettings, workspace: str) -> ServerSettings:
    """The user's settings for the server `exec`, with the rule that lets commands run in forks."""
    rules = (ToolRule(mode="sandbox", serve_errors=True), *own.tools.get(TOOL, ()))
    changed = {"workspace": workspace, "tools": {TOOL: rules}, "sandbox": own.sandbox.for_shell()}
    return own.model_copy(update=changed)


def ttl_of(settings: ServerSettings) -> float:
    """How long a finished run can be served, by the result of `command_settings`."""
    return next((rule.ttl for rule in settings.tools[TOOL] if rule.ttl is not None), settings.ttl)


def command_names(project: str, arguments: JsonObject, *, in_full: bool = True) -> tuple[str, str]:
    """A command as the user knows it, and the family that shares its probation. Both are stored.

    Unless `in_full`, a digest stands for the command's arguments.
    """
    command, its_family = _names(project, tuple(arguments["argv"]), arguments["cwd"])
    digest = hashlib.sha256(command.encode(errors="replace")).hexdigest()[:8]
    return command if in_full else f"{its_family} ({digest})", its_family


@lru_cache(256)
def _names(project: str, argv: tuple[str, ...], cwd: str) -> tuple[str, str]:
    return redacted(f"`{shlex.join(argv)}` in {cwd}"), redacted(f"{family(argv)} of {project}")


def exec_result(status: int, stdout: bytes, stderr: bytes) -> JsonObject:
    """How a command ended, as a tool's result."""
    report = (stdout + stderr)[-REPORT_BYTES:].decode(errors="replace")
    return {
        "content": [{"type": "text", "text": report}],
        "structuredContent": {"exit_status": status},
        "isError": status != 0,
    }
