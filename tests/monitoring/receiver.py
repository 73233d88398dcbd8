"""A real OTLP receiver on loopback, and what must hold of any finished trace."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Status

TRACE_ID, CALLER_ID = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TRACEPARENT = f"00-{TRACE_ID}-{CALLER_ID}-01"


class Span(NamedTuple):
    name: str
    trace_id: str
    id: str
    parent_id: str
    attributes: dict
    error: str | None
    service: str
    start_ns: int
    end_ns: int
    links: list[tuple[str, str]]


def spans_in(request):
    for resource in request.resource_spans:
        service = _values(resource.resource.attributes)["service.name"]
        for span in (each for scope in resource.scope_spans for each in scope.spans):
            ids = span.trace_id.hex(), span.span_id.hex(), span.parent_span_id.hex()
            error = span.status.message if span.status.code == Status.STATUS_CODE_ERROR else None
            times = span.start_time_unix_nano, span.end_time_unix_nano
            links = [(each.trace_id.hex(), each.span_id.hex()) for each in span.links]
            yield Span(span.name, *ids, _values(span.attributes), error, service, *times, links)


def _values(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}


def paths(spans, trace_id=TRACE_ID, caller_id=CALLER_ID):
    """Each span's ancestry by name. This fails on a second trace, a repeated id or an orphan."""
    by_id = {span.id: span for span in spans}
    assert len(by_id) == len(spans) and {span.trace_id for span in spans} == {trace_id}

    def path(span):
        return span.name if span.parent_id == caller_id else f"{path(by_id[span.parent_id])} > {span.name}"

    return sorted(map(path, spans))


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.spans = []
        self.received = b""
        self.answering, self.is_holding = threading.Event(), False
        self.answering.set()
        self.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self.server_port}"}

    def named(self, name):
        return [span for span in self.spans if span.name == name]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        assert self.path == "/v1/traces"
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if not self.server.answering.is_set():
            self.server.is_holding = True
            self.server.answering.wait()
            return
        self.server.received += body
        self.server.spans += list(spans_in(ExportTraceServiceRequest.FromString(body)))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def receiving():
    with Receiver() as receiver:
        threading.Thread(target=receiver.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield receiver
        finally:
            receiver.answering.set()
            receiver.shutdown()
