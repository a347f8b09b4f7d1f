"""The resource requests and remote writes of each cluster's Prometheus."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.budget.sizing import cluster_sizing
from fleetgen.model.storage import stores
from fleetgen.plan.model import ClusterPlan, Plan
from fleetgen.plan.remote_write import remote_writes
from fleetgen.spec.auth import Auth
from fleetgen.spec.sections.hub import HUB
from fleetgen.spec.sections.retention import RETENTION
from fleetgen.spec.stack import STACK_CHART
from fleetgen.targets.artifacts import Artifact, Data, Step, Values
from fleetgen.targets.kube_prometheus.storage.common import remote_write


def artifacts(plan: Plan) -> Iterator[Artifact]:
    for cluster in plan.kube_prometheus_clusters:
        spec: Data = {}
        if cluster.context.cluster.stack.managed:
            spec["resources"] = {"requests": cluster_sizing(cluster).requests}
        if writes := [remote_write(plan, write, cluster) for write in remote_writes(plan, cluster)]:
            spec["remoteWrite"] = writes
            yield from _secrets(plan, cluster)
        if spec:
            yield Values(cluster.name, STACK_CHART, {"prometheus": {"prometheusSpec": spec}})


def _secrets(plan: Plan, cluster: ClusterPlan) -> Iterator[Step]:
    hub, remote = HUB.of(plan.fleet), RETENTION.of(plan.fleet).remote
    used: list[Auth] = [remote.auth] if remote else []
    if hub and hub.cluster != cluster.name and stores(plan.fleet).tier_servers:
        used.append(hub.auth)
    if lines := [f"- `{ref.key}` in `{ref.secret}`: the {what}" for auth in used for what, ref in auth.items()]:
        text = f"Prometheus cannot be configured until these are in `{cluster.context.cluster.stack.namespace}`:"
        yield Step(cluster.name, 10, "Create the Secrets for remote write", "\n".join([text, "", *lines]))
