"""Reads and writes a Kubernetes cluster through `kubectl`, so that every kubeconfig and login plugin works.

A `kind` is a resource's plural, with its group if it has one: `nodes`, `pods`, `jobs.batch`.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from fleetgen.problems import Check, RefusedError
from fleetgen.process import programs

API_FAILED = Check("kubernetes/failed", "A request that the API server refused, or never got, has done nothing.")

KubeObject = dict[str, Any]
FIELD_MANAGER = "fleetgen"  # under which the server notes the fields that a patch sets

_CODES = {
    "BadRequest": 400,
    "Unauthorized": 401,
    "Forbidden": 403,
    "NotFound": 404,
    "AlreadyExists": 409,
    "Conflict": 409,
    "Invalid": 422,
    "TooManyRequests": 429,
    "InternalError": 500,
    "ServiceUnavailable": 503,
}
_FIXES = {
    0: "Check --kubeconfig and --context: `kubectl get nodes` must work with the same flags.",
    401: "Log in to the cluster again.",
    403: "Use an account that has this right. The output's README lists the rights that each command needs.",
}
_LOG_LINE = re.compile(r"[IWE]\d{4} [\d:.]+ +\d+ \S+\] ")


class KubernetesError(RefusedError):
    """A request failed. `code` is the HTTP status, or 0 without an answer. `causes` has the server's, by reason."""

    def __init__(self, doing: str, code: int, message: str, causes: Mapping[str, str] | None = None) -> None:
        self.code, self.message, self.causes = code, message, dict(causes or {})
        answer = f"the API server answered {code}" if code else "kubectl failed"
        fix = _FIXES.get(code, "Mend what the server names, and run the command again.")
        super().__init__(API_FAILED(None, f"Cannot {doing}: {answer}: {message}", fix))


