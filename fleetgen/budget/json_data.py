"""A cost estimate as the data of `budget.json`."""

from __future__ import annotations

from typing import Any

from fleetgen.budget.cost import DOLLARS, ClusterCost, CostEstimate, team_series
from fleetgen.budget.hosted import HOSTED
from fleetgen.budget.sizing import SeriesLoad, Sizing
from fleetgen.durations import MINUTE, format_duration
from fleetgen.spec.fleet import Fleet
from fleetgen.spec.sections.budgets import BUDGETS

Data = dict[str, Any]
ESTIMATES = ("churn_per_day", "memory_bytes", "disk_bytes", "dollars_per_month", "cost_share", "teams")


def budget_data(fleet: Fleet, estimate: CostEstimate) -> Data:
    budgets = BUDGETS.of(fleet)
    return {
        "clusters": {cluster.plan.name: _cluster(estimate, cluster) for cluster in estimate.clusters},
        "fleet": {
            "dollars_per_month": round(estimate.dollars, 2),
            "gpu_dollars_per_month": _gpu_dollars(estimate, estimate.gpu_dollars),
            "unpriced_gpus": estimate.unpriced,
            "cost_share": _share(estimate.share),
        },
        "always_estimates": ESTIMATES,
        "assume": vars(budgets.assume) | {"pod_lifetime": format_duration(budgets.assume.pod_lifetime)},
        "prices": vars(budgets.prices),
    }


def _gpu_dollars(estimate: CostEstimate, dollars: float) -> float | None:
    return round(dollars, 2) if estimate.gpu_currency == DOLLARS else None


def _share(share: float | None) -> float | None:
    return share and float(f"{share:.3g}")


def _load(load: SeriesLoad) -> Data:
    return {
        "series": load.series,
        "basis": load.basis,
        "churn_per_day": round(load.churn),
        "samples_per_second": round(load.samples, 1),
    }


def _sizing(sizing: Sizing, share: float | None) -> Data:
    sizes = {
        "retention": sizing.retention and format_duration(sizing.retention),
        "memory_bytes": round(sizing.memory_bytes),
        "disk_bytes": round(sizing.disk_bytes),
        "requests": sizing.memory_mib and sizing.requests,
        "volume_gib": sizing.volume_gib,
        "claim_gib": sizing.claim_gib,
    }
    return {
        **_load(sizing.total),
        **{key: value for key, value in sizes.items() if value},
        **({"points_per_minute": round(sizing.total.samples * MINUTE)} if sizing.tier == HOSTED else {}),
        "dollars_per_month": round(sizing.dollars, 2),
        "cost_share": _share(share),
        "sources": {load.source: _load(load) for load in sizing.loads},
    }


def _cluster(estimate: CostEstimate, cluster: ClusterCost) -> Data:
    metrics = cluster.plan.metrics
    return {
        **_sizing(cluster.raw, estimate.share_of(cluster, cluster.raw)),
        "gpu_dollars_per_month": _gpu_dollars(estimate, cluster.gpu_dollars),
        "tiers": {tier: _sizing(sizing, estimate.share_of(cluster, sizing)) for tier, sizing in cluster.tiers.items()},
        "teams": team_series(cluster.plan),
        "metrics": {name: metrics[name].series for name in sorted(metrics)},
    }
