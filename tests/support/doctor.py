"""Reads doctor's findings, and stands in for a server that doctor is pointed at."""

from http.server import BaseHTTPRequestHandler

from tests.support.servers import http_server


def said(layer):
    return layer.status, " ".join(f"{f.evidence}: {', '.join(f.subjects)} {f.fix}" for f in layer.findings)


def assert_finds(layer, status, *words):
    assert said(layer)[0] == status, layer
    assert [word for word in words if word not in said(layer)[1]] == [], layer


def proxy(answer, tls=None):
    """Serves GET requests on loopback. `answer(request)` gives a status, a body and perhaps headers."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body, *headers = answer(self)
            self.send_response(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    return http_server(Handler, tls)
