"""Flags that mean the same in every subcommand."""

import argparse


def add_name(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--name", help="the server's name in the config and the store")


def add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config", metavar="FILE", help="default: $SPECPROXY_CONFIG, or config.yaml in your config folder"
    )


def add_state_dir(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--state-dir", metavar="DIR", help="default: $SPECPROXY_STATE_DIR, or your state folder"
    )


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def add_command(parser: argparse.ArgumentParser, about: str = "the server's command line") -> None:
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMMAND", help=about)


def command_of(options: argparse.Namespace) -> list[str]:
    """The command at the end of the line, without the `--` that argparse leaves before it."""
    words: list[str] = options.command
    return words[1:] if words[:1] == ["--"] else words
