"""`specproxy pause` and `resume`. While paused, running proxies and new ones only relay."""

import argparse
import json

from mcp_specproxy.cli import flags
from mcp_specproxy.errors import UserError
from mcp_specproxy.state import pause_file, private_dir, state_dir


def configure_pause(parser: argparse.ArgumentParser) -> None:
    flags.add_state_dir(parser)
    flags.add_json(parser)


def _set_paused(options: argparse.Namespace, *, paused: bool) -> int:
    state = state_dir(options.state_dir)
    try:
        if paused:
            pause_file(private_dir(state)).touch()
        else:
            pause_file(state).unlink(missing_ok=True)
    except OSError as error:
        raise UserError(f"cannot write in the state folder {state}: {error.strerror}") from None
    message = "Proxies only relay until `specproxy resume`." if paused else "Proxies speculate again."
    print(json.dumps({"paused": paused}) if options.json else message)
    return 0


def run_pause(options: argparse.Namespace) -> int:
    return _set_paused(options, paused=True)


configure_resume = configure_pause


def run_resume(options: argparse.Namespace) -> int:
    return _set_paused(options, paused=False)
