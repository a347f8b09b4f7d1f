"""The rule groups as PrometheusRules."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from fleetgen import names
from fleetgen.model.storage import hub_namespace
from fleetgen.plan.model import Plan, RuleGroup
from fleetgen.plan.rule_format import group_data
from fleetgen.spec.sections.hub import HUB
from fleetgen.spec.sections.retention import RETENTION
from fleetgen.targets.artifacts import Artifact, Data, Manifest
from fleetgen.targets.kube_prometheus.scope import installs_fleet
from fleetgen.targets.kubernetes import kube_object


def artifacts(plan: Plan) -> Iterator[Artifact]:
    for cluster in plan.kube_prometheus_clusters:
        stack = cluster.context.cluster.stack
        for group in cluster.groups:
            yield Manifest(cluster.name, f"rules-{group.file}", (_rule(group, stack.namespace, stack.labels),))
    if installs_fleet(plan.fleet):
        yield from _fleet_rules(plan)


def _fleet_rules(plan: Plan) -> Iterator[Manifest]:
    # Without a hub, the same folder goes to stacks that may select by different labels: one copy for each.
    of_stacks = {str(cluster.stack.labels): cluster.stack.labels for cluster in plan.fleet.clusters}
    selectors = [hub.rule_labels] if (hub := HUB.of(plan.fleet)) else list(of_stacks.values())
    # Thanos' ruler would stop evaluating while the store gateway is down, although the rules read only recent data.
    more = {"partial_response_strategy": "warn"} if hub and RETENTION.of(plan.fleet).backend == "thanos" else {}
    for group in plan.hub.groups:
        copies = (_rule(group, hub_namespace(plan.fleet), labels, n, more) for n, labels in enumerate(selectors))
        yield Manifest(None, f"rules-{group.file}", tuple(copies))


def _rule(
    group: RuleGroup, namespace: str | None, labels: Mapping[str, str], copy: int = 0, more: Data | None = None
) -> Data:
    name = names.slug(group.name.replace(".", "-") + (f"-{copy + 1}" if copy else ""))
    spec = {"groups": [{**group_data(group), **(more or {})}]}
    return kube_object("monitoring.coreos.com/v1", "PrometheusRule", name, namespace, labels, spec=spec)
