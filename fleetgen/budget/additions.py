"""The series that fleetgen has come to store since its first release, which must not refuse a spec that fitted then."""

from __future__ import annotations

from dataclasses import replace

from fleetgen.plan.later_names import LATER_METRICS, LATER_RECORDS
from fleetgen.plan.model import ClusterPlan, Plan, StoredMetric


def _is_added(stored: StoredMetric) -> bool:
    return (stored.name in LATER_RECORDS or stored.name in LATER_METRICS) and not stored.in_stack


def added_series(cluster: ClusterPlan) -> int:
    return sum(stored.series for stored in cluster.metrics.values() if _is_added(stored))


def without_additions(plan: Plan) -> Plan:
    """The plan with no series of the added metrics, for estimating it as the first release did."""

    def reduced(cluster: ClusterPlan) -> ClusterPlan:
        metrics = {name: replace(m, series=0) if _is_added(m) else m for name, m in cluster.metrics.items()}
        return replace(cluster, metrics=metrics)

    return replace(plan, clusters=tuple(map(reduced, plan.clusters)))
