"""Giving sessions that ran with the proxy the times that they would have had without it.

In a transcript a hit looks like a quick call. The ledger knows when each was, and how much it hid.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mcp_specproxy.clients.claude_code.tools import SHELL, rule_name, server_and_tool
from mcp_specproxy.replay.transcript_rows import ToolUse, Transcript
from mcp_specproxy.store.database import FILE_NAME, opened_store
from mcp_specproxy.store.entries import Entry
from mcp_specproxy.store.ledger import hits_since

# A transcript's times are rounded, and those of a shell command's start are partly guessed.
SLACK_S = 0.5
# How many uses may end while the rest of a hit's shell line runs.
MAX_USES_TRIED = 50


def restore_waits(state: Path, store: str | None, transcripts: Sequence[Transcript]) -> None:
    """Lengthen each use that had a hit by what that hid, and move the later steps back. Makes no store."""
    uses = sorted((use for transcript in transcripts for use in transcript.uses), key=lambda use: use.ended)
    if not uses or not (store or (state / FILE_NAME).exists()):
        return
    with opened_store(state, store) as database:
        hits = hits_since(database, min(use.at for use in uses) - SLACK_S)
    ends = [use.ended for use in uses]
    hidden: dict[str, float] = defaultdict(float)
    for hit in hits:
        first = bisect_left(ends, hit.ended - SLACK_S)
        # A shell line can have several hits, but a call only one.
        candidates = [
            use
            for use in uses[first : first + MAX_USES_TRIED]
            if _may_have(use, hit) and (use.name == SHELL or use.id not in hidden)
        ]
        if candidates:
            nearest = min(candidates, key=lambda use: abs(use.ended - hit.ended))
            hidden[nearest.id] += hit.hidden_s + hit.unsure_s
    for transcript in transcripts:
        _stretch(transcript, hidden)


def _may_have(use: ToolUse, hit: Entry) -> bool:
    if use.at - use.prompted_s - SLACK_S > hit.started:
        return False
    if hit.command:
        program = hit.command.lstrip("`").split()[0]
        return use.name == SHELL and program in str(use.input.get("command"))
    # The client may know the server by another name than the proxy does.
    named = server_and_tool(use.name)
    return named is not None and named[1] == rule_name(hit.tool)


def _stretch(transcript: Transcript, hidden: dict[str, float]) -> None:
    """Uses that overlap move later steps only by as much as the last of them now ends later."""
    shift = 0.0
    old_end = 0.0
    new_end = 0.0
    for place, step in enumerate(transcript.steps):
        if step.at >= old_end:
            shift = new_end - old_end
        if isinstance(step, ToolUse):
            old_end = max(old_end, step.ended)
            step.at += shift
            step.ended += shift + hidden.get(step.id, 0.0)
            new_end = max(new_end, step.ended)
        else:
            transcript.steps[place] = replace(step, at=step.at + shift)
