"""The resource requests and remote writes of each cluster's Prometheus."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.budget.sizing import cluster_sizing
from fleetgen.checks.values.quantities import amount
from fleetgen.plan.model import ClusterPlan, Plan
from fleetgen.plan.remote_write import remote_writes
from fleetgen.spec.stack import STACK_CHART
from fleetgen.targets.artifacts import Artifact, Data, Values
from fleetgen.targets.kube_prometheus.storage.common import remote_write, write_secrets


def artifacts(plan: Plan) -> Iterator[Artifact]:
    for cluster in plan.kube_prometheus_clusters:
        spec: Data = {}
        if cluster.context.cluster.stack.managed:
            spec["resources"] = {"requests": _requests(cluster)}
        if writes := list(remote_writes(plan, cluster)):
            spec["remoteWrite"] = [remote_write(plan, write, cluster) for write in writes]
            yield from write_secrets(plan, writes, cluster)
        if spec:
            yield Values(cluster.name, STACK_CHART, {"prometheus": {"prometheusSpec": spec}})


def _requests(cluster: ClusterPlan) -> dict[str, str]:
    """The estimate, or the user's limit where that is lower, since Kubernetes refuses a request above its limit."""
    requests = cluster_sizing(cluster).requests
    for name, request in requests.items():
        limit = cluster.context.cluster.stack.raw.last(f"prometheus.prometheusSpec.resources.limits.{name}")
        if limit and 0 < amount(limit.scalar) < amount(request):
            requests[name] = str(limit.scalar)
    return requests
