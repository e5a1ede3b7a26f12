"""The five ways to reach a server."""

import json
import os
import shlex
import subprocess
import sys

from benchmarks.relay_overhead import FASTMCP
from mcp_specproxy.config.servers import Behaviour
from tests.support.programs import ROOT, SPECPROXY

DIRECT = "direct"
OURS = "specproxy"
PERFECT = "perfect guesser"
CONTENDERS = (DIRECT, OURS, PERFECT, "FastMCP", "toolcall-cache")
PEERS = ROOT / ".tools" / "peers"
PEER_PACKAGES = ("fastmcp==4.2.10", "toolcall-cache==0.4.0")


def install_peers():
    if not (PEERS / "bin" / "toolcall-cache").exists():
        subprocess.run(
            ["uv", "venv", "--quiet", "--allow-existing", "--python", sys.executable, PEERS], check=True
        )
        install = [
            "uv",
            "pip",
            "install",
            "--quiet",
            "--compile-bytecode",
            "--python",
            PEERS / "bin" / "python",
        ]
        subprocess.run([*install, *PEER_PACKAGES], check=True)


def command(contender, name, server, folder, scale):
    """A contender keeps what lasts between sessions in `folder / "state"`."""
    if contender == OURS:
        return _ours(name, server, folder, scale)
    # FastMCP hands its server only a few variables.
    own = [f"{key}={value}" for key, value in server.env.items() if os.environ.get(key) != value]
    direct = ["env", *own, *server.command]
    if contender == "FastMCP":
        return [PEERS / "bin" / "python", "-c", FASTMCP, *direct]
    if contender == "toolcall-cache":
        (folder / "state").mkdir(exist_ok=True)
        flags = [
            "--db",
            folder / "state" / "cache.db",
            "--server-id",
            name,
            "--allowlist",
            ",".join(server.reads),
        ]
        return [PEERS / "bin" / "toolcall-cache", "start", *flags, "--upstream", shlex.join(direct)]
    return direct


def _ours(name, server, folder, scale):
    """The settings that are times shrink with the clock."""
    usual = Behaviour()
    times = {"ttl": f"{usual.ttl * scale:f}", "min_duration": f"{usual.min_duration * scale:f}"}
    settings = {**times, **server.settings, "env": server.env, "cwd": server.cwd}
    config = folder / f"{name}.yaml"
    config.write_text(json.dumps({"servers": {name: settings}}))
    flags = ["--name", name, "--config", config, "--state-dir", folder / "state"]
    return [*SPECPROXY, "wrap", *flags, "--", *server.command]
