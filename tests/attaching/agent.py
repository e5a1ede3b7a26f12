"""An agent that reads its results, and the settings under which a test decides what is attached."""

import json
import re

# No control group, and a wait so long that a busy machine cannot make the predictors late.
ATTACH = {"attach": True, "attachments": {"control": 0, "wait": 300}}
ATTACHMENT = re.compile(
    r"\[specproxy (?P<mark>\w{8}): current result of (?P<tool>\S+) (?P<arguments>\{.*\}); "
    r"follows from (?P<source>.+); \d+ s old\]\n(?P<text>(?s:.*))\n\[specproxy (?P=mark): end\]"
)


def attachments(result):
    """By id, the text of each result that came after the reply's own."""
    found = [ATTACHMENT.fullmatch(block["text"]) for block in result["content"][1:]]
    return {json.loads(match["arguments"])["id"]: match["text"] for match in found}


def listed(client, *ids, meta=None):
    reply = client.request("tools/call", name="list", arguments={"ids": ids}, _meta=meta or {})
    assert json.loads(reply["result"]["content"][0]["text"]) == {"ids": list(ids)}
    return attachments(reply["result"])


def warmed(client, meta=None):
    """With a short `wait`, the first replies go out before the predictors have loaded."""
    assert any(listed(client, f"warm-{number}", meta=meta) for number in range(400))
    return client
