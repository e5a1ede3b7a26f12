"""What the standard `OTEL_*` variables ask for. Reading them imports nothing of OpenTelemetry."""

import os
from typing import Literal, TypeAlias

Signal: TypeAlias = Literal["traces", "metrics"]

GRPC_PORT = ":4317"


def _setting(name: str) -> str:
    return os.environ.get(f"OTEL_{name.upper()}", "").strip().lower()


def exporter_names(signal: Signal) -> list[str]:
    """The names of the SDK's entry points for the exporters of this signal.

    Unlike in the SDK, there is none until an exporter or an endpoint is set.
    """
    if _setting("sdk_disabled") == "true":
        return []
    endpoint = _setting(f"exporter_otlp_{signal}_endpoint") or _setting("exporter_otlp_endpoint")
    protocol = _setting(f"exporter_otlp_{signal}_protocol") or _setting("exporter_otlp_protocol")
    if not protocol:
        protocol = "grpc" if endpoint.rstrip("/").endswith(GRPC_PORT) else "http/protobuf"
    otlp = {"grpc": "otlp_proto_grpc", "http/protobuf": "otlp_proto_http"}.get(protocol, f"otlp ({protocol})")
    entry_points = {"otlp": otlp, "zipkin": "zipkin_json"}
    listed = _setting(f"{signal}_exporter")
    if not listed:
        return [otlp] if endpoint else []
    names = [name.strip() for name in listed.split(",")]
    return [entry_points.get(name, name) for name in names if name not in ("", "none")]


def is_configured() -> bool:
    return bool(exporter_names("traces") or exporter_names("metrics"))


def captures_content() -> bool:
    """Whether spans are to carry arguments and results."""
    setting = _setting("instrumentation_genai_capture_message_content")
    return setting in ("true", "span_only", "span_and_event")


def samples_all() -> bool:
    """Whether the sampler keeps every trace."""
    return _setting("traces_sampler") in ("", "always_on", "parentbased_always_on")
