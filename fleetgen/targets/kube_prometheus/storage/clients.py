"""The resource requests and remote writes of each cluster's Prometheus."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.budget.sizing import cluster_sizing
from fleetgen.plan.model import Plan
from fleetgen.plan.remote_write import remote_writes
from fleetgen.spec.stack import STACK_CHART
from fleetgen.targets.artifacts import Artifact, Data, Values
from fleetgen.targets.kube_prometheus.storage.common import remote_write, write_secrets


def artifacts(plan: Plan) -> Iterator[Artifact]:
    for cluster in plan.kube_prometheus_clusters:
        spec: Data = {}
        if cluster.context.cluster.stack.managed:
            spec["resources"] = {"requests": cluster_sizing(cluster).requests}
        if writes := list(remote_writes(plan, cluster)):
            spec["remoteWrite"] = [remote_write(plan, write, cluster) for write in writes]
            yield from write_secrets(plan, writes, cluster)
        if spec:
            yield Values(cluster.name, STACK_CHART, {"prometheus": {"prometheusSpec": spec}})
