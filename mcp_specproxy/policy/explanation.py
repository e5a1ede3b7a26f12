"""The report of `specproxy explain`: why a call gets its mode and its key."""

import glob
import json
from collections.abc import Iterator

from mcp_specproxy.calls import Call, JsonObject, texts_in
from mcp_specproxy.policy.addresses import forbidden_address
from mcp_specproxy.policy.decision import UNDECLARED, Decision
from mcp_specproxy.policy.policy import Policy
from mcp_specproxy.policy.tool import describe_failures
from mcp_specproxy.policy.witnesses.files import Unwitnessable


def explain(policy: Policy, call: Call) -> JsonObject:
    """Describe how policy treats one call. It reads the files that a witness would, and changes nothing."""
    tool = policy.tool(call.tool)
    decision = policy.decide(call)
    ruling = tool.ruling(call.arguments)
    profile = policy.sources.profile
    witness = decision.witness
    refusal = None if decision.mode == "never" else policy.refusal(call, ruling) or _witness_problem(decision)
    sends = tool.arguments_to_send(ruling, call.arguments)
    return {
        "server": policy.server,
        "tool": call.tool,
        "mode": decision.mode,
        "reason": decision.reason,
        "passed_over": list(_failed_conditions(policy, call)),
        "profile": profile and {"name": profile.name, "trusts_tool": call.tool in policy.sources.trusted},
        "barrier": decision.writes,
        "ttl_s": decision.ttl,
        "probation": decision.comparisons if decision.eligible else 0,
        "witness": witness and {"kind": witness.settings.kind, "complete": witness.complete},
        "lossy": decision.is_lossy,
        "not_launched": refusal,
        "fix": _fix(policy, call, decision, refusal),
        "sends": None if sends == call.arguments else sends,
        "steps": [
            {"rule": rule, "argument": argument, "arguments": arguments}
            for rule, argument, arguments in ruling.keys.steps(call.arguments)
        ],
        "key": decision.key,
    }


def _fix(policy: Policy, call: Call, decision: Decision, refusal: str | None) -> str | None:
    """A line for the config that would let this call run ahead, where that is the user's to say."""
    guarded = [text for text in texts_in(call.arguments) if refusal and forbidden_address(text, ())]
    if decision.reason == UNDECLARED or policy.tool(call.tool).ruling(call.arguments).doubt:
        setting: JsonObject = {"tools": {call.tool: "full"}}
    elif guarded:
        setting = {"allow_addresses": [*policy.settings.allow_addresses, *map(glob.escape, guarded)]}
    else:
        return None
    return f"servers: {json.dumps({policy.server: setting}, ensure_ascii=False)}"


def _failed_conditions(policy: Policy, call: Call) -> Iterator[str]:
    """A line for each condition of the tool's rules that the call fails."""
    tool = policy.tool(call.tool)
    arguments = tool.schema_canonicalizer.with_defaults(call.arguments)
    for clause in tool.clauses:
        for failure in describe_failures(clause.rule.when, arguments):
            yield f"{clause.source} ({clause.rule.mode or 'no mode'}): {failure}"


def _witness_problem(decision: Decision) -> str | None:
    try:
        if decision.witness:
            decision.witness.take()
    except Unwitnessable as refusal:
        return str(refusal)
    return None
