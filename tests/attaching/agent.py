"""An agent that reads its results, and the settings under which a test decides what is attached."""

import json
import re

# No control group, and a wait so long that a busy machine cannot make the predictors late.
ATTACH = {"attach": True, "attachments": {"control": 0, "wait": 300}}
HEADING = re.compile(r"\[specproxy: the current result of (\S+) (\{.*\}); no need to call it\]")


def attachments(result):
    """By id, the text of each result that came after the reply's own."""
    found = {}
    for block in result["content"][1:]:
        heading, _, text = block["text"].partition("\n")
        found[json.loads(HEADING.fullmatch(heading)[2])["id"]] = text
    return found


def listed(client, *ids, meta=None):
    reply = client.request("tools/call", name="list", arguments={"ids": ids}, _meta=meta or {})
    assert json.loads(reply["result"]["content"][0]["text"]) == {"ids": list(ids)}
    return attachments(reply["result"])


def warmed(client, meta=None):
    """With a short `wait`, the first replies go out before the predictors have loaded."""
    assert any(listed(client, f"warm-{number}", meta=meta) for number in range(400))
    return client
