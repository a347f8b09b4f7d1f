"""Serves a simulation's pages over HTTP, as the exporters would."""

from __future__ import annotations

import threading
import time
import urllib.parse
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple

from fleetgen.process.servers import HOST
from fleetgen.sim.core import ScrapedSample, ScrapeResponse

_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


class _Text(NamedTuple):
    """A page as it was at one time. What grows goes on growing, so a scene that holds still is rendered once."""

    steady: str
    growing: list[tuple[str, float, float]]
    since: float

    def at(self, now: float) -> bytes:
        lines = (f"{series} {value + rate * (now - self.since)}\n" for series, value, rate in self.growing)
        return (self.steady + "".join(lines)).encode()


class ExporterServer(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self) -> None:
        super().__init__((HOST, 0), _Handler)
        self.texts: dict[str, _Text] = {}
        self.on_command: Callable[[str], str] | None = None  # answers what is PUT

    @property
    def address(self) -> str:
        return f"{HOST}:{self.server_port}"

    def publish(self, pages: Iterable[ScrapeResponse], now: float) -> None:
        self.texts = {path(page): _text(page.samples, now) for page in pages if page.samples is not None}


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
        """Not POST, which any web page could make a browser send."""
        if obey := self.server.on_command:
            self._answer(200, obey(urllib.parse.unquote(self.path[1:], errors="replace")).encode())
        else:
            self._answer(503, b"The simulator is still starting.\n")

    def _answer(self, status: int, body: bytes) -> None:
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass


@contextmanager
def served() -> Iterator[ExporterServer]:
    with ExporterServer() as pages:
        threading.Thread(target=pages.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield pages
        finally:
            pages.shutdown()


def path(page: ScrapeResponse) -> str:
    return f"/{page.source.name}/{page.target.name}"


def _text(samples: list[ScrapedSample], now: float) -> _Text:
    steady, growing = ["# Simulated by fleetgen. No real hardware was measured.\n"], []
    spelled: dict[object, str] = {}
    for name, labels, value, rate in samples:
        if labels not in spelled:
            spelled[labels] = "{" + ",".join(f'{key}="{text.translate(_ESCAPES)}"' for key, text in labels) + "}"
        if rate:
            growing.append((name + spelled[labels], value, rate))
        else:
            steady.append(f"{name}{spelled[labels]} {float(value)}\n")
    return _Text("".join(steady), growing, now)
