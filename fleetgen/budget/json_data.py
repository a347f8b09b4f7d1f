"""budget.json."""

from __future__ import annotations

from typing import Any

from fleetgen.budget.cost import ClusterCost, CostEstimate, team_series
from fleetgen.budget.sizing import SeriesLoad, Sizing
from fleetgen.durations import format_duration
from fleetgen.spec.fleet import Fleet
from fleetgen.spec.sections.budgets import BUDGETS

Data = dict[str, Any]
ESTIMATES = ("churn_per_day", "memory_bytes", "disk_bytes", "dollars_per_month", "cost_share", "teams")


def budget_data(fleet: Fleet, whole: CostEstimate) -> Data:
    budgets = BUDGETS.of(fleet)
    return {
        "clusters": {cluster.plan.name: _cluster(whole, cluster) for cluster in whole.clusters},
        "fleet": {
            "dollars_per_month": round(whole.dollars, 2),
            "gpu_dollars_per_month": round(whole.gpu_dollars, 2),
            "unpriced_gpus": whole.unpriced,
            "cost_share": _share(whole.share),
        },
        "always_estimates": ESTIMATES,
        "assume": vars(budgets.assume) | {"pod_lifetime": format_duration(budgets.assume.pod_lifetime)},
        "prices": vars(budgets.prices),
    }


def _share(share: float | None) -> float | None:
    return share and float(f"{share:.3g}")


def _line(line: SeriesLoad) -> Data:
    return {
        "series": line.series,
        "basis": line.basis,
        "churn_per_day": round(line.churn),
        "samples_per_second": round(line.samples, 1),
    }


def _capacity(needs: Sizing, share: float | None) -> Data:
    sizes = {
        "retention": needs.retention and format_duration(needs.retention),
        "memory_bytes": round(needs.memory_bytes),
        "disk_bytes": round(needs.disk_bytes),
        "requests": needs.memory_mib and needs.requests,
        "volume_gib": needs.volume_gib,
    }
    return {
        **_line(needs.total),
        **{key: value for key, value in sizes.items() if value},
        "dollars_per_month": round(needs.dollars, 2),
        "cost_share": _share(share),
        "sources": {line.source: _line(line) for line in needs.lines},
    }


def _cluster(whole: CostEstimate, cluster: ClusterCost) -> Data:
    metrics = cluster.plan.metrics
    return {
        **_capacity(cluster.raw, whole.share_of(cluster, cluster.raw)),
        "gpu_dollars_per_month": round(cluster.gpu_dollars, 2),
        "tiers": {tier: _capacity(needs, whole.share_of(cluster, needs)) for tier, needs in cluster.tiers.items()},
        "teams": team_series(cluster.plan),
        "metrics": {name: metrics[name].series for name in sorted(metrics)},
    }
