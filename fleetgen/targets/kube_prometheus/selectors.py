"""Finds selectors, in the user's values, that would make the stack ignore our objects, or take the hub's."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from fleetgen.plan.model import Plan
from fleetgen.problems import Check, Problem
from fleetgen.spec.fleet import Cluster
from fleetgen.spec.sections.hub import HUB, Hub
from fleetgen.spec.stack import SELECTORS, Stack
from fleetgen.spec.value import Value
from fleetgen.targets.artifacts import Deployment
from fleetgen.targets.kubernetes import MANAGED_BY, NAMESPACE_NAME_LABEL

UNSELECTED = Check(
    "values/unselected", "The stack ignores a monitor or rule that it does not select, and reports nothing."
)
MAY_MISS = Check(
    "values/may-not-select",
    "A selector in your values may make the stack ignore a monitor or rule that the output needs.",
    warning=True,
)
TWICE = Check(
    "hub/selects-all",
    "A cluster's Prometheus that evaluates the fleet's rules sees one cluster only, and pages for each of the others.",
)

_CHART_LABELS = ("app.kubernetes.io/", "helm.sh/")  # the prefixes of the labels that a chart gives all its objects


def unselected(plan: Plan, deployment: Deployment) -> Iterator[Problem]:
    """The problems with the stack's selectors, for the kinds of object that the deployment has."""
    for cluster in (own.context.cluster for own in plan.kube_prometheus_clusters):
        kinds = {entry["kind"] for entry in deployment.objects_in(plan.fleet, cluster)}
        for kind in (kind for kind in SELECTORS if kind in kinds):
            yield from _of_kind(cluster, kind)
            yield from _unsure(cluster.stack, kind)
        yield from _state_metrics_monitor(cluster.stack)
    if (hub := HUB.of(plan.fleet)) and len(plan.clusters) > 1 and plan.hub.context.cluster.stack.kube_prometheus:
        yield from _selects_fleet_rules(plan.hub.context.cluster.stack, hub)


def _selects_fleet_rules(stack: Stack, hub: Hub) -> Iterator[Problem]:
    key, labels = f"{SELECTORS['PrometheusRule']}Selector", {**MANAGED_BY, **hub.rule_labels}
    given = [found for found in stack.raw.find(key) if found.data]
    by_release = stack.raw.last(f"{key}NilUsesHelmValues")
    too_wide = None  # the Helm value that makes the stack select the fleet's rules
    if not given and by_release and not by_release.scalar:
        too_wide = by_release
    elif given and "{{" not in str([found.data for found in given]):
        if any(_unmet(stack, key, labels)):
            return
        too_wide = given[-1]
    cause = f"the Prometheus of {hub.cluster} would select the fleet's rules too"
    if stack.labels.items() <= labels.items():
        yield TWICE(hub.at, cause, "Make `hub.rule_labels` labels that its `ruleSelector` does not match.")
    elif too_wide:
        label, value = next(iter(hub.rule_labels.items()))
        fix = f'Add `{{key: {label}, operator: NotIn, values: ["{value}"]}}` to `{key}.matchExpressions`.'
        yield TWICE(too_wide.at, cause, fix)


def _of_kind(cluster: Cluster, kind: str) -> Iterator[Problem]:
    stack, key = cluster.stack, SELECTORS[kind]
    ours = ", ".join(f"{label}: {value}" for label, value in stack.labels.items())
    for value, label in _unmet(stack, f"{key}Selector", {**MANAGED_BY, **stack.labels}):
        cause = f"your `{key}Selector` turns away each {kind} of the output by `{label}`; they have `{ours}`"
        yield UNSELECTED(value.at, cause, "Give labels that it selects in `stack.labels`.")
    for value, label in _unmet(stack, f"{key}NamespaceSelector", {NAMESPACE_NAME_LABEL: stack.namespace}):
        if label == NAMESPACE_NAME_LABEL:  # we do not know a namespace's other labels
            cause = f"your `{key}NamespaceSelector` leaves out `{stack.namespace}`, where the output puts each {kind}"
            yield UNSELECTED(value.at, cause, "Add that namespace to it.")
    by_release = stack.raw.last(f"{key}SelectorNilUsesHelmValues")
    default = not any(found.data for found in stack.raw.find(f"{key}Selector")) and (
        not by_release or by_release.scalar
    )
    values_known = kind != "AlertmanagerConfig" and (stack.managed or stack.raw.paths)
    if default and values_known and stack.labels.get("release") != stack.release:
        cause = f"with your values the stack takes a {kind} only with `release: {stack.release}`, and not with `{ours}`"
        yield UNSELECTED(cluster.at, cause, f"Add `release: {stack.release}` to `stack.labels`.")


