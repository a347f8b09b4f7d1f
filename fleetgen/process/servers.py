"""Runs servers on loopback, and leaves neither a process nor a file behind."""

from __future__ import annotations

import errno
import json
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from textwrap import indent
from typing import Any, TypeVar

from fleetgen.model.doctor import PrometheusApiError
from fleetgen.problems import Check, RefusedError
from fleetgen.process import programs
from fleetgen.promapi.client import Client

T = TypeVar("T")
HOST = "127.0.0.1"
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
PORT_TAKEN = Check("program/port-taken", "Another program's answers must not be mistaken for the simulator's.")
STOPPED = Check("program/stopped", "A server that the simulator needs has stopped or failed. Its log says why.")
NO_SCRATCH = Check("program/temporary-folder", "`diff`, `simulate` and `test` write their files in a temporary folder.")


def free_port(wanted: int = 0) -> int:
    """The wanted port, or for 0 any free one. Raises RefusedError if the wanted port cannot be used."""
    with socket.socket() as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            listener.bind((HOST, wanted))
        except OSError as error:
            cause = f"Port {wanted} cannot be used: {error.strerror}."
            raise RefusedError(PORT_TAKEN(None, cause, "Name another with `--port`; 0 takes any free one.")) from None
        return int(listener.getsockname()[1])


@contextmanager
def scratch() -> Iterator[Path]:
    """A temporary folder, which is removed afterwards. Running out of room in it raises RefusedError."""
    fix = "Free some space, or set TMPDIR to another folder."
    try:
        temporary = tempfile.TemporaryDirectory(prefix="fleetgen-")
    except OSError as error:
        raise RefusedError(NO_SCRATCH(None, f"No temporary folder can be made: {error.strerror}.", fix)) from None
    with temporary as folder:
        try:
            yield Path(folder)
        except OSError as error:
            if error.errno not in NO_ROOM:
                raise
            raise RefusedError(NO_SCRATCH(None, f"Cannot write in {folder}: {error.strerror}.", fix)) from None


def unpack(files: Mapping[str, bytes], folder: Path) -> None:
    """Writes files, given by their relative paths, below the folder."""
    for path, data in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(data)


def as_json(data: object) -> bytes:
    """JSON that a YAML reader accepts: UTF-8 as it is, since YAML has no escapes for surrogate pairs."""
    return json.dumps(data, ensure_ascii=False).encode()


@dataclass(frozen=True)
class Server:
    """A running program that serves HTTP on loopback. Its log and data are in `folder`."""

    name: str
    client: Client
    folder: Path
    process: subprocess.Popen[bytes]

    @property
    def url(self) -> str:
        return self.client.url

    def check(self) -> None:
        """Raises RefusedError, with the end of the log, if the server has stopped."""
        if self.process.poll() is not None:
            log = (self.folder / f"{self.name}.log").read_text(errors="replace").splitlines()
            cause = f"`{self.name}` stopped. Its log ends:\n" + indent("\n".join(log[-5:]), "    ")
            raise RefusedError(STOPPED(None, cause, "Mend what the log names, and start again."))

    def api(self, path: str) -> Any:
        """The `data` of an answer under /api/v1/. It tries again while the server runs but gives no answer."""
        return self.until(lambda: [self.client.api(path)], f"an answer at /api/v1/{path}")[0]

    def until(self, condition: Callable[[], T], what: str = "the condition", timeout: float = 300) -> T:
        """Polls `condition` until its result is true, and returns that. `what` names the wait if it times out."""
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            self.check()
            with suppress(PrometheusApiError):
                if result := condition():
                    return result
            time.sleep(0.25)
        cause = f"fleetgen gave up on `{self.name}` after {timeout:g} seconds of waiting for {what}."
        raise RefusedError(programs.TIMED_OUT(None, cause, "Try again when the machine is less busy."))


@contextmanager
def running(name: str, *args: str, folder: Path, client: Client, ready: str) -> Iterator[Server]:
    """Starts a program in a folder, and waits until its path `ready` answers."""
    with (folder / f"{name}.log").open("wb") as log:
        process = programs.start(name, *args, cwd=folder, log=log)
    try:
        server = Server(name, client, folder, process)
        server.until(lambda: client.request(ready) is not None, "it to start")
        yield server
    finally:
        process.kill()  # its data is thrown away, so there is nothing to shut down in order
        process.wait()


@contextmanager
def prometheus(
    config: Mapping[str, Any], *flags: str, port: int = 0, program: str = "prometheus", folder: Path | None = None
) -> Iterator[Server]:
    """Runs a Prometheus with this configuration. Its files go in `folder`, by default a temporary one."""
    address = f"{HOST}:{free_port(port)}"
    with scratch() as own:
        folder = folder or own
        unpack({"prometheus.yml": as_json(config)}, folder)
        flags = ("--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}", *flags)
        with running(program, *flags, folder=folder, client=Client(f"http://{address}"), ready="-/ready") as server:
            yield server
