import pytest

from mcp_specproxy.replay.transcript_rows import is_transcript
from mcp_specproxy.replay.transcripts import read_transcripts, session_of
from tests.clients.transcript import TranscriptWriter


def events_of(writer, tmp_path, names=()):
    (transcript,) = read_transcripts([writer.save(tmp_path / "a.jsonl")])
    return session_of(transcript, names).events


def timings(events):
    return [(round(event.think_s, 3), round(event.tool_s, 3)) for event in events if event.type != "user"]


def test_calls_and_actions_get_their_real_timings_and_names_whatever_the_order_of_rows(tmp_path):
    writer = TranscriptWriter()
    writer.prompt("find the café")
    writer.prompt("a caveat", isMeta=True)
    writer.call("mcp__my_shop__read_note", {"name": "a"}, "note", think_s=3, tool_s=0.5)
    writer.call("Edit", {"file_path": "/a"}, think_s=2, tool_s=0.25)
    writer.call("Read", {"file_path": "/a"})
    writer.rows.reverse()

    prompt, call, edit, read = events = events_of(writer, tmp_path, ["my.shop", "read.note"])

    assert prompt.text == "find the café"
    assert (call.server, call.tool, call.result["content"][0]["text"]) == ("my.shop", "read.note", "note")
    assert (edit.writes, read.writes) == (True, False)
    assert timings(events) == [(3, 0.5), (2, 0.25), (2, 1)]


def test_reads_of_one_message_share_a_turn_and_a_write_waits_for_them(tmp_path):
    writer = TranscriptWriter()
    uses = [writer.use(name, {}, message="m") for name in ("mcp__s__a", "mcp__s__b", "Bash")]
    for use, after_s in zip(uses, (1, 1, 5), strict=True):
        writer.result(use, "ok", after_s)
    events = events_of(writer, tmp_path)
    assert events[0].turn == events[1].turn
    assert timings(events) == [(0, 1), (0, 2), (0, 5)]


def test_the_wait_for_a_users_permission_is_not_the_tools_time(tmp_path):
    writer = TranscriptWriter()
    asked = {"permissionDecision": {"decision": "accept", "source": "user_temporary"}}
    writer.call("mcp__s__read", {}, tool_s=60, **asked)
    writer.call("mcp__s__read", {}, tool_s=1)
    write = writer.use("mcp__s__write", {}, 2)
    writer.row("call-started", 30, toolUseId=write)
    writer.result(write, "ok", 4, **asked)
    writer.call("mcp__s__read", {}, "The user doesn't want to proceed with this tool use.", is_error=True)
    assert [tool_s for _, tool_s in timings(events_of(writer, tmp_path))] == [1, 1, 4]


def test_a_resumed_session_does_not_repeat_its_past(tmp_path):
    writer = TranscriptWriter()
    writer.prompt("go")
    writer.call("mcp__s__a", {})
    writer.save(tmp_path / "z.jsonl")
    writer.call("mcp__s__b", {})
    writer.save(tmp_path / "deeper" / "a.jsonl")
    transcripts = read_transcripts([tmp_path])
    assert [[use.name for use in t.uses] for t in transcripts] == [["mcp__s__a"], ["mcp__s__b"]]


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n\r\n"])
def test_unknown_and_cut_off_rows_are_skipped_and_counted(tmp_path, line_end):
    writer = TranscriptWriter()
    writer.row("summary")
    writer.row("from-the-future")
    writer.row("assistant", message={"content": 3})
    writer.call("mcp__s__a", {})
    writer.use("mcp__s__b", {})
    path = writer.save(tmp_path / "a.jsonl")
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", line_end) + b'[]\n{"type": "caf\xc3')

    (transcript,) = read_transcripts([path])

    assert is_transcript(path)
    assert [use.name for use in transcript.uses] == ["mcp__s__a"]
    assert transcript.skipped == {"unknown": 3, "cut_off": 1, "unanswered": 1}