def _unsure(stack: Stack, kind: str) -> Iterator[Problem]:
    """The selectors that ask for a label of the namespace, or that bypass the chart's keys."""
    key = SELECTORS[kind]
    own_name = {NAMESPACE_NAME_LABEL: stack.namespace}
    if stack.managed:  # the install steps create the namespace, with only the label `name` that Helm gives it
        for value, label in _unmet(stack, f"{key}NamespaceSelector", own_name | {"name": stack.namespace}):
            if label != NAMESPACE_NAME_LABEL:
                cause = f"your `{key}NamespaceSelector` asks for `{label}`, so no {kind} of the output is selected"
                yield MAY_MISS(value.at, f"{cause} until `{stack.namespace}` has it", "Label that namespace.")
    server, _, name = key.rpartition(".")
    for suffix, labels in (("Selector", {**MANAGED_BY, **stack.labels}), ("NamespaceSelector", own_name)):
        path = f"{server}.additionalConfig.{name}{suffix}"
        for value, label in _unmet(stack, path, labels):
            cause = f"your `{path}` outranks the chart's selector, and may turn away each {kind} by `{label}`"
            yield MAY_MISS(value.at, cause, f"Move it to `{key}{suffix}`, where it is checked.")


def _state_metrics_monitor(stack: Stack) -> Iterator[Problem]:
    """A selector may take the output's monitors, and leave out the chart's own for kube-state-metrics."""
    raw, key, chart = stack.raw, f"{SELECTORS['ServiceMonitor']}Selector", "kube-state-metrics"
    switches = (raw.last(path) for path in ("kubeStateMetrics.enabled", f"{chart}.prometheus.monitor.enabled"))
    if any(switch and switch.scalar is False for switch in switches):
        return
    added = (
        found
        for path in ("customLabels", "prometheus.monitor.additionalLabels")
        for found in raw.find(f"{chart}.{path}")
    )
    labels = {label: str(value.scalar) for found in added for label, value in found.items()}
    if "{{" in str(labels):
        return
    release_label, by_release = raw.last(f"{chart}.releaseLabel"), raw.last(f"{key}NilUsesHelmValues")
    if not release_label or release_label.scalar:
        labels = {"release": stack.release} | labels
    unmet = [(value, label) for value, label in _unmet(stack, key, labels) if not label.startswith(_CHART_LABELS)]
    default = not any(found.data for found in raw.find(key)) and (not by_release or by_release.scalar)
    if default and release_label and "release" not in labels:
        unmet.append((release_label, "release"))
    for value, label in unmet:
        cause = f"the stack turns away its own monitor of kube-state-metrics by `{label}`, so the ledger is empty"
        yield MAY_MISS(value.at, cause, f"Give it that label in `{chart}.prometheus.monitor.additionalLabels`.")


def _unmet(stack: Stack, selector: str, labels: Mapping[str, str]) -> Iterator[tuple[Value, str]]:
    """Each requirement that the labels fail, with its key. One that holds a Helm template is not judged."""
    wanted = {key: value for found in stack.raw.find(f"{selector}.matchLabels") for key, value in found.items()}
    for key, value in wanted.items():
        if value.scalar is not None and "{{" not in str(value.scalar) and labels.get(key) != str(value.scalar):
            yield value, key
    for term in stack.raw.entries(f"{selector}.matchExpressions"):
        key, values = str(term["key"].scalar), [str(value.scalar) for value in term["values"]]
        holds = {"In": labels.get(key) in values, "NotIn": labels.get(key) not in values}
        holds |= {"Exists": key in labels, "DoesNotExist": key not in labels}
        if not holds.get(term["operator"].scalar, True) and "{{" not in "".join(values):
            yield term, key
