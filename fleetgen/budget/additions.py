"""The series that fleetgen has come to store since its first release, which must not refuse a spec that fitted then."""

from __future__ import annotations

from dataclasses import replace

from fleetgen.plan.model import ClusterPlan, Plan

# Each metric or record that has series on a healthy cluster, and that release 9141874 did not store.
ADDED = frozenset(
    {
        "DCGM_FI_DEV_RETIRED_PENDING",
        "node:gpu_capacity:sum",
        "node:gpu_cards_claimed:max",
        "node:gpu_cards_seen:max",
        "node:gpu_device_share:ratio",
        "node:gpu_replicas_declared:max",
        "node:gpu_units_allocatable:sum",
        "node:gpus_offered:sum",
        "volcano_queue_real_capacity_scalar_resources",
        "volcano_queue_request_scalar_resources",
    }
)


def added_series(cluster: ClusterPlan) -> int:
    return sum(stored.series for stored in cluster.metrics.values() if stored.name in ADDED)


def without_additions(plan: Plan) -> Plan:
    """The plan with no series of the added metrics, for estimating it as the first release did."""

    def reduced(cluster: ClusterPlan) -> ClusterPlan:
        metrics = {name: replace(m, series=0) if name in ADDED else m for name, m in cluster.metrics.items()}
        return replace(cluster, metrics=metrics)

    return replace(plan, clusters=tuple(map(reduced, plan.clusters)))
