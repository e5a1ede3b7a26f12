"""Filling in a span of OpenTelemetry's from one of ours. It needs the API alone, not the SDK."""

from opentelemetry import trace

from mcp_specproxy.store.entries import without_secrets
from mcp_specproxy.telemetry.spans import Attributes, Place, Span


def end_span(started: trace.Span, span: Span, *, links_are_remote: bool = True) -> None:
    """Give a span that a tracer has started all that `span` has, and end it."""
    started.update_name(encodable(span.name))
    started.set_attributes(encodable_values(span.attributes))
    for name, at, attributes in span.events:
        started.add_event(name, attributes, nanoseconds(at))
    for name, content in span.content.items():
        started.set_attribute(name, encodable(without_secrets(content)))
    for place in span.links:
        started.add_link(span_context(place, place.span, is_remote=links_are_remote))
    if "error.type" in span.attributes:
        started.set_status(trace.StatusCode.ERROR)
    started.end(nanoseconds(span.ended))


def span_context(place: Place, span_id: int, *, is_remote: bool = True) -> trace.SpanContext:
    """The context of the span with this id, in the trace that `place` is in."""
    state = trace.TraceState.from_header([place.state]) if place.state else None
    return trace.SpanContext(place.trace, span_id, is_remote, trace.TraceFlags(place.sampled), state)


def nanoseconds(seconds: float) -> int:
    return int(seconds * 1e9)


def encodable(text: str) -> str:
    """Escape lone surrogates. JSON can carry one, and it would fail its whole batch."""
    return text.encode(errors="backslashreplace").decode()


def encodable_values(attributes: Attributes) -> Attributes:
    return {name: encodable(value) if isinstance(value, str) else value for name, value in attributes.items()}
