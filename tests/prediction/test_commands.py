import gzip
import json
from pathlib import Path

import pytest

from mcp_specproxy.cli import main
from tests.prediction.shop import TOOLS, browsing, lines

TRAIN = lines(map(browsing, range(6)))


@pytest.fixture
def specproxy(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SPECPROXY_STATE_DIR", "state")
    Path("tools.json").write_text(json.dumps({"tools": TOOLS}))
    Path("config.yaml").write_text("servers: {shop: {tools: {alpha: full, beta: full}}}")
    Path("train.jsonl").write_text(TRAIN)
    Path("new.jsonl").write_text(lines([browsing(999)]))

    def run(line, status=0):
        words = line.split()
        given = ["--tools", "tools.json", "--config", "config.yaml"] if words[0] != "patterns" else []
        assert main([words[0], *given, *words[1:]]) == status
        printed = capsys.readouterr()
        return printed.err if status else json.loads(printed.out) if "--json" in words else printed.out

    return run


def test_what_learn_stores_earns_hits_in_replay_which_stores_nothing(specproxy):
    assert specproxy("replay new.jsonl --json")["hits"] == 0
    assert not Path("state").exists()
    assert specproxy("learn train.jsonl --json")["calls"] == 12
    before = specproxy("patterns export")
    assert specproxy("replay new.jsonl --json")["hits"] == 2
    shown = specproxy("replay new.jsonl")
    assert "100.0% of reads were hits" in shown
    assert "times assume 3.5 s" in shown
    assert specproxy("patterns export") == before


@pytest.mark.parametrize(
    "saved", [gzip.compress(TRAIN.encode()), b"\xef\xbb\xbf" + TRAIN.replace("\n", "\r\n\r\n").encode()]
)
def test_a_trace_reads_the_same_however_it_was_saved(specproxy, saved):
    Path("other").write_bytes(saved)
    plain, other = (specproxy(f"replay {name} --json") | {"guess_ms": 0} for name in ("train.jsonl", "other"))
    assert other == plain


@pytest.mark.parametrize(
    ("line", "problem"),
    [("{oops", "line 7: not JSON"), ('{"events": [{"type": "call"}]}', "line 7: events.0.call.tool")],
)
def test_a_bad_line_is_named_and_nothing_is_learned(specproxy, line, problem):
    Path("bad.jsonl").write_text(TRAIN + line)
    assert problem in specproxy("learn bad.jsonl", status=2)
    assert specproxy("patterns --json") == {"patterns": []}


def test_patterns_are_listed_in_words(specproxy):
    specproxy("learn train.jsonl")
    assert "shop: beta\n  x from result k\n  100% after alpha (seen 6)\n" in specproxy("patterns")


def test_patterns_that_were_exported_and_forgotten_come_back_by_import(specproxy):
    specproxy("learn train.jsonl")
    specproxy("patterns export saved.json")
    assert "--name" in specproxy("patterns forget", status=2)
    specproxy("patterns forget --name shop")
    assert specproxy("replay new.jsonl --json")["hits"] == 0
    for _ in range(2):
        specproxy("patterns import saved.json")
        assert specproxy("patterns export --json") == json.loads(Path("saved.json").read_text())
    assert specproxy("replay new.jsonl --json")["hits"] == 2


def test_an_export_can_leave_out_every_value(specproxy):
    specproxy("learn train.jsonl train.jsonl")
    assert "ord0001" not in specproxy("patterns export")
    Path("config.yaml").write_text(Path("config.yaml").read_text() + "\nstatistics: {arguments: true}")
    specproxy("learn train.jsonl")
    assert "ord0001" in specproxy("patterns export")
    assert "ord0001" not in specproxy("patterns export --no-literals")


@pytest.mark.parametrize(
    "text", ["[]", "{", '{"specproxy_patterns": 1, "servers": {"s": {"counts": {"a": {"b": NaN}}}}}']
)
def test_a_file_that_is_no_export_is_refused(specproxy, text):
    Path("wrong.json").write_text(text)
    assert "wrong.json" in specproxy("patterns import wrong.json", status=2)
