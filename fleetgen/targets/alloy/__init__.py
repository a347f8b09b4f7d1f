"""The Alloy target: values for Grafana's k8s-monitoring chart, and the monitors that it reads. It emits no rule."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.plan.model import Plan
from fleetgen.spec.sections.alloy import ALLOY_CHART
from fleetgen.targets.alloy.charts import crds_release, crds_values
from fleetgen.targets.alloy.components import device_scrapes
from fleetgen.targets.alloy.steps import steps
from fleetgen.targets.alloy.values import values
from fleetgen.targets.artifacts import Artifact, Values
from fleetgen.targets.kube_prometheus.monitors import monitor_manifest
from fleetgen.targets.readme.sources import sources_step


def artifacts(plan: Plan) -> Iterator[Artifact]:
    for cluster in plan.clusters_on("alloy"):
        yield from (Values(cluster.name, ALLOY_CHART, part) for part in values(plan, cluster))
        devices = device_scrapes(cluster)
        yield from (monitor_manifest(cluster, scrape) for scrape in cluster.scrapes if scrape not in devices)
        # Whoever has that feature on has its CRDs.
        has_crds = (
            enabled := cluster.context.cluster.stack.raw.last("prometheusOperatorObjects.enabled")
        ) and enabled.data
        if not has_crds:
            yield Values(cluster.name, crds_release(cluster.context).values, crds_values())
        yield from steps(cluster, installs_crds=not has_crds)
        yield from sources_step(cluster)
