"""`specproxy init`, `explain` and `schema`, which help to write a policy. No tool is called."""

import argparse
import json
import os
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import anyio

from mcp_specproxy.attach.wording import BESIDE_STRUCTURED, with_structured_content
from mcp_specproxy.calls import Call, JsonObject
from mcp_specproxy.cli.flags import add_command, add_json
from mcp_specproxy.cli.upstream import ChosenUpstream, add_upstream, choose_upstream, ready_to_start
from mcp_specproxy.config.location import user_config
from mcp_specproxy.config.root import Config, json_schema
from mcp_specproxy.config.servers import ServerSettings
from mcp_specproxy.errors import UserError
from mcp_specproxy.policy.decision import UNLISTED, Facts
from mcp_specproxy.policy.draft import draft, propose
from mcp_specproxy.policy.explanation import explain
from mcp_specproxy.policy.policy import Policy
from mcp_specproxy.policy.unknown_names import nearest
from mcp_specproxy.replay.format import read_tools
from mcp_specproxy.state import private_opener, state_dir
from mcp_specproxy.wire.upstream import survey, tools_of

NO_TOOL_LIST = "the config alone: give `-- COMMAND`, --url or --tools to add the schema, hints and profile"


def _list_tools(chosen: ChosenUpstream, state: Path) -> tuple[str | None, list[JsonObject]]:
    """Start or contact the server, and return its identity and its tools.

    Raises:
        UserError: the server is not known, cannot be reached, or does not list its tools.
    """
    with ready_to_start(chosen, state) as ready:
        if ready.program:
            return anyio.run(tools_of, ready.program)
    if chosen.url:
        return anyio.run(_list_remote_tools, chosen, chosen.url, state)
    raise UserError("no server: give `-- COMMAND`, or --url, or the --name of a server in the config")


async def _list_remote_tools(
    chosen: ChosenUpstream, url: str, state: Path
) -> tuple[str | None, list[JsonObject]]:
    from mcp_specproxy.wire.http.transport import open_remote

    remote = open_remote(url, chosen.headers, transport=chosen.transport, state=state, name=chosen.name)
    try:
        async with remote as transport:
            return await survey(transport)
    except ExceptionGroup as group:
        raise group.exceptions[0] from None


def configure_init(parser: argparse.ArgumentParser) -> None:
    add_upstream(parser)
    add_json(parser)
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="a new file; default: standard output"
    )
    add_command(parser)


def run_init(options: argparse.Namespace) -> int:
    chosen = choose_upstream(options)
    identity, tools = _list_tools(chosen, state_dir(options.state_dir))
    policy = Policy(chosen.name, ServerSettings(), tools, Facts(identity, chosen.program))
    text = draft(policy, chosen.url)
    if options.output:
        _write_new(options.output, text)
    if options.json:
        profile = policy.sources.profile
        report = {
            "server": chosen.name,
            "identity": identity,
            "profile": profile.name if profile else None,
            "tools": [asdict(propose(policy, tool)) for tool in tools],
            "config": text,
        }
        print(json.dumps(report, indent=2))
    elif options.output:
        is_default = options.output.absolute() == user_config()
        then = "restart your client" if is_default else f"pass --config {options.output} to wrap"
        print(f"Wrote a policy for {len(tools)} tools. Read it, then {then}.")
    else:
        print(text, end="")
    return 0


