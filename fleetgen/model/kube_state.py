"""What fleetgen needs of kube-state-metrics, for a stack that stores only the metrics that it is told to."""

from __future__ import annotations

from typing import NamedTuple

# What `doctor`, `remediate` and `export` query, whether or not a rule reads it. They take a missing series as evidence.
READ_BY_COMMANDS = (
    *("kube_node_created", "kube_node_info", "kube_node_labels", "kube_node_spec_unschedulable"),
    *("kube_node_status_allocatable", "kube_node_status_capacity", "kube_node_status_condition"),
    *("kube_pod_container_info", "kube_pod_container_resource_requests", "kube_pod_created", "kube_pod_info"),
    *("kube_pod_init_container_info", "kube_pod_init_container_resource_requests"),
    *("kube_pod_init_container_status_running", "kube_pod_labels", "kube_pod_resourceclaim_info"),
    *("kube_pod_start_time", "kube_pod_status_phase", "kube_pod_status_reason"),
)


class WatchedResource(NamedTuple):
    """A kind of object, as `--resources` and a ClusterRole name it."""

    plural: str
    group: str


# Not Secrets or ConfigMaps: the right to list them is the right to read them.
_BY_GROUP = {
    "": "endpoints limitranges namespaces nodes persistentvolumeclaims persistentvolumes pods replicationcontrollers "
    "resourcequotas services",
    "apps": "daemonsets deployments replicasets statefulsets",
    "autoscaling": "horizontalpodautoscalers",
    "batch": "cronjobs jobs",
    "coordination.k8s.io": "leases",
    "networking.k8s.io": "ingresses networkpolicies",
    "policy": "poddisruptionbudgets",
    "storage.k8s.io": "storageclasses volumeattachments",
}
_IRREGULAR = {"ingresses": "ingress", "networkpolicies": "networkpolicy", "storageclasses": "storageclass"}
_BY_SINGULAR = {
    _IRREGULAR.get(plural, plural[:-1]): WatchedResource(plural, group)
    for group, plurals in _BY_GROUP.items()
    for plural in plurals.split()
}


def resource_of(metric: str) -> WatchedResource | None:
    """The resource that a metric names after `kube_`, if a kube-state-metrics of ours may watch it."""
    return _BY_SINGULAR.get(metric.split("_")[1])
