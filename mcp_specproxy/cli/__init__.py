"""The `specproxy` command. A subcommand is a pair of functions: `configure_NAME` and `run_NAME`.

Only the chosen subcommand is imported: `wrap` and `exec` stand between a client and its first answer.
"""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence

from mcp_specproxy.errors import UserError
from mcp_specproxy.version import __version__

# The module that has each subcommand, and its line of help.
COMMANDS = {
    "wrap": ("wrap", "stand in front of one MCP server"),
    "demo": ("demo.command", "watch one agent run with and without the proxy"),
    "estimate": ("estimate", "what the proxy would have saved in your Claude Code sessions"),
    "install": ("install", "wrap the servers in a client's config"),
    "uninstall": ("install", "undo install"),
    "init": ("policy", "write a starting policy for a server"),
    "explain": ("policy", "show a call's mode, the rule that set it, and its key"),
    "login": ("login", "sign in to a remote server with OAuth"),
    "doctor": ("doctor.command", "check servers, config, store, sandbox, model and telemetry"),
    "exec": ("exec", "run a command, or take over a run of it that was started ahead"),
    "stats": ("stats", "time saved, waste, and why calls missed"),
    "log": ("stats", "list the calls that the proxy made on its own"),
    "report": ("stats", "write an HTML page of timelines and trends"),
    "learn": ("traces", "learn patterns from traces or transcripts"),
    "replay": ("traces", "measure hits and waste on traces"),
    "patterns": ("patterns", "list, export, import or forget what was learned"),
    "pause": ("pause", "stop speculating in running proxies"),
    "resume": ("pause", "undo pause"),
    "forget": ("forget", "erase stored data"),
    "serve": ("serve", "put every configured server behind HTTP, for a team"),
    "schema": ("policy", "print the config's JSON Schema"),
}


def _prefer_own_modules() -> None:
    """Search `PYTHONPATH` last, unless we came from it. It is usually meant for the server."""
    given = {
        os.path.abspath(folder) for folder in os.environ.get("PYTHONPATH", "").split(os.pathsep) if folder
    }
    if os.path.dirname(os.path.dirname(os.path.dirname(__file__))) not in given:
        sys.path.sort(key=given.__contains__)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the subcommand that `arguments` name, and return the exit status."""
    _prefer_own_modules()
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = argparse.ArgumentParser(
        prog="specproxy", description="Run an agent's next tool calls while the model thinks."
    )
    parser.add_argument("--version", action="version", version=f"specproxy {__version__}")
    commands = parser.add_subparsers(dest="subcommand", required=True, metavar="COMMAND")
    chosen = arguments[0] if arguments and arguments[0] in COMMANDS else None
    for name in [chosen] if chosen else COMMANDS:
        home, purpose = COMMANDS[name]
        subparser = commands.add_parser(name, help=purpose, description=purpose)
        if chosen:
            module = importlib.import_module(f"{__name__}.{home}")
            getattr(module, f"configure_{name}")(subparser)
            subparser.set_defaults(run=getattr(module, f"run_{name}"))
    options = parser.parse_args(arguments)
    try:
        return int(options.run(options))
    except UserError as error:
        print(f"specproxy: {error}", file=sys.stderr)
        return 2
    except BrokenPipeError:
        # As after `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
