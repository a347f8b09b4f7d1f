"""The plain target: the files of a Prometheus, an Alertmanager and a Grafana that run without the operator."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.plan.model import Plan
from fleetgen.targets.artifacts import Artifact
from fleetgen.targets.plain import alertmanager, grafana, prometheus, rights, state_metrics, steps


def artifacts(plan: Plan) -> Iterator[Artifact]:
    for cluster in plan.clusters_on("plain"):
        for module in (rights, state_metrics, steps, prometheus, alertmanager, grafana):
            yield from module.artifacts(plan, cluster)
