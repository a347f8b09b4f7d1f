"""The README's step on the sources that the user installs."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.plan.model import ClusterPlan
from fleetgen.targets.artifacts import Step


def sources_step(cluster: ClusterPlan) -> Iterator[Step]:
    if rows := [f"- `{s.name}`: {s.declared.prerequisites}" for s in cluster.scrapes if s.declared.prerequisites]:
        on_alloy, installs = cluster.context.cluster.stack.mode == "alloy", "does not install them"
        if on_alloy and any(scrape.declared.node_exporter for scrape in cluster.scrapes):
            installs = "installs only node-exporter"
        text = f"fleetgen scrapes these sources and {installs}. Each raises an alert while it is missing."
        yield Step(cluster.name, 35, "Have the other sources ready", "\n".join([text, "", *rows]))
