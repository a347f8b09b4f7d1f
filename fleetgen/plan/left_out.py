"""What a cluster goes without because a source does not publish a metric there."""

from __future__ import annotations

from fleetgen.model import Metric
from fleetgen.plan.model import ClusterPlan, Plan


def losses(plan: Plan, cluster: ClusterPlan) -> dict[tuple[Metric, ...], list[str]]:
    """The names of the records, alerts and panels that are left out, by the metrics that would bring them back."""
    lost = {entry.name: entry.metrics for entry in cluster.left_out}
    if missing := lost | {metric.name: (metric,) for metric in cluster.unpublished}:
        gone = {*missing, *cluster.absent} - {"ALERTS"}  # another vendor's records are no fallback here
        for panel in (panel for dashboard in plan.dashboards for panel in (*dashboard.panels, *dashboard.dropped)):
            if not any(query.can_answer(lambda name: name not in gone) for query in panel.parsed):
                causes = (m for query in panel.parsed for name in query.metrics for m in missing.get(name, ()))
                lost[f'the panel "{panel.declared.title}"'] = tuple(dict.fromkeys(causes))
    by_metrics: dict[tuple[Metric, ...], list[str]] = {}
    for name, metrics in lost.items():
        if metrics:
            by_metrics.setdefault(metrics, []).append(name)
    return by_metrics
