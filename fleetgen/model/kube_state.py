"""What fleetgen needs of kube-state-metrics, for a stack that stores only the metrics that it is told to."""

from __future__ import annotations

# What `doctor`, `remediate` and `export` query, whether or not a rule reads it. They take a missing series as evidence.
READ_BY_COMMANDS = (
    *("kube_node_created", "kube_node_info", "kube_node_labels", "kube_node_spec_unschedulable"),
    *("kube_node_status_allocatable", "kube_node_status_capacity", "kube_node_status_condition"),
    *("kube_pod_container_info", "kube_pod_container_resource_requests", "kube_pod_created", "kube_pod_info"),
    *("kube_pod_init_container_info", "kube_pod_init_container_resource_requests"),
    *("kube_pod_init_container_status_running", "kube_pod_labels", "kube_pod_resourceclaim_info"),
    *("kube_pod_start_time", "kube_pod_status_phase", "kube_pod_status_reason"),
)
