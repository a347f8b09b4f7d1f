"""The README's step on the sources that the user installs."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.plan.model import ClusterPlan
from fleetgen.targets.artifacts import Step


def sources_step(cluster: ClusterPlan) -> Iterator[Step]:
    if rows := [f"- `{s.name}`: {s.declared.prerequisites}" for s in cluster.scrapes if s.declared.prerequisites]:
        text = "fleetgen scrapes these sources and does not install them. Each raises an alert while it is missing."
        yield Step(cluster.name, 35, "Have the other sources ready", "\n".join([text, "", *rows]))
