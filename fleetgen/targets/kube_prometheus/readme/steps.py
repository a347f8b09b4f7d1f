"""The steps that apply the manifests and check the result."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen import names
from fleetgen.model.storage import hub_clusters
from fleetgen.plan.model import Plan
from fleetgen.spec.sections.hub import HUB
from fleetgen.targets.artifacts import GOOD_TO_KNOW, Artifact, Note, Step

_SELECTOR_WARNING = (
    "**If your Prometheus selects every PrometheusRule, first have its `ruleSelector` leave out those in "
    "`fleet/manifests`**, or it pages for each other cluster as silent. Name your values in `stack.values_files` to "
    "have that checked."
)


def artifacts(plan: Plan) -> Iterator[Artifact]:
    for cluster in plan.fleet.clusters:
        namespace = cluster.stack.namespace
        apply = f"kubectl apply --server-side --namespace {namespace} -k"
        yield Step(
            cluster.name,
            40,
            "Apply the monitor and the rules",
            "",
            (f"{apply} {names.folder(cluster.name)}/manifests",),
        )
        if cluster in hub_clusters(plan.fleet):
            values_unknown = not (cluster.stack.managed or cluster.stack.raw.paths)
            text = _SELECTOR_WARNING if values_unknown and HUB.of(plan.fleet) and len(plan.clusters) > 1 else ""
            yield Step(cluster.name, 50, "Apply the fleet's rules and dashboards", text, (f"{apply} fleet/manifests",))
        service = f"service/{cluster.stack.service_prefix}-prometheus"
        where, commands = "at <http://localhost:9090>", [f"kubectl port-forward --namespace {namespace} {service} 9090"]
        if cluster.stack.own_url:
            where, commands = "in your Prometheus", []
        text = (
            f"After two minutes, `cluster:gpus_installed:sum` and `cluster:gpus_reporting:sum` {where} should both be "
            "your number of physical cards. If they are not, `fleetgen doctor SPEC --prometheus URL` finds the layer "
            "where the metrics stop."
        )
        if not all(pool.allocation.has_exporter for pool in cluster.pools):
            text += " The second figure lacks the cards that go to virtual machines, as no exporter sees them."
        yield Step(cluster.name, 90, "Check it", text, tuple(commands))
    if not HUB.of(plan.fleet):
        yield Note(
            GOOD_TO_KNOW, 'The spec has no `hub`, so `fleet/` goes to every cluster, and "fleet" means that cluster.'
        )
    yield Note(
        GOOD_TO_KNOW,
        "GPUs handed out by Dynamic Resource Allocation are counted only in a pool with `allocation: dra`.",
    )
