"""Refuses selectors, in the user's values, that would make the stack ignore our objects, or take the hub's."""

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
TWICE = Check(
    "hub/selects-all",
    "A cluster's Prometheus that evaluates the fleet's rules sees one cluster only, and pages for each of the others.",
)


def unselected(plan: Plan, deployment: Deployment) -> Iterator[Problem]:
    """The problems with the stack's selectors, for the kinds of object that the deployment has."""
    for cluster in plan.fleet.clusters:
        kinds = {entry["kind"] for entry in deployment.objects_in(plan.fleet, cluster)}
        for kind in (kind for kind in SELECTORS if kind in kinds):
            yield from _of_kind(cluster, kind)
    if (hub := HUB.of(plan.fleet)) and len(plan.clusters) > 1:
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
