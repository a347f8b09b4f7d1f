"""Serves the simulated targets' metrics over HTTP, as the exporters would."""

from __future__ import annotations

import sys
import threading
import time
import urllib.parse
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple

from fleetgen.process.servers import HOST
from fleetgen.sim.core import ScrapedSample, ScrapeResponse

_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


class _Text(NamedTuple):
    """A target's metrics in the text format. Counters go on growing, so an unchanged cluster is rendered once."""

    steady: str
    growing: list[tuple[str, float, float]]  # each series, its value at `since`, and its growth each second
    since: float  # Unix time

    def at(self, now: float) -> bytes:
        lines = (f"{series} {value + rate * (now - self.since)}\n" for series, value, rate in self.growing)
        return (self.steady + "".join(lines)).encode()


class ExporterServer(ThreadingHTTPServer):
    """Serves every simulated target, each at its own path. It also takes remote writes and commands."""

    request_queue_size = 1024

    def __init__(self) -> None:
        super().__init__((HOST, 0), _Handler)
        self.texts: dict[str, _Text] = {}
        self.on_command: Callable[[str], str] | None = None  # is given the path of a PUT, and returns the reply

    @property
    def address(self) -> str:
        return f"{HOST}:{self.server_port}"

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Prometheus drops its connections when a scrape times out or it is stopped, which is worth no traceback."""
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)

    def publish(self, responses: Iterable[ScrapeResponse], now: float) -> None:
        """Replaces what is served. A response without samples is a target that is down."""
        self.texts = {path(each): _text(each.samples, now) for each in responses if each.samples is not None}


class _Handler(BaseHTTPRequestHandler):
    server: ExporterServer

    def do_GET(self) -> None:
        if text := self.server.texts.get(urllib.parse.unquote(self.path.partition("?")[0])):
            self._answer(200, text.at(time.time()))
        else:
            self._answer(503, b"This simulated target is down.\n")

    def do_POST(self) -> None:
        """Takes remote writes, and keeps nothing."""
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self._answer(200, b"")

    def do_PUT(self) -> None:
        """Takes a command. It is a PUT because any web page could make a browser send a POST."""
        if on_command := self.server.on_command:
            self._answer(200, on_command(urllib.parse.unquote(self.path[1:], errors="replace")).encode())
        else:
            self._answer(503, b"The simulator is still starting.\n")

    def _answer(self, status: int, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass


@contextmanager
def served() -> Iterator[ExporterServer]:
    with ExporterServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def path(response: ScrapeResponse) -> str:
    return f"/{response.source.name}/{response.target.name}"


def _text(samples: list[ScrapedSample], now: float) -> _Text:
    steady, growing = ["# Simulated by fleetgen. No real hardware was measured.\n"], []
    steady += (f"# HELP {name} Simulated.\n" for name in dict.fromkeys(sample.name for sample in samples))
    label_texts: dict[object, str] = {}
    for name, labels, value, rate in samples:
        if labels not in label_texts:
            label_texts[labels] = "{" + ",".join(f'{key}="{text.translate(_ESCAPES)}"' for key, text in labels) + "}"
        if rate:
            growing.append((name + label_texts[labels], value, rate))
        else:
            steady.append(f"{name}{label_texts[labels]} {float(value)}\n")
    return _Text("".join(steady), growing, now)
