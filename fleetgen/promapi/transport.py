"""Makes one HTTP request, with limits on its total time and on the size of the response.

A socket's timeout applies to each read, so it never ends a response that arrives a byte at a time. Here every read
gets only the time that is left.
"""

from __future__ import annotations

import http.client
import io
import ssl
import time
import urllib.parse
import urllib.request
from dataclasses import dataclass
from typing import Any, NamedTuple

_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_MAX_ERROR_BYTES = 100_000  # of the body of a response that is no success
_READ_BYTES = 2**16


class Response(NamedTuple):
    status: int
    location: str  # where a redirect points
    body: bytes


class TooLargeError(Exception):
    """The response has more bytes than were allowed."""


@dataclass(frozen=True)
class _Limits:
    deadline: float  # on the monotonic clock
    max_bytes: int

    def seconds_left(self) -> float:
        if (seconds := self.deadline - time.monotonic()) <= 0:
            raise TimeoutError
        return seconds


def fetch(request: urllib.request.Request, tls: ssl.SSLContext | None, timeout: float, max_bytes: int) -> Response:
    """The response, whatever its status. A redirect is not followed, as that would hand credentials to another host.

    Raises TooLargeError, an OSError such as TimeoutError, or an HTTPException for what is not HTTP.
    """
    local = urllib.parse.urlsplit(request.full_url).hostname in _LOOPBACK
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.ProxyHandler({} if local else None))
    opener.add_handler(urllib.request.UnknownHandler())
    opener.add_handler(_Handler(tls, _Limits(time.monotonic() + timeout, max_bytes)))
    with opener.open(request, timeout=timeout) as response:
        read = _whole_body(response) if 200 <= response.status < 300 else response.read(_MAX_ERROR_BYTES)
        return Response(response.status, response.headers.get("Location", ""), read)


def _whole_body(response: http.client.HTTPResponse) -> bytes:
    """Reads in pieces, since one `read()` would allocate at once whatever length the server claims."""
    body = io.BytesIO()
    while piece := response.read(_READ_BYTES):
        body.write(piece)
    if response.length:
        raise http.client.IncompleteRead(b"", response.length)
    return body.getvalue()


class _LimitedReader(io.RawIOBase):
    """Reads a socket within the limits. Headers, chunk sizes and trailers all pass through here, and so all count."""

    def __init__(self, connected: Any, limits: _Limits) -> None:
        self._socket, self._limits, self._count = connected, limits, 0
        self._file = connected.makefile("rb", buffering=0)  # keeps the socket open after urllib has closed it

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._socket.settimeout(self._limits.seconds_left())
        count: int = self._file.readinto(buffer)
        self._count += count
        if self._count > self._limits.max_bytes:
            raise TooLargeError
        return count

    def close(self) -> None:
        self._file.close()
        super().close()


class _Connection(http.client.HTTPConnection):
    limits: _Limits

    def connect(self) -> None:
        super().connect()
        self.sock.settimeout(self.limits.seconds_left())

    def response_class(self, connected: Any, *args: Any, **options: Any) -> http.client.HTTPResponse:  # type: ignore[override]
        response = http.client.HTTPResponse(connected, *args, **options)
        response.fp.close()
        response.fp = io.BufferedReader(_LimitedReader(connected, self.limits))
        return response


class _TlsConnection(http.client.HTTPSConnection, _Connection):
    """With its bases in this order, `_Connection.connect` runs before the handshake and so limits that too."""


class _Handler(urllib.request.AbstractHTTPHandler):
    """Unlike urllib's own, this loads the system's certificates, which is slow, only for a request that needs them."""

    def __init__(self, tls: ssl.SSLContext | None, limits: _Limits) -> None:
        super().__init__()
        self._tls, self._limits = tls, limits

    def http_open(self, request: urllib.request.Request) -> http.client.HTTPResponse:
        return self._open(_Connection, request)

    def https_open(self, request: urllib.request.Request) -> http.client.HTTPResponse:
        return self._open(_TlsConnection, request, context=self._tls)

    http_request = https_request = urllib.request.AbstractHTTPHandler.do_request_

    def _open(self, kind: type[_Connection], request: urllib.request.Request, **tls: Any) -> http.client.HTTPResponse:
        def limited(host: str, *args: Any, **options: Any) -> _Connection:
            connection = kind(host, *args, **options)
            connection.limits = self._limits
            return connection

        return self.do_open(limited, request, **tls)
