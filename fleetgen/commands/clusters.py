"""Finds the cluster that `--cluster` names."""

from __future__ import annotations

from fleetgen.plan.model import ClusterPlan, Plan
from fleetgen.problems import Check, RefusedError, suggest

UNKNOWN_CLUSTER = Check(
    "call/unknown-cluster", "`--cluster` must name a cluster of the spec, since each has its own Prometheus and rules."
)


def cluster_named(plan: Plan, name: str) -> ClusterPlan:
    clusters = {cluster.name: cluster for cluster in plan.clusters}
    if name not in clusters:
        raise RefusedError(UNKNOWN_CLUSTER(None, f"The spec has no cluster `{name}`.", suggest(name, clusters)))
    return clusters[name]
