"""`fleetgen doctor --timeout` against a TLS server on loopback that sends a byte a second."""

import socket
import ssl
import subprocess
import threading
from contextlib import suppress

import pytest

from tests.support import fleetgen, spec, write_spec


@pytest.mark.parametrize("start", [b"HTTP/1.1 200 OK\r\nX: ", b"HTTP/1.1 200 OK\r\n\r\n"], ids=["headers", "body"])
def test_doctor_ends_at_its_timeout(program, tmp_path, start):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = [program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test", "-days", "1"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    tls, done = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), threading.Event()
    tls.load_cert_chain(certificate, key)

    def serve():
        with suppress(OSError), tls.wrap_socket(listener.accept()[0], server_side=True) as connection:
            connection.recv(65536)
            connection.sendall(start)
            while not done.wait(1):
                connection.sendall(b" ")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        thread = threading.Thread(target=serve)
        thread.start()
        flags = ("--prometheus", f"https://127.0.0.1:{listener.getsockname()[1]}", "--ca-file", certificate)
        try:
            run = fleetgen("doctor", write_spec(tmp_path, spec()), *flags, "--timeout", 2, timeout=30)
        finally:
            done.set()
            thread.join()
    assert (run.returncode, run.stderr) == (1, "")
    assert "did not answer in 2 seconds" in run.stdout
