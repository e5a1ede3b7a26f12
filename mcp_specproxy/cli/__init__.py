"""The `specproxy` command. A subcommand is a pair of functions: `configure_NAME` and `run_NAME`.

Only the chosen subcommand is imported: `wrap` and `exec` stand between a client and its first answer.
"""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from mcp_specproxy.cli.catalog import COMMANDS, listing
from mcp_specproxy.errors import UserError
from mcp_specproxy.version import __version__


def _prefer_own_modules() -> None:
    """Search `PYTHONPATH` last, unless we came from it. It is usually meant for the server."""
    given = {
        os.path.abspath(folder) for folder in os.environ.get("PYTHONPATH", "").split(os.pathsep) if folder
    }
    if os.path.dirname(os.path.dirname(os.path.dirname(__file__))) not in given:
        sys.path.sort(key=given.__contains__)


def parser_for(name: str) -> argparse.ArgumentParser:
    """The parser of one subcommand's arguments. Its result has the subcommand's function as `run`."""
    command = COMMANDS[name]
    examples = "\n".join(f"  {example}" for example in command.examples)
    parser = argparse.ArgumentParser(
        prog=f"specproxy {name}",
        description=command.sentence,
        epilog=f"examples:\n{examples}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    module = importlib.import_module(f"{__name__}.{command.module}")
    getattr(module, f"configure_{name}")(parser)
    parser.set_defaults(run=getattr(module, f"run_{name}"))
    return parser


def _exit_without_command(arguments: Sequence[str]) -> NoReturn:
    """Print the help or the version, or say that the first argument is no command."""
    parser = argparse.ArgumentParser(
        prog="specproxy",
        usage="specproxy COMMAND [OPTIONS]",
        description=f"Run an agent's next tool calls while the model thinks.\n\n{listing()}",
        epilog="`specproxy COMMAND --help` has a command's options and examples.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"specproxy {__version__}")
    if not arguments:
        parser.exit(2, parser.format_help())
    parser.parse_known_args(arguments[:1])
    parser.error(f"{arguments[0]!r} is not a command; the commands are {', '.join(COMMANDS)}")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the subcommand that `arguments` name, and return the exit status."""
    _prefer_own_modules()
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if not arguments or arguments[0] not in COMMANDS:
        _exit_without_command(arguments)
    options = parser_for(arguments[0]).parse_args(arguments[1:])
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
