"""A real Jaeger on loopback. conda-forge's has no OTLP, and takes spans from the Zipkin exporter."""

import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import httpx2

from tests.support.programs import program
from tests.support.wire import eventually

OTHER_PORTS = (
    "admin.http.host-port",
    "collector.grpc-server.host-port",
    "collector.http-server.host-port",
    "http-server.host-port",
    "processor.jaeger-binary.server-host-port",
    "processor.jaeger-compact.server-host-port",
    "processor.zipkin-compact.server-host-port",
)
PORTS = (
    "query.http-server.host-port",
    "collector.zipkin.host-port",
    "query.grpc-server.host-port",
    *OTHER_PORTS,
)


@contextmanager
def running_jaeger():
    """Yields the URL of its pages, and the variables that send it spans."""
    with ExitStack() as probes:
        ports = [probes.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in PORTS]
    flags = [f"--{name}=127.0.0.1:{port}" for name, port in zip(PORTS, ports, strict=True)]
    url, zipkin = (f"http://127.0.0.1:{port}" for port in ports[:2])

    def is_up():
        assert jaeger.poll() is None, "Jaeger ended"
        with suppress(httpx2.TransportError):
            return httpx2.get(f"{url}/api/services").is_success

    with subprocess.Popen([program("jaeger-all-in-one"), *flags], stderr=subprocess.DEVNULL) as jaeger:
        try:
            eventually(is_up)
            yield (
                url,
                {"OTEL_TRACES_EXPORTER": "zipkin", "OTEL_EXPORTER_ZIPKIN_ENDPOINT": f"{zipkin}/api/v2/spans"},
            )
        finally:
            jaeger.kill()


def traces(url):
    return httpx2.get(f"{url}/api/traces", params={"service": "specproxy"}).json()["data"] or []
