"""An OTLP collector on loopback, over HTTP and gRPC, that decodes what it is sent."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2


def attributes(of):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in of.attributes}


@dataclass
class Seen:
    name: str
    trace: str
    id: str
    parent: str
    started: float
    ended: float
    links: list
    failed: bool
    about: dict
    service: str
    events: dict


class Collector:
    def __init__(self):
        self.spans, self.metrics, self.bodies = [], {}, b""
        self.url = None

    def named(self, name):
        return sorted((span for span in self.spans if span.name == name), key=lambda span: span.started)

    def take_spans(self, request):
        self.bodies += request.SerializeToString()
        for group in request.resource_spans:
            self.spans += [
                Seen(
                    span.name,
                    span.trace_id.hex(),
                    span.span_id.hex(),
                    span.parent_span_id.hex(),
                    span.start_time_unix_nano / 1e9,
                    span.end_time_unix_nano / 1e9,
                    [link.span_id.hex() for link in span.links],
                    span.status.code == span.status.STATUS_CODE_ERROR,
                    attributes(span),
                    attributes(group.resource)["service.name"],
                    {event.name: attributes(event) for event in span.events},
                )
                for scope in group.scope_spans
                for span in scope.spans
            ]

    def take_metrics(self, request):
        for scope in (scope for group in request.resource_metrics for scope in group.scope_metrics):
            self.metrics |= {m.name: getattr(m, m.WhichOneof("data")).data_points for m in scope.metrics}

    def total(self, metric):
        return sum(p.sum if hasattr(p, "sum") else p.as_double or p.as_int for p in self.metrics[metric])


@contextmanager
def over_http():
    collector = Collector()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if self.path == "/v1/traces":
                collector.take_spans(trace_service_pb2.ExportTraceServiceRequest.FromString(body))
            else:
                collector.take_metrics(ExportMetricsServiceRequest.FromString(body))
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        collector.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield collector
        finally:
            server.shutdown()


@contextmanager
def over_grpc():
    import grpc
    from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc

    collector = Collector()

    class Service(trace_service_pb2_grpc.TraceServiceServicer):
        def Export(self, request, context):
            collector.take_spans(request)
            return trace_service_pb2.ExportTraceServiceResponse()

    server = grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Service(), server)
    collector.url = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        yield collector
    finally:
        server.stop(0).wait()
