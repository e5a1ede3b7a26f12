"""A shell server in a container, behind a real proxy."""

import pytest

from tests.sandbox.loop import FINISHED, proxied

IMAGE = "specproxy-sandbox-test"
# Only a command that takes a while is guessed.
SLOW = "sleep 0.06; "


def on(*engines):
    return pytest.mark.parametrize("engine", engines, indirect=True)


on_every_engine = on("docker", "podman", "real docker", "real podman")


def shell_server(engine, workspace, *, env=None, **sandbox):
    """Its settings. Scripts that begin with `SLOW` run ahead, and are served with no probation."""
    rule = {"mode": "sandbox", "serve_errors": True, "probation": 0}
    return {
        "command": "python3",
        "args": ["-S", "shell_server.py", "."],
        "env": env or {},
        "workspace": str(workspace),
        "eagerness": "eager",
        "sandbox": {"backend": engine.name, "image": IMAGE, **sandbox},
        "tools": {"run": {**rule, "when": {"command": {"glob": f"{SLOW}*"}}}},
    }


def serving(engine, folder, workspace, **settings):
    return proxied(
        folder, workspace, "mcp", {"servers": {"shell": shell_server(engine, workspace, **settings)}}
    )


def hit(agent, script, number=1):
    """Edit, and return the output of a script that has run before, which must be a hit."""
    with agent.until(FINISHED):
        agent.edit(number)
    status, output = agent.shell(script)
    assert (status, agent.outcomes()[-1]) == (0, "hit")
    return output
