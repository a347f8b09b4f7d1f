"""Serves HTTP on loopback, and waits for what a server does in its own time."""

import threading
import time
from contextlib import contextmanager, suppress
from http.server import ThreadingHTTPServer

from fleetgen.process.servers import HOST


@contextmanager
def http_server(handler, tls=None):
    """Serves a request handler from a thread, and yields the server's URL."""
    with ThreadingHTTPServer((HOST, 0), handler) as server:
        server.handle_error = lambda *_: None  # some clients hang up on purpose
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://{HOST}:{server.server_port}"
        finally:
            server.shutdown()


def until(condition, timeout=200):
    """Polls until the condition gives a true result, and returns it. A server that is not up yet counts as false."""
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        with suppress(OSError):
            if result := condition():
                return result
        time.sleep(0.1)
    raise AssertionError(f"the condition did not come true in {timeout} seconds")
