"""The README's coverage matrix: each kind of telemetry, and what collects it in each cluster."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.discovery import declared
from fleetgen.model.evidence import TelemetryCategory
from fleetgen.plan.model import Plan
from fleetgen.targets.artifacts import Artifact, Note


def artifacts(plan: Plan) -> Iterator[Artifact]:
    rows = ["| Telemetry | Collected | From |", "|---|---|---|"]
    for category in sorted(declared("fleetgen.packs", TelemetryCategory), key=lambda category: category.order):
        clusters: dict[str, list[str]] = {}
        for cluster in plan.clusters:
            if source := category.source(cluster.context):
                clusters.setdefault(source, []).append(f"`{cluster.name}`")
        for source, names in clusters.items():
            where = "Yes" if len(names) == len(plan.clusters) else f"In {', '.join(names)}"
            rows.append(f"| {category.title} | {where} | {source} |")
        if not clusters:
            state, hint = ("No", f"Set `{category.key}` on a cluster") if category.key else ("Not covered", "")
            rows.append(f"| {category.title} | {state} | {hint} |")
    yield Note("Coverage", "\n".join(rows))
