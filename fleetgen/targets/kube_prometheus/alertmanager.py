"""Alertmanager's routes, receivers and inhibitions: as values on our own stack, and as an object on someone else's."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from fleetgen import names
from fleetgen.plan.model import ClusterPlan, Plan
from fleetgen.plan.routing import GROUP_BY, NOBODY, Route, cluster_matcher, inhibitions, routes
from fleetgen.promql.tree import Matcher
from fleetgen.spec.sections.alerts import OWNERS
from fleetgen.spec.sections.receivers import WATCHDOG, Receiver
from fleetgen.spec.stack import STACK_CHART
from fleetgen.targets.alertmanager.configuration import configuration, receivers_of, receivers_secrets, secrets_of
from fleetgen.targets.alertmanager.notifications import receiver_data
from fleetgen.targets.artifacts import GOOD_TO_KNOW, Artifact, Data, Manifest, Note, Values
from fleetgen.targets.kubernetes import kube_object

_OWNERS_REGEX = "|".join(OWNERS)

# Helm replaces lists, so the chart's entries for InfoInhibitor are restated. They spare our alerts, or no team would
# get an `info` alert.
_CHART_ROUTES = [{"receiver": NOBODY, "matchers": ['alertname = "InfoInhibitor"']}]
_CHART_INHIBITIONS = [
    {
        "source_matchers": ["alertname = InfoInhibitor"],
        "target_matchers": ["severity = info", f"owner !~ {_OWNERS_REGEX}"],
        "equal": ["namespace"],
    },
    {"target_matchers": ["alertname = InfoInhibitor"]},
]


def artifacts(plan: Plan) -> Iterator[Artifact]:
    tree, watchdog = list(routes(plan)), WATCHDOG.of(plan.fleet)
    if not tree:
        return
    for cluster in plan.kube_prometheus_clusters:
        managed = cluster.context.cluster.stack.managed
        heartbeat = watchdog.receiver if watchdog and managed else NOBODY
        receivers = receivers_of(plan.fleet, tree, heartbeat)
        secrets = secrets_of(receivers.values())
        if managed:
            values = {
                "config": configuration(
                    cluster, tree, receivers, heartbeat, more_routes=_CHART_ROUTES, more_inhibitions=_CHART_INHIBITIONS
                ),
                "alertmanagerSpec": {"secrets": list(secrets)},
            }
            yield Values(cluster.name, STACK_CHART, {"alertmanager": values})
        else:
            yield from _on_existing_stack(cluster, cluster_matcher(plan.fleet, cluster.name), tree, receivers)
        yield from receivers_secrets(cluster, receivers)


def _on_existing_stack(
    cluster: ClusterPlan, clusters: Matcher, tree: list[Route], receivers: Mapping[str, Receiver]
) -> Iterator[Artifact]:
    ours = Matcher("owner", "=~", _OWNERS_REGEX)

    def matchers(given: Iterable[Matcher]) -> list[Data]:
        return [{"name": matcher.label, "matchType": matcher.operator, "value": matcher.value} for matcher in given]

    def route(given: Route) -> Data:
        data = {"receiver": given.receiver, "matchers": matchers(given.matchers), "groupBy": list(given.group_by)}
        return _without_empty(data | {"routes": [route(child) for child in given.routes]})

    spec = {
        "route": route(Route((ours, clusters), NOBODY, GROUP_BY, tuple(tree))),
        "receivers": [{"name": NOBODY}, *(receiver_data(*entry, as_object=True) for entry in receivers.items())],
        "inhibitRules": [
            {
                "sourceMatch": matchers(rule.source),
                "targetMatch": matchers((*rule.target, ours)),
                "equal": list(rule.equal),
            }
            for rule in inhibitions(cluster)
        ],
    }
    stack, name = cluster.context.cluster.stack, names.object_name("routing")
    config = kube_object(
        "monitoring.coreos.com/v1alpha1", "AlertmanagerConfig", name, stack.namespace, stack.labels, spec=spec
    )
    yield Manifest(cluster.name, "alertmanager-config.yaml", (config,))
    strategy = {"alertmanagerConfigMatcherStrategy": {"type": "OnNamespaceExceptForAlertmanagerNamespace"}}
    yield Values(cluster.name, STACK_CHART, {"alertmanager": {"alertmanagerSpec": strategy}})
    yield Note(
        GOOD_TO_KNOW,
        f"In `{cluster.name}`, an AlertmanagerConfig routes the GPU alerts, and your own routes are left alone. By "
        "default such an object gets only the alerts of its own namespace, so the values lift that limit for every "
        f"AlertmanagerConfig in `{stack.namespace}`. The chart's `InfoInhibitor` rule mutes `info` alerts, teams' too: "
        f"add `owner !~ {_OWNERS_REGEX}` to that inhibition's `target_matchers`.",
    )


def _without_empty(data: Data) -> Data:
    return {key: value for key, value in data.items() if value}
