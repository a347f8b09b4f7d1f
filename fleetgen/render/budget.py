"""budget.json."""

from __future__ import annotations

import json

from fleetgen.plan.capacity import capacity
from fleetgen.plan.model import ClusterPlan, Plan


def budget_json(plan: Plan) -> str:
    return json.dumps({"clusters": {cluster.name: _cluster(cluster) for cluster in plan.clusters}}, indent=2) + "\n"


def _cluster(cluster: ClusterPlan) -> dict[str, object]:
    needs = capacity(cluster)
    return {
        "series": needs.series,
        "sources": {line.source: {"series": line.series, "basis": line.basis} for line in needs.lines},
        "metrics": {name: cluster.metrics[name].series for name in sorted(cluster.metrics)},
    }
