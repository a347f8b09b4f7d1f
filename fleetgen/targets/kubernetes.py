"""The Kubernetes objects, fields and `kubectl` commands that several targets' modules write."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from fleetgen.spec.auth import SecretKey
from fleetgen.spec.fleet import Selector
from fleetgen.targets.artifacts import Data

MANAGED_BY = {"app.kubernetes.io/managed-by": "fleetgen"}  # on every generated object
NAMESPACE_NAME_LABEL = "kubernetes.io/metadata.name"
TOKEN_FILE = "/var/run/secrets/kubernetes.io/serviceaccount/token"  # in a pod
_RBAC = "rbac.authorization.k8s.io"


def kube_object(
    api_version: str, kind: str, name: str, namespace: str | None, labels: Mapping[str, str], **body: Any
) -> Data:
    metadata = {"name": name, "namespace": namespace, "labels": {**MANAGED_BY, **labels}}
    return {"apiVersion": api_version, "kind": kind, "metadata": {k: v for k, v in metadata.items() if v}, **body}


def cluster_rights(name: str, rules: list[Data], account: str, namespace: str) -> tuple[Data, Data]:
    """A ClusterRole, and its binding to a service account."""
    binding = {
        "roleRef": {"apiGroup": _RBAC, "kind": "ClusterRole", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": namespace}],
    }
    return (
        kube_object(f"{_RBAC}/v1", "ClusterRole", name, None, {}, rules=rules),
        kube_object(f"{_RBAC}/v1", "ClusterRoleBinding", name, None, {}, **binding),
    )


def secret_ref(secret: SecretKey) -> Data:
    return {"name": secret.secret, "key": secret.key}


def volume_claim(volume_gib: int) -> Data:
    return {"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": f"{volume_gib}Gi"}}}}


def match_expressions(selector: Selector) -> Data:
    """A selector as `matchExpressions`. A label with no values only has to exist."""
    return {
        "matchExpressions": [
            {"key": key, "operator": "In", "values": list(values)} if values else {"key": key, "operator": "Exists"}
            for key, values in selector.items()
        ]
    }


def create_namespace(namespace: str) -> str:
    """A command that creates the namespace, and succeeds if it exists already."""
    return f"kubectl create namespace {namespace} --dry-run=client -o yaml | kubectl apply -f -"


def create_secret(name: str, namespace: str, files: Mapping[str, str], kind: str = "generic") -> str:
    """A command that creates a Secret. `files` gives the file to read for each key."""
    sources = " ".join(f"--from-file={key}={file}" for key, file in files.items())
    return f"kubectl create secret {kind} {name} --namespace {namespace} {sources}"
