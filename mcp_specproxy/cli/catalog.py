"""Every subcommand, with its purpose and examples, grouped by task."""

from typing import NamedTuple


class Command(NamedTuple):
    module: str
    """The module in `cli` that has it."""
    purpose: str
    examples: list[str]

    @property
    def sentence(self) -> str:
        return f"{self.purpose[0].upper()}{self.purpose[1:]}."


GROUPS = {
    "Try it": {
        "demo": Command(
            "demo.command",
            "watch one agent run with and without the proxy",
            ["specproxy demo", "specproxy demo --tool-s 1 --state-dir demo-state"],
        ),
        "estimate": Command(
            "estimate",
            "show what the proxy would have saved in your Claude Code sessions",
            ["specproxy estimate --days 7"],
        ),
    },
    "Set it up": {
        "install": Command(
            "install",
            "wrap the servers in a client's config",
            [
                "specproxy install --client claude-code --scope user --name-tools",
                "specproxy install --client claude-code --scope project --checks",
            ],
        ),
        "uninstall": Command(
            "install", "undo install", ["specproxy uninstall --client claude-code --scope user"]
        ),
        "login": Command(
            "login",
            "sign in to a remote server with OAuth",
            ["specproxy login docs --url https://mcp.example.com/mcp"],
        ),
        "doctor": Command(
            "doctor.command",
            "check servers, config, store, sandbox, model and telemetry",
            ["specproxy doctor"],
        ),
    },
    "Run it": {
        "wrap": Command(
            "wrap",
            "stand in front of one MCP server",
            [
                "specproxy wrap --name fetch -- uvx mcp-server-fetch",
                "specproxy wrap --name docs --url https://mcp.example.com/mcp",
            ],
        ),
        "serve": Command(
            "serve", "put every configured server behind HTTP", ["specproxy serve --import .mcp.json"]
        ),
        "exec": Command(
            "exec",
            "run a command, or take over a run of it that was started ahead",
            ["specproxy exec -- pytest -q"],
        ),
        "pause": Command("pause", "stop speculating, in running proxies and new ones", ["specproxy pause"]),
        "resume": Command("pause", "undo pause", ["specproxy resume"]),
    },
    "Write a policy": {
        "init": Command(
            "policy",
            "draft a policy from a server's tool list",
            ["specproxy init --name git -o specproxy.yaml -- uvx mcp-server-git"],
        ),
        "explain": Command(
            "policy",
            "show a call's mode, the rule that set it, and its key",
            ["""specproxy explain git_log '{"repo_path": "."}' -- uvx mcp-server-git"""],
        ),
        "schema": Command("policy", "print the config's JSON Schema", ["specproxy schema"]),
    },
    "See what it did": {
        "stats": Command(
            "stats",
            "show time saved, waste, and why calls missed",
            ["specproxy stats", "specproxy stats --details --since 12h"],
        ),
        "log": Command("stats", "list the calls that the proxy made on its own", ["specproxy log --last 20"]),
        "report": Command("stats", "write an HTML page of timelines and trends", ["specproxy report --open"]),
    },
    "Manage what it learns": {
        "learn": Command(
            "traces", "learn patterns from traces or transcripts", ["specproxy learn ~/.claude/projects"]
        ),
        "replay": Command(
            "traces", "measure hits and waste on traces", ["specproxy replay --name shop work.jsonl.gz"]
        ),
        "patterns": Command(
            "patterns",
            "list, export, import or forget what was learned",
            ["specproxy patterns --name fetch", "specproxy patterns export patterns.json --no-literals"],
        ),
        "forget": Command("forget", "erase stored data", ["specproxy forget --name fetch"]),
    },
}
COMMANDS = {name: command for group in GROUPS.values() for name, command in group.items()}


def listing() -> str:
    """The commands under their groups' headings, for `--help`."""
    groups = []
    for heading, commands in GROUPS.items():
        lines = [f"  {name:<11}{command.purpose}" for name, command in commands.items()]
        groups.append("\n".join([f"{heading}:", *lines]))
    return "\n\n".join(groups)
