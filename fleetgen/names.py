"""Generated names, labels and paths. Users' repositories and queries rely on them, so they never change."""

from __future__ import annotations

import hashlib
import re
import unicodedata

NO_TEAM = "unassigned"
NO_POOL = "undeclared"

GPU_RESOURCE = "nvidia.com/gpu"
PRODUCT_LABEL = "nvidia.com/gpu.product"
COUNT_LABEL = "nvidia.com/gpu.count"
REPLICAS_LABEL = "nvidia.com/gpu.replicas"
PRESENT_LABEL = "nvidia.com/gpu.present"
DEPLOY_EXPORTER_LABEL = "nvidia.com/gpu.deploy.dcgm-exporter"

STACK_CHART = "kube-prometheus-stack"
STACK_CHART_VERSION = "88.5.3"
OPERATOR_CHART = "gpu-operator"


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def slug(text: str, limit: int = 63) -> str:
    """A name fit for a file, a uid and a Kubernetes object. Where anything is lost, a hash keeps it distinct."""
    ascii_only = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    plain = re.sub(r"[^a-z0-9]+", "-", ascii_only.lower()).strip("-")
    if plain == text and len(plain) <= limit:
        return plain
    return f"{plain[: limit - 9].rstrip('-')}-{digest(text)}".lstrip("-")


def object_name(*parts: str) -> str:
    return slug("-".join(("fleetgen", *parts)))


def group_name(pack: str) -> str:
    return f"fleetgen.{pack}"


def dashboard_uid(fleet: str, dashboard: str) -> str:
    return slug(f"{fleet}-{dashboard.replace('/', '-')}", limit=40)


def folder(cluster: str | None) -> str:
    """Where a cluster's files go in the output; None stands for the fleet."""
    return f"clusters/{cluster}" if cluster else "fleet"


def runbook_path(alert: str) -> str:
    return f"runbooks/{alert}.md"


def sanitized(name: str) -> str:
    """A resource or label name as Prometheus exporters spell it."""
    return re.sub(r"[^a-zA-Z0-9_]", "_", name)


def state_label(key: str) -> str:
    """The label under which kube-state-metrics publishes a Kubernetes label."""
    return "label_" + re.sub(r"([a-z0-9])([A-Z])", r"\1_\2", sanitized(key)).lower()


def labels_metric(resource: str) -> str:
    """The metric on which kube-state-metrics publishes the labels of `nodes`, `namespaces` or `pods`."""
    return f"kube_{resource.removesuffix('s')}_labels"
