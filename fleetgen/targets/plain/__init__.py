"""The plain target: the files of a Prometheus and an Alertmanager that run without the operator."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.plan.model import Plan
from fleetgen.targets.artifacts import Artifact
from fleetgen.targets.readme.check import check_step


def artifacts(plan: Plan) -> Iterator[Artifact]:
    for cluster in plan.clusters_on("plain"):
        yield check_step(cluster.context.cluster, "in your Prometheus")
