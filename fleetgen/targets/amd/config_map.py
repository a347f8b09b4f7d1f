"""The exporter's `config.json`, and the ConfigMap that holds it."""

from __future__ import annotations

import json

from fleetgen.plan.model import ClusterPlan
from fleetgen.targets.artifacts import Data, Manifest, manifests_folder
from fleetgen.targets.kubernetes import kube_object
from fleetgen.vendors.amd.exporter.config_reader import setting
from fleetgen.vendors.amd.exporter.settings import CONFIG_MAP
from fleetgen.vendors.amd.exporter.source import AMD_EXPORTER, EXTRA_LABELS
from fleetgen.vendors.amd.vendor import amd_settings

# The ConfigMap has a kustomization of its own, since it goes in earlier and in the exporter's namespace.
_KUSTOMIZATION = "amd-exporter"


def exporter_config(cluster: ClusterPlan) -> Data:
    """The user's own configuration, if the spec names one, with the fields and labels that the plan reads."""
    exporter = amd_settings(cluster.context.cluster)
    theirs = exporter.config
    own_fields, own_labels = (setting(theirs, "GPUConfig", key) or [] for key in ("Fields", "Labels"))
    gpu = {**(theirs.get("GPUConfig") or {}), "Labels": _joined(own_labels, list(EXTRA_LABELS))}
    # Without a list the exporter publishes every field, and the cluster's other readers may need any of them.
    if own_fields or not (theirs or exporter.has_other_readers):
        read = sorted(metric.name for metric in cluster.scraped if metric.source is AMD_EXPORTER)
        gpu["Fields"] = _joined(own_fields, read)
    return {**theirs, "GPUConfig": gpu}


def _joined(theirs: list[str], ours: list[str]) -> list[str]:
    """The names in capitals, as the exporter compares them."""
    return list(dict.fromkeys(name.upper() for name in (*theirs, *ours)))


def config_folder(cluster: str) -> str:
    return manifests_folder(cluster, _KUSTOMIZATION)


def config_manifest(cluster: ClusterPlan) -> Manifest:
    data = {"config.json": json.dumps(exporter_config(cluster), indent=2) + "\n"}
    namespace = amd_settings(cluster.context.cluster).namespace
    config_map = kube_object("v1", "ConfigMap", CONFIG_MAP, namespace, {}, data=data)
    return Manifest(cluster.name, "config.yaml", (config_map,), apart=_KUSTOMIZATION)
