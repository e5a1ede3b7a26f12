"""What `specproxy exec` and a proxy say to each other, in lines of JSON.

The proxy greets, and is then told the command. It answers `unlisted`, or the `result` of a promoted run,
or `run`: then the command runs here, and the proxy is told how it ended.

The greeting names a file. If the proxy dies after a promotion and before its answer, the `result` is there.
"""

import base64
import json
import os
import signal
import socket
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mcp_specproxy.checks.child import Ending


# A proxy that is stopped still accepts connections. Nothing is sent to it before it has greeted.
GREETING_TIMEOUT_S = 1.0


def run_through_proxy(
    sockets: Sequence[str],
    argv: Sequence[str],
    env: Mapping[str, str],
    setting: Mapping[str, int],
    line: int = 0,
) -> "int | Ending | None":
    """Report a command to the first proxy that greets, and do as it says.

    Returns the exit status of a hit, how the real run ended, or None if the command has not run. It raises
    only if the command has not run. `line` is the proxy's number for the shell line that the command is in.
    """
    for path in sockets:
        with socket.socket(socket.AF_UNIX) as proxy:
            greeting = _greeting(proxy, path)
            if not greeting:
                continue
            report = {"argv": argv, "cwd": os.getcwd(), "env": env, "setting": setting, "line": line}
            try:
                answer = _tell(proxy, **report, starting_s=time.process_time())
            except (OSError, ValueError):
                answer = _recovered_answer(greeting)
            if result := answer.get("result"):
                return _replay(result)
            if "run" not in answer:
                return None
            from mcp_specproxy.checks.child import run_child

            ending = run_child(argv, env, bool(setting["merged"]), keep=answer["run"]["keep"])
            streams = [base64.b64encode(output).decode() for output in ending.outputs]
            with suppress(OSError, ValueError):
                _tell(proxy, status=ending.status, streams=streams)
            return ending
    return None


def _greeting(proxy: socket.socket, path: str) -> Any:
    with suppress(OSError, ValueError):
        proxy.settimeout(GREETING_TIMEOUT_S)
        proxy.connect(path)
        greeting = _hear(proxy)
        proxy.settimeout(None)
        return greeting
    return None


def _tell(proxy: socket.socket, **fields: Any) -> Any:
    proxy.sendall(json.dumps(fields).encode() + b"\n")
    return _hear(proxy)


def _hear(proxy: socket.socket) -> Any:
    with proxy.makefile("rb") as lines:
        return json.loads(lines.readline())


def _recovered_answer(greeting: dict[str, str]) -> Any:
    """Finish or undo the promotion of a proxy that has gone. Returns its answer, which is empty if undone."""
    if sys.flags.no_site:
        import site

        site.main()
    from specproxy_sandbox.journal import recover

    recover(Path(greeting["sandboxes"]))
    file = Path(greeting["answer"])
    if not file.exists():
        return {}
    answer = json.loads(file.read_bytes())
    file.unlink()
    return answer


def _replay(result: dict[str, Any]) -> int:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    for stream, content in zip((sys.stdout, sys.stderr), result["streams"], strict=True):
        with suppress(OSError):
            stream.buffer.write(base64.b64decode(content))
            stream.flush()
    return int(result["structuredContent"]["exit_status"])
