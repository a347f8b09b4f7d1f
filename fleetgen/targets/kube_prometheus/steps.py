"""The steps that apply the manifests and check the result."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.model.storage import hub_clusters
from fleetgen.plan.model import Plan
from fleetgen.spec.sections.hub import HUB
from fleetgen.targets.artifacts import Artifact, Step, manifests_folder
from fleetgen.targets.readme.check import check_step

_SELECTOR_WARNING = (
    "**If your Prometheus selects every PrometheusRule, first have its `ruleSelector` leave out those in "
    "`fleet/manifests`**, or it pages for each other cluster as silent. Name your values in `stack.values_files` to "
    "have that checked."
)


def artifacts(plan: Plan) -> Iterator[Artifact]:
    for cluster in (own.context.cluster for own in plan.kube_prometheus_clusters):
        namespace = cluster.stack.namespace
        own, shared = manifests_folder(cluster.name), manifests_folder(None)
        apply = f"kubectl apply --server-side --namespace {namespace} -k"
        yield Step(
            cluster.name,
            40,
            "Apply the monitor and the rules",
            "",
            (f"{apply} {own}",),
            applies={own: namespace},
        )
        if cluster in hub_clusters(plan.fleet):
            values_unknown = not (cluster.stack.managed or cluster.stack.raw.paths)
            text = _SELECTOR_WARNING if values_unknown and HUB.of(plan.fleet) and len(plan.clusters) > 1 else ""
            yield Step(
                cluster.name,
                50,
                "Apply the fleet's rules and dashboards",
                text,
                (f"{apply} {shared}",),
                applies={shared: namespace},
            )
        service = f"service/{cluster.stack.service_prefix}-prometheus"
        where, commands = "at <http://localhost:9090>", [f"kubectl port-forward --namespace {namespace} {service} 9090"]
        if cluster.stack.own_url:
            where, commands = "in your Prometheus", []
        yield check_step(cluster, where, *commands)