def _write_new(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # A command line can hold a password.
        with open(path, "x", encoding="utf-8", opener=private_opener) as file:
            file.write(text)
    except FileExistsError:
        raise UserError(f"{path} exists; leave out --output, and copy the entry into it") from None
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from None


def configure_explain(parser: argparse.ArgumentParser) -> None:
    add_upstream(parser)
    add_json(parser)
    parser.add_argument(
        "--tools", type=Path, metavar="FILE", help="a saved tools/list result; starts no server"
    )
    parser.add_argument("tool", metavar="TOOL", help="the tool's name")
    parser.add_argument("arguments", metavar="ARGS", help="a JSON object")
    # With `*`, argparse would take the command to be empty as soon as a flag follows ARGS.
    command = parser.add_argument(
        "command", nargs="+", default=[], metavar="-- COMMAND", help="the server's command line"
    )
    command.required = False


def run_explain(options: argparse.Namespace) -> int:
    arguments = _json_object(options.arguments)
    chosen = _explained_server(options)
    identity = None
    tools = [{"name": options.tool}]
    source = NO_TOOL_LIST
    if options.tools:
        tools = read_tools(options.tools)
        source = str(options.tools)
    elif chosen.program or chosen.url:
        identity, tools = _list_tools(chosen, state_dir(options.state_dir))
        source = "the server"
    settings = (chosen.config or Config()).server(chosen.name)
    policy = Policy(chosen.name, settings, tools, Facts(identity, chosen.program))
    report = explain(policy, Call(chosen.name, options.tool, arguments))
    report |= {"tools_from": source, "no_attachments": _why_no_attachments(policy, options.tool)}
    if report["reason"] == UNLISTED:
        report["reason"] += nearest(options.tool, policy.sources.tool_names)
    if options.json:
        print(json.dumps(report, indent=2))
    else:
        print(*(f"{label:<12} {text}" for label, text in _explanation_rows(report, arguments)), sep="\n")
    return 0


def _explained_server(options: argparse.Namespace) -> ChosenUpstream:
    """The server that the flags mean. With no command, URL or tool list, it must be one of the config's."""
    chosen = choose_upstream(options)
    names = list(chosen.config.servers) if chosen.config else []
    if chosen.program or chosen.url or chosen.name in names or not names:
        return chosen
    if len(names) == 1 and not options.name:
        options.name = names[0]
        return choose_upstream(options)
    if options.tools:
        return chosen
    raise UserError(f"give `-- COMMAND`, or the --name of a server in the config: {', '.join(names)}")


def _why_no_attachments(policy: Policy, tool: str) -> str | None:
    if tool in with_structured_content(policy.tools, policy.settings):
        return f"its reply has `structuredContent`; {BESIDE_STRUCTURED}"
    return None


def _json_object(text: str) -> JsonObject:
    try:
        arguments = json.loads(os.fsencode(text))
    except (ValueError, RecursionError) as error:
        raise UserError(f"ARGS is not JSON ({error}); quote it, as in '{{\"id\": 1}}'") from None
    if not isinstance(arguments, dict):
        raise UserError("ARGS must be a JSON object, as in '{\"id\": 1}'")
    return arguments


def _explanation_rows(report: JsonObject, arguments: JsonObject) -> Iterator[tuple[str, str]]:
    yield "tool", f"{report['tool']} of {report['server']}, known from {report['tools_from']}"
    if profile := report["profile"]:
        caveat = "" if profile["trusts_tool"] else ", which has not checked this tool"
        yield "profile", profile["name"] + caveat
    yield "mode", f"{report['mode']} ({report['reason']})"
    yield from (("passed over", text) for text in report["passed_over"])
    yield "barrier", "yes" if report["barrier"] else "no"
    if report["mode"] == "full":
        yield "served", _freshness(report)
    if report["probation"]:
        yield "probation", f"{report['probation']} would-be hits are checked against the real call first"
    if report["lossy"]:
        yield "lossy", "a similar call may be answered in its place"
    if report["not_launched"]:
        yield "not launched", report["not_launched"]
    if report["no_attachments"]:
        yield "attachments", f"none, since {report['no_attachments']}"
    if report["fix"]:
        yield "if it is safe", report["fix"]
    if report["sends"]:
        yield "sent as", json.dumps(report["sends"], ensure_ascii=False)
    before = json.dumps(arguments, ensure_ascii=False)
    yield "arguments", before
    for step in report["steps"]:
        after = json.dumps(step["arguments"], ensure_ascii=False)
        subject = f"{step['argument']}: " if step["argument"] else ""
        yield f"  {step['rule']} ", subject + ("no change" if after == before else after)
        before = after
    yield "key", report["key"]


def _freshness(report: JsonObject) -> str:
    witness = report["witness"]
    usual = f"for {report['ttl_s']:g} s, until a barrier"
    if not witness:
        return usual
    intact = f"while its `{witness['kind']}` witness is intact"
    return intact if witness["complete"] else f"{usual}, and {intact}"


def configure_schema(parser: argparse.ArgumentParser) -> None:
    """It takes no options."""


def run_schema(options: argparse.Namespace) -> int:
    print(json.dumps(json_schema(), indent=1))
    return 0
