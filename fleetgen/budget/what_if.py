"""Changes to a fleet whose cost `fleetgen budget` can estimate without an edit of the spec."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import field, replace

from fleetgen.budget.cost import CostEstimate, estimate_cost
from fleetgen.budget.sizing import SeriesLoad
from fleetgen.dataclass import dataclass
from fleetgen.durations import DAY, format_duration
from fleetgen.plan.model import ClusterPlan, Plan
from fleetgen.problems import Check, RefusedError, suggest
from fleetgen.spec.fleet import Cluster, Fleet, Pool, Range
from fleetgen.spec.sections.budgets import BUDGETS
from fleetgen.spec.sections.pod_labels import POD_LABELS, PodLabel
from fleetgen.spec.sections.retention import RETENTION

UNKNOWN_POOL = Check("budget/unknown-pool", "A what-if about a pool that is not there would change nothing.")


@dataclass(frozen=True)
class WhatIf:
    """Hypothetical changes to a fleet. The default changes nothing."""

    # Labels to add to the exporter's series, each with the seconds that one value lasts. None is a pod's lifetime.
    churning: Mapping[str, int | None] = field(default_factory=dict)
    # Labels to add to the exporter's series, each with the number of values that a device has at once.
    multiplying: Mapping[str, int] = field(default_factory=dict)
    pod_labels: Mapping[str, int] = field(default_factory=dict)  # more `pod_labels`, each with its number of values
    interval: int | None = None
    kept: Mapping[str, int] = field(default_factory=dict)  # retention in seconds, by tier
    nodes: Mapping[str, int] = field(default_factory=dict)  # by `pool` or `cluster/pool`
    growth: float | None = None

    def described(self, fleet: Fleet) -> list[str]:
        """Each change as a clause that can follow "What if"."""
        return [
            *(
                f"`{name}` changes every {format_duration(self._lasts(fleet, name))} on each device"
                for name in self.churning
            ),
            *(f"`{name}` has {count:,} values on each device" for name, count in self.multiplying.items()),
            *(f"the pod label `{key}` has {count:,} values" for key, count in self.pod_labels.items()),
            *([f"the interval is {format_duration(self.interval)}"] if self.interval else []),
            *(f"{tier} is kept for {format_duration(seconds)}" for tier, seconds in self.kept.items()),
            *(f"`{pool}` has {count:,} nodes" for pool, count in self.nodes.items()),
            *([f"each pool is {self.growth:g} times as large"] if self.growth else []),
        ]

    def _lasts(self, fleet: Fleet, label: str) -> int:
        return self.churning[label] or BUDGETS.of(fleet).assume.pod_lifetime

    def fleet(self, fleet: Fleet) -> Fleet:
        """The fleet that the spec would describe with these changes."""
        pool_names = [name for c in fleet.clusters for pool in c.pools for name in (pool.name, f"{c.name}/{pool.name}")]
        if unknown := [name for name in self.nodes if name not in pool_names]:
            raise RefusedError(
                *(UNKNOWN_POOL(None, f"there is no pool `{n}`", suggest(n, pool_names)) for n in unknown)
            )
        retention, clusters = RETENTION.of(fleet), tuple(map(self._cluster, fleet.clusters))
        if self.kept.keys() - {"raw"} and not retention.backend:  # a long-term tier needs a backend
            retention = replace(retention, backend="prometheus")
        labels = (*POD_LABELS.of(fleet), *(PodLabel(key, count, None) for key, count in self.pod_labels.items()))
        budgets = BUDGETS.of(fleet)
        measured = {  # a measured `base_series` is scaled by the number of cards
            new.name: round(series * _cards(new) / max(1, _cards(old)))
            for old, new in zip(fleet.clusters, clusters, strict=True)
            if (series := budgets.assume.base_series.get(old.name)) is not None and _cards(new) != _cards(old)
        }
        assume = replace(budgets.assume, base_series={**budgets.assume.base_series, **measured})
        settings = {
            BUDGETS.key: replace(budgets, assume=assume),
            POD_LABELS.key: tuple({label.label: label for label in labels}.values()),
            RETENTION.key: replace(
                retention,
                kept={**retention.kept, **self.kept},
                kept_at={tier: at for tier, at in retention.kept_at.items() if tier not in self.kept},
            ),
        }
        interval = self.interval or fleet.interval
        return replace(fleet, clusters=clusters, interval=interval, settings={**fleet.settings, **settings})

    def _cluster(self, cluster: Cluster) -> Cluster:
        def resized(pool: Pool) -> Pool:
            given = self.nodes.get(f"{cluster.name}/{pool.name}", self.nodes.get(pool.name, pool.nodes.max))
            largest = round(given * (self.growth or 1))
            return replace(pool, nodes=Range(largest if pool.nodes.fixed else min(pool.nodes.min, largest), largest))

        return replace(cluster, pools=tuple(map(resized, cluster.pools)))

    def priced(self, plan: Plan) -> tuple[Plan, CostEstimate]:
        """The plan with the added labels on the exporter's series, and its cost. No record keeps those labels."""
        plan = replace(plan, clusters=tuple(map(self._with_added_labels, plan.clusters)))
        churn = {
            cluster.name: [
                SeriesLoad(
                    f"label {name}", 0, "estimate", churn=_field_series(cluster) * DAY / self._lasts(plan.fleet, name)
                )
                for name in self.churning
            ]
            for cluster in plan.clusters
        }
        return plan, estimate_cost(plan, churn)

    def _with_added_labels(self, cluster: ClusterPlan) -> ClusterPlan:
        factor, added = math.prod(self.multiplying.values()), {*self.churning, *self.multiplying}
        of_exporters = cluster.exporter_metrics
        fields = {
            name: replace(stored, series=stored.series * factor, labels=stored.labels | added)
            for name, stored in cluster.metrics.items()
            if stored.declared in of_exporters
        }
        return replace(cluster, metrics={**cluster.metrics, **fields})


def _cards(cluster: Cluster) -> int:
    return sum(pool.cards for pool in cluster.pools)


def _field_series(cluster: ClusterPlan) -> int:
    return sum(cluster.metrics[field.name].series for field in cluster.exporter_metrics)
