"""What `specproxy exec` and a proxy say to each other, in lines of JSON.

The proxy greets, and is then told the command. It answers `unlisted`, or the `result` of a promoted run,
or `run`: then the command runs here, and the proxy is told how it ended.
"""

import base64
import json
import os
import signal
import socket
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

# A proxy that is stopped still accepts connections. Nothing is sent to it before it has greeted.
GREETING_TIMEOUT_S = 1.0


def run_through_proxy(
    sockets: Sequence[str],
    argv: Sequence[str],
    env: Mapping[str, str],
    setting: Mapping[str, int],
    line: int = 0,
) -> int | None:
    """The exit status, or None if the command has not run. It raises only in that case too.

    `line` is the proxy's number for the shell line that it has routed the command from.
    """
    if sys.platform == "win32":
        raise NotImplementedError
    for path in sockets:
        with socket.socket(socket.AF_UNIX) as proxy:
            if not _greets(proxy, path):
                continue
            answer = _tell(proxy, argv=argv, cwd=os.getcwd(), env=env, setting=setting, line=line)
            if result := answer.get("result"):
                return _replay(result)
            if "run" not in answer:
                return None
            from mcp_specproxy.runtime.exec.child import run_child

            status, outputs = run_child(argv, env, bool(setting["merged"]), keep=answer["run"]["keep"])
            with suppress(OSError, ValueError):
                _tell(proxy, status=status, streams=[base64.b64encode(output).decode() for output in outputs])
            return status
    return None


def _greets(proxy: socket.socket, path: str) -> bool:
    with suppress(OSError):
        proxy.settimeout(GREETING_TIMEOUT_S)
        proxy.connect(path)
        greeting = proxy.recv(1)
        proxy.settimeout(None)
        return bool(greeting)
    return False


def _tell(proxy: socket.socket, **fields: Any) -> Any:
    proxy.sendall(json.dumps(fields).encode() + b"\n")
    with proxy.makefile("rb") as answers:
        return json.loads(answers.readline())


def _replay(result: dict[str, Any]) -> int:
    if sys.platform == "win32":
        raise NotImplementedError
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    for stream, content in zip((sys.stdout, sys.stderr), result["streams"], strict=True):
        with suppress(OSError):
            stream.buffer.write(base64.b64decode(content))
            stream.flush()
    return int(result["structuredContent"]["exit_status"])
