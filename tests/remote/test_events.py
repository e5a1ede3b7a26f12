from hypothesis import given
from hypothesis import strategies as st

from mcp_specproxy.wire.http.headers import decode, encode
from mcp_specproxy.wire.http.sse import EventReader

LINES = ["\ufeff: comment", "event: endpoint", "data: /é", "", "id: 7", "data:{", "data: }", "", "data: cut"]


@given(st.sampled_from(["\n", "\r\n", "\r"]), st.sets(st.integers(1, 60)))
def test_events_are_the_same_whatever_the_line_ends_and_chunks(line_end, cuts):
    data, reader, edges = line_end.join(LINES).encode(), EventReader(), [0, *sorted(cuts), None]
    events = [event for n in range(len(edges) - 1) for event in reader.feed(data[edges[n] : edges[n + 1]])]
    assert [(one.name, one.data.raw) for one in events] == [
        (b"endpoint", "/é".encode()),
        (b"message", b"{ }"),
    ]
    assert reader.last_id == "7"


@given(st.text() | st.just("=?base64?YQ==?="))
def test_any_text_survives_as_a_header(value):
    header = encode(value)
    assert header.isascii() and header.isprintable() and header == header.strip()
    assert decode(header) == value
