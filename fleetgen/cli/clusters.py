"""Picks the cluster that a live command is about."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fleetgen.problems import Check, RefusedError, suggest

if TYPE_CHECKING:
    from fleetgen.plan.model import ClusterPlan, Plan

UNKNOWN_CLUSTER = Check("call/unknown-cluster", "Each cluster has its own Prometheus, with its own rules.")


def named(plan: Plan, name: str) -> ClusterPlan:
    clusters = {cluster.name: cluster for cluster in plan.clusters}
    if name not in clusters:
        raise RefusedError(UNKNOWN_CLUSTER(None, f"The spec has no cluster `{name}`.", suggest(name, clusters)))
    return clusters[name]
