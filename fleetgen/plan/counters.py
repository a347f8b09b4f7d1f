"""The exporter's counters file, and what is lost where it lacks a field."""

from __future__ import annotations

from dataclasses import dataclass

from fleetgen.model import Field
from fleetgen.plan.model import ClusterPlan, Plan
from fleetgen.vendors.nvidia.exporter.counters import Counter
from fleetgen.vendors.nvidia.exporter.versions import fields


def counters_file(cluster: ClusterPlan) -> list[Counter]:
    """The rows that stay for their present readers, and one for each other field that is read."""
    exporter = cluster.context.exporter
    added = [Counter(f.name, f.kind, f.help) for f in cluster.fields if not exporter.row(fields()[f.name])]
    return [*exporter.staying, *added]


def renamed_fields(cluster: ClusterPlan) -> dict[str, str]:
    """From the name that the exporter gives a field to the one that the rules read, where they differ."""
    rows = ((cluster.context.exporter.row(fields()[field.name]), field) for field in cluster.fields)
    return {row.name: field.name for row, field in rows if row and row.name != field.name}


@dataclass(frozen=True)
class Loss:
    """What is left out for want of some fields."""

    rows: tuple[Counter, ...]  # that would bring it back
    names: tuple[str, ...]  # of records, alerts and panels
    accepted: bool  # the exporter is sure to start with those rows


def losses(plan: Plan, cluster: ClusterPlan) -> list[Loss]:
    exporter = cluster.context.exporter
    wanting = {entry.name: entry.fields for entry in cluster.left_out}
    lost = dict(wanting)
    wanting |= {f.name: (f,) for f in cluster.declared(Field) if not exporter.reports(fields()[f.name])}
    for dashboard in plan.dashboards if wanting else ():
        for panel in (*dashboard.panels, *dashboard.dropped):
            if not any(query.can_answer(lambda name: name not in wanting) for query in panel.parsed):
                behind = (field for query in panel.parsed for name in query.metrics for field in wanting.get(name, ()))
                lost[f'the panel "{panel.declared.title}"'] = tuple(dict.fromkeys(behind))
    by_rows: dict[tuple[Counter, ...], list[str]] = {}
    for name, its in lost.items():
        by_rows.setdefault(tuple(Counter(f.name, f.kind, f.help) for f in its), []).append(name)
    return [
        Loss(rows, tuple(names), all(exporter.accepts(fields()[row.name]) for row in rows))
        for rows, names in by_rows.items()
        if rows
    ]
