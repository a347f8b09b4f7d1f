"""A request ends in its time, and in bounded memory, whatever a server on loopback sends."""

import json
import resource
import socket
import ssl
import threading
import time
from contextlib import contextmanager, suppress
from itertools import chain, repeat

import pytest

from fleetgen.model.doctor import PrometheusApiError
from fleetgen.promapi import transport
from fleetgen.promapi.client import Client
from tests.support import fleetgen, spec, write_spec

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
SPACES = b" " * 2**16


@contextmanager
def server(start, endlessly, pause=0.0):
    """Answers one request with `start` and then repeats `endlessly`. It gives up after 20 seconds."""
    done = threading.Event()

    def serve():
        with suppress(OSError), listener.accept()[0] as connection:
            connection.recv(65536)
            deadline = time.monotonic() + 20
            for piece in chain([start], repeat(endlessly)):
                connection.sendall(piece)
                if done.wait(pause) or time.monotonic() > deadline:
                    break

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(20)
        thread = threading.Thread(target=serve)
        thread.start()
        try:
            yield f"127.0.0.1:{listener.getsockname()[1]}"
        finally:
            done.set()
            thread.join()


def failure(client):
    """The cause of a query's failure, and the seconds that it took."""
    started = time.monotonic()
    with pytest.raises(PrometheusApiError) as raised:
        client.query("up")
    return raised.value.cause, time.monotonic() - started


@pytest.mark.parametrize(
    ("start", "endlessly"),
    [
        pytest.param(b"H", b"T", id="status line"),
        pytest.param(OK + b"X: ", b"x", id="header"),
        pytest.param(b"", b"HTTP/1.1 100 Continue\r\n\r\n", id="interim responses"),
        pytest.param(OK + b"\r\n", b" ", id="body"),
        pytest.param(OK + b"Content-Length: 100000\r\n\r\n", b" ", id="body with a length"),
        pytest.param(CHUNKED, b"1\r\n \r\n", id="chunks"),
        pytest.param(CHUNKED + b"0\r\n", b"X: x\r\n", id="trailers"),
        pytest.param(b"HTTP/1.1 503 Busy\r\n\r\n", b" ", id="body of an error"),
    ],
)
def test_a_slow_answer_ends_at_the_timeout(start, endlessly):
    with server(start, endlessly, pause=0.05) as address:
        cause, seconds = failure(Client(f"http://{address}", timeout=0.3))
    assert (cause, seconds < 5) == ("The server did not answer in 0.3 seconds.", True)


def test_a_slow_tls_handshake_ends_at_the_timeout():
    start_of_a_long_record = b"\x16\x03\x03\x30\x00"
    with server(start_of_a_long_record, b"\0", pause=0.05) as address:
        cause, seconds = failure(Client(f"https://{address}", tls=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), timeout=0.3))
    assert (cause, seconds < 5) == ("The server did not answer in 0.3 seconds.", True)


@pytest.mark.parametrize(
    "start",
    [
        pytest.param(OK + b"\r\n", id="no length"),
        pytest.param(OK + b"Content-Length: 1000000000000000\r\n\r\n", id="a huge length"),
        pytest.param(CHUNKED + b"fffffffffffff\r\n", id="a huge chunk"),
        pytest.param(CHUNKED + b"-1\r\n", id="a chunk of negative size"),
    ],
)
def test_an_endless_answer_ends_at_the_size_limit(start):
    with server(start, SPACES) as address:
        cause, _ = failure(Client(f"http://{address}", max_bytes=2**20))
    assert cause in ("The server's answer is longer than 1 MiB.", "The server's answer broke off, or is not HTTP.")


def test_a_redirect_to_a_malformed_address_is_only_reported():
    with server(b"HTTP/1.1 302 Found\r\nLocation: //[\r\nContent-Length: 0\r\n\r\n", b"", pause=20) as address:
        assert failure(Client(f"http://{address}"))[0] == "The server redirects to //[ (HTTP 302)."


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_slow_proxy_ends_at_the_timeout(monkeypatch, scheme):
    """The request goes only to the proxy. The address behind it is one of ours that refuses connections."""
    monkeypatch.setattr(transport, "_LOOPBACK", ())
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with socket.socket() as closed, server(OK + b"X: ", b"x", pause=0.05) as address:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv(f"{scheme}_proxy", f"http://{address}")
        cause, seconds = failure(Client(f"{scheme}://127.0.0.1:{closed.getsockname()[1]}", timeout=0.3))
    assert (cause, seconds < 5) == ("The server did not answer in 0.3 seconds.", True)


def doctor(folder, address, timeout, **options):
    flags = ("--prometheus", f"http://{address}", "--timeout", timeout, "--format", "json")
    run = fleetgen("doctor", write_spec(folder, spec()), *flags, **options)
    assert (run.returncode, run.stderr) == (1, "")
    return json.loads(run.stdout)["layers"][0]["findings"][0]["evidence"]


def test_doctor_ends_against_a_byte_a_second(tmp_path):
    with server(OK + b"\r\n", b" ", pause=1) as address:
        assert doctor(tmp_path, address, 2) == "The server did not answer in 2 seconds"


def test_doctor_ends_against_an_endless_body_within_a_gibibyte(tmp_path):
    def limit_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))

    with server(OK + b"\r\n", SPACES) as address:
        assert doctor(tmp_path, address, 600, preexec_fn=limit_memory) == "The server's answer is longer than 256 MiB"
