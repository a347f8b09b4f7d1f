"""Reads doctor's findings, and stands in for a server that doctor is pointed at."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def said(layer):
    return layer.status, " ".join(f"{f.evidence}: {', '.join(f.subjects)} {f.fix}" for f in layer.findings)


def assert_finds(layer, status, *words):
    assert said(layer)[0] == status, layer
    assert [word for word in words if word not in said(layer)[1]] == [], layer


@contextmanager
def proxy(answer, tls=None):
    """`answer(request)` gives a status, a body and perhaps headers."""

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

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http{'s' * bool(tls)}://127.0.0.1:{server.server_port}"
        server.shutdown()
