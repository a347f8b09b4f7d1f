"""The series that fleetgen has come to store since its first release, which must not refuse a spec that fitted then."""

from __future__ import annotations

from dataclasses import replace

from fleetgen.plan.later_names import LATER_METRICS, LATER_RECORDS
from fleetgen.plan.model import ClusterPlan, Plan


def _added(cluster: ClusterPlan) -> set[str]:
    """The later records, and the later metrics that are collected because a built-in rule reads them."""
    read = {name for rule in cluster.rules if not rule.declared.custom for name in rule.query.metrics}
    later = LATER_RECORDS | (LATER_METRICS & read)
    return {name for name, stored in cluster.metrics.items() if name in later and not stored.in_stack}


def added_series(cluster: ClusterPlan) -> int:
    return sum(cluster.metrics[name].series for name in _added(cluster))


def without_additions(plan: Plan) -> Plan:
    """The plan with no series of the added metrics, for estimating it as the first release did."""

    def reduced(cluster: ClusterPlan) -> ClusterPlan:
        emptied = {name: replace(cluster.metrics[name], series=0) for name in _added(cluster)}
        return replace(cluster, metrics={**cluster.metrics, **emptied})

    return replace(plan, clusters=tuple(map(reduced, plan.clusters)))
