"""Policies from a few lines of YAML."""

import yaml

from mcp_specproxy.calls import Call, Guess
from mcp_specproxy.config.servers import ServerSettings
from mcp_specproxy.policy.policy import Policy

TOOLS = [
    {
        "name": "get",
        "inputSchema": {"properties": {"n": {"type": "integer"}}},
        "annotations": {"readOnlyHint": True},
    },
    {"name": "get_other", "inputSchema": {}},
    {"name": "send", "inputSchema": {"properties": {"method": {"default": "GET"}, "dry": {}}}},
]


def policy_of(text="", tools=TOOLS, facts=None):
    return Policy("s", ServerSettings.model_validate(yaml.safe_load(text)), tools, facts)


def decide(policy, tool, /, **arguments):
    return policy.decide(Call("s", tool, arguments))


def allowed(policy, tool, /, **arguments):
    return next(iter(policy.candidates([Guess(Call("s", tool, arguments), 1, "test")])), None)
