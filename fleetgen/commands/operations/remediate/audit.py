"""The audit file, to which lines of JSON are only ever added, and the nodes' Events."""

from __future__ import annotations

import getpass
import json
import os
import re
import time
from collections.abc import Callable
from pathlib import Path

from fleetgen import names
from fleetgen.commands.operations.cluster import KubeClient, KubernetesError
from fleetgen.commands.operations.remediate.nodes import NodeView
from fleetgen.commands.operations.remediate.plan import time_text
from fleetgen.problems import Check, RefusedError

NO_AUDIT = Check("remediate/no-audit", "Nothing is done to a node that cannot be recorded first.")

_FIRST_BYTES = b'{"time": "'
_WARNINGS = ("Waiting", "NeedsPerson", "Held", "LeftAlone", "LetGo", "CheckFailed")
_MAX_MESSAGE = 1024


class AuditTrail:
    """`about` goes into every line. `say` shows a line to the user."""

    def __init__(self, path: Path, kube: KubeClient, about: dict[str, str], say: Callable[[str], None]) -> None:
        self._path, self._kube, self._say = path, kube, say
        self._about = about | {"user": _user()}
        try:
            earlier = path.read_bytes() if path.is_file() else b""
        except OSError as error:
            raise self._unusable(error.strerror or "") from None
        if not _FIRST_BYTES.startswith(earlier[: len(_FIRST_BYTES)]) or (path.exists() and not path.is_file()):
            raise self._unusable("it is not an audit file")
        self._recorded = {found.decode() for found in re.findall(rb'"id": "([^"]+)"}\n', earlier)}
        self._torn = bool(earlier) and not earlier.endswith(b"\n")

    def write(self, event: str, message: str, node: str = "", **more: str) -> None:
        """Adds a line, which is on the disk when this returns."""
        entry = {"time": time_text(time.time()), **self._about, "node": node, "event": event, "message": message}
        line = ("\n" if self._torn else "") + json.dumps(entry | more) + "\n"
        try:
            with self._path.open("ab") as file:
                file.write(line.encode())
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise self._unusable(error.strerror or "") from None
        self._torn = False

    def announce(self, node: NodeView, key: str, event: str, message: str, approver: str) -> None:
        """Records something in the node's Events and then in the file, once for each `key`, however often it is run."""
        key = names.digest(f"{node.metadata['uid']} {key}") + names.digest(f"{event} {message}")
        if key in self._recorded:
            return
        now = time_text(time.time())
        try:
            self._kube.create(
                {
                    "apiVersion": "v1",
                    "kind": "Event",
                    "metadata": {"name": f"{names.slug(node.name)}.fleetgen-{key}", "namespace": "default"},
                    "involvedObject": {
                        "apiVersion": "v1",
                        "kind": "Node",
                        "name": node.name,
                        "uid": node.metadata["uid"],
                    },
                    "type": "Warning" if event in _WARNINGS else "Normal",
                    "reason": f"Remediation{event}",
                    "message": f"{message[: _MAX_MESSAGE - 130]} Approved by {approver}.",
                    "source": {"component": "fleetgen"},
                    "firstTimestamp": now,
                    "lastTimestamp": now,
                    "count": 1,
                }
            )
        except KubernetesError as error:
            if error.code != 409:
                raise
        self.write(event, message, node.name, approver=approver, id=key)
        self._recorded.add(key)
        self._say(f"{node.name}: {message}")

    def _unusable(self, reason: str) -> RefusedError:
        fix = "Give `--audit` a file that you can add to, or a new one."
        return RefusedError(NO_AUDIT(None, f"The audit cannot go to {self._path}: {reason}.", fix))


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return str(os.getuid())
