"""The Alloy target: values for Grafana's k8s-monitoring chart."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.plan.model import Plan
from fleetgen.targets.artifacts import Artifact
from fleetgen.targets.readme.check import check_step


def artifacts(plan: Plan) -> Iterator[Artifact]:
    for cluster in plan.clusters_on("alloy"):
        yield check_step(cluster.context.cluster, "in your Prometheus")