@dataclass(frozen=True)
class KubeClient:
    """One cluster. Without a kubeconfig or a context, kubectl's own defaults hold. Methods raise KubernetesError."""

    kubeconfig: Path | None = None
    context: str | None = None
    timeout: float = 60

    def get(self, kind: str, name: str, namespace: str | None = None) -> KubeObject | None:
        """The object, or None if there is none."""
        doing = f"read {kind} {name}"
        flags = [*_within(namespace), "--ignore-not-found", "--show-managed-fields", "-o=json"]
        text = self._run(doing, "get", *flags, "--", kind, name)
        return _parsed(doing, text) if text.strip() else None

    def list(
        self, kind: str, namespace: str | None = None, *, labels: str = "", fields: str = ""
    ) -> tuple[KubeObject, ...]:
        """The objects that match both selectors, in one namespace or else in all."""
        flags = [*(_within(namespace) or ["--all-namespaces"]), f"--selector={labels}", f"--field-selector={fields}"]
        doing = f"list {kind}"
        return tuple(_parsed(doing, self._run(doing, "get", *flags, "-o=json", "--", kind))["items"])

    def create(self, item: Mapping[str, Any]) -> KubeObject:
        """Creates an object in the namespace that its metadata names. The code is 409 if it exists."""
        doing = f"create {item['kind']} {item['metadata'].get('name', '')}".rstrip()
        return _parsed(doing, self._run(doing, "create", "--validate=false", "-o=json", "-f", "-", body=item))

    def patch(
        self,
        kind: str,
        name: str,
        changes: Mapping[str, Any],
        namespace: str | None = None,
        *,
        version: str | None = None,
    ) -> KubeObject:
        """Applies a JSON merge patch, in which None removes a key, and returns the new object.

        With the `version` (`metadata.resourceVersion`) that was read, the code is 409 if the object has changed since.
        """
        if version is not None:
            changes = {**changes, "metadata": {**changes.get("metadata", {}), "resourceVersion": version}}
        flags = [*_within(namespace), "--type=merge", f"--field-manager={FIELD_MANAGER}", "-o=json"]
        doing = f"change {kind} {name}"
        return _parsed(doing, self._run(doing, "patch", *flags, f"--patch={json.dumps(changes)}", "--", kind, name))

    def delete(self, kind: str, name: str, namespace: str | None = None) -> None:
        """Deletes an object, if it exists, and what it owns. It does not wait for them to go."""
        flags = [*_within(namespace), "--ignore-not-found", "--wait=false", "--cascade=background"]
        self._run(f"delete {kind} {name}", "delete", *flags, "--", kind, name)

    def logs(self, pod: str, namespace: str, container: str | None = None) -> str:
        flags = [*_within(namespace), *([f"--container={container}"] if container else [])]
        return self._run(f"read the log of pod {namespace}/{pod}", "logs", *flags, "--", pod)

    def evict(self, pod: str, namespace: str, uid: str, *, dry_run: bool = False) -> None:
        """Asks for the eviction of the pod with this UID. The pod still exists when the server has agreed."""
        body = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod, "namespace": namespace},
            "deleteOptions": {"preconditions": {"uid": uid}, **({"dryRun": ["All"]} if dry_run else {})},
        }
        path = f"{self._path_prefix}/api/v1/namespaces/{quote(namespace, safe='')}/pods/{quote(pod, safe='')}/eviction"
        self._run(f"evict pod {namespace}/{pod}", "create", f"--raw={path}", "-f", "-", body=body)

    @cached_property
    def _path_prefix(self) -> str:
        """The path in the server's address, which a gateway such as Rancher has, and which `--raw` would drop."""
        try:
            server = self._run("read the kubeconfig", "config", "view", "--minify", "-o=jsonpath={..cluster.server}")
        except KubernetesError:  # in a pod there is no kubeconfig
            return ""
        return urlsplit(server).path.rstrip("/") if "://" in server else ""

    def _run(self, doing: str, *arguments: str, body: Mapping[str, Any] | None = None) -> str:
        # Level 6 logs each reply's status, and no header or credential. `--request-timeout` is left out, because it
        # stops kubectl from using a pod's service account.
        flags = ["--v=6"]
        if self.kubeconfig:
            flags.append(f"--kubeconfig={self.kubeconfig}")
        if self.context:
            flags.append(f"--context={self.context}")
        stdin = None if body is None else json.dumps(body)
        result = programs.run("kubectl", *flags, *arguments, stdin=stdin, timeout=self.timeout)
        if result.returncode:
            raise failure(doing, result.stderr)
        return result.stdout


def failure(doing: str, stderr: str) -> KubernetesError:
    """The error that kubectl printed: from the server's Status where kubectl logged it, or else from its last words."""
    if logged := re.search(r"(?ms)server response object: [^\n{]*(\{$.*?^\})", stderr):
        try:
            status = json.loads(logged[1])
            causes = {c.get("reason", ""): c.get("message", "") for c in status.get("details", {}).get("causes", ())}
            return KubernetesError(doing, int(status["code"]), status["message"], causes)
        except (ValueError, KeyError):
            pass
    said = " ".join(line.strip() for line in stderr.splitlines() if line.strip() and not _LOG_LINE.match(line))
    if named := re.search(r"Error from server \((\w+)\): (.*)", said):
        return KubernetesError(doing, _CODES.get(named[1], 0), named[2])
    statuses = re.findall(r'(?:\S+://\S+ |status=")([1-5]\d\d) [A-Z]', stderr)
    code = int(statuses[-1]) if statuses else 0
    return KubernetesError(doing, code if code >= 400 else 0, said or "it gave no reason")


def _within(namespace: str | None) -> list[str]:
    return [f"--namespace={namespace}"] if namespace else []


def _parsed(doing: str, text: str) -> KubeObject:
    try:
        found = json.loads(text)
    except ValueError:
        found = None
    if not isinstance(found, dict):
        raise KubernetesError(doing, 0, "its output is not a JSON object")
    return found
