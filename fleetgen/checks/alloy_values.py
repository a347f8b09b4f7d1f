"""Checks the user's own values for k8s-monitoring: what would take away what the rules read, or send it twice."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from fleetgen.checks.guards import Guards, breaks, guarded, is_off, is_on
from fleetgen.checks.stack_values import ELSEWHERE, state_metrics_problems
from fleetgen.checks.stacks import UNSCRAPED
from fleetgen.checks.values.patterns import regex
from fleetgen.durations import format_duration, seconds
from fleetgen.model.queries import CADVISOR
from fleetgen.model.scrapes import Pods, Services
from fleetgen.plan.model import ClusterPlan, Plan
from fleetgen.plan.stack_metrics import state_metrics_read
from fleetgen.problems import Check, Problem
from fleetgen.spec.raw import RawValues
from fleetgen.spec.sections.alloy import (
    COLLECTOR,
    DESTINATION_NAME,
    KERNEL_LOG,
    LOG_COLLECTOR,
    LOG_DESTINATION_NAME,
    destination_of,
)
from fleetgen.spec.sections.budgets import BUDGETS
from fleetgen.spec.value import Value

SENT_TWICE = Check("values/sent-twice", "The chart sends to each destination, and a store bills or refuses the copies.")
NO_COLLECTOR = Check("values/no-collector", "With several collectors, the chart refuses a feature that names none.")
UNBUDGETED = Check(
    "values/unbudgeted", "The host bills the chart's other features too, and fleetgen cannot count them.", warning=True
)

_STATE, _OBJECTS = "telemetryServices.kube-state-metrics", "prometheusOperatorObjects"
_EVERY_POD = "the ledger needs the pods of every namespace"
_GUARDS: Guards = {
    "cluster.nameFrom": (is_on, "the rules need `cluster` to be the cluster's name in the spec"),
    f"collectors.{COLLECTOR}.enabled": (is_off, "that collector scrapes all that the rules read"),
    f"destinations.{DESTINATION_NAME}.disabled": (is_on, "the rules read what is sent there"),
    f"{_STATE}.namespaces": (is_on, _EVERY_POD),
    f"{_STATE}.releaseNamespace": (is_on, _EVERY_POD),
}
_METRIC_FEATURES = ("annotationAutodiscovery", "clusterMetrics", "costMetrics", "hostMetrics", _OBJECTS)
_OURS = ("clusterMetrics", _OBJECTS)  # the generated values name their collector


def problems(plan: Plan) -> Iterator[Problem]:
    for cluster in plan.clusters_on("alloy"):
        stack = cluster.context.cluster.stack
        moved = (lambda value, ours=stack.namespace: value and value != ours, f"the monitors go to `{stack.namespace}`")
        yield from guarded(stack.raw, _GUARDS | {"global.namespaceOverride": moved})
        yield from _cluster_metrics(cluster, stack.raw)
        for kind, discovery in (("serviceMonitors", Services), ("podMonitors", Pods)):
            sources = [scrape.source for scrape in cluster.scrapes if isinstance(scrape.declared.discovery, discovery)]
            read = [name for source in sources for name in cluster.read_from(source)]
            yield from _monitors(cluster, stack.raw, f"{_OBJECTS}.{kind}", read) if sources else ()
        yield from _destinations(cluster, stack.raw)
        yield from _features(cluster, stack.raw)
        yield from _unscraped(cluster, stack.raw)


def _excluded(raw: RawValues, part: str, read: Sequence[str]) -> Iterator[Problem]:
    path = f"{part}.metricsTuning.excludeMetrics"
    for entry in raw.entries(path):
        if (pattern := regex(entry.scalar)) and (hit := [name for name in read if pattern.fullmatch(name)]):
            yield breaks(entry, path, f"fleetgen reads {', '.join(hit)}", "Narrow this entry.")


def _cluster_metrics(cluster: ClusterPlan, raw: RawValues) -> Iterator[Problem]:
    containers = cluster.read_from(CADVISOR)
    longest = max(cluster.context.fleet.interval, cluster.context.fleet.window // 4)
    for name, read in (("kube-state-metrics", state_metrics_read(cluster)), ("cadvisor", containers)):
        if read:
            slow = (
                lambda value: (seconds(str(value)) or 0) > longest,
                f"the rules need a sample every {format_duration(longest)}",
            )
            part = f"clusterMetrics.{name}"
            yield from guarded(raw, {f"{part}.enabled": (is_off, "the rules read it"), f"{part}.scrapeInterval": slow})
            yield from _excluded(raw, part, read)
    if (deploy := raw.last(f"{_STATE}.deploy")) and is_off(deploy.scalar):
        fix = "Give the one that you run the allow-lists that the generated values have under that key."
        yield ELSEWHERE(deploy.at, "your values switch the chart's kube-state-metrics off", fix)
    services = RawValues(raw.paths, raw.from_files["telemetryServices"], raw.inline["telemetryServices"])
    yield from state_metrics_problems(cluster, services)


def _monitors(cluster: ClusterPlan, raw: RawValues, part: str, read: Sequence[str]) -> Iterator[Problem]:
    stack, unseen = cluster.context.cluster.stack, "Alloy would not see the generated monitors"
    yield from guarded(raw, {f"{part}.enabled": (is_off, unseen)})
    yield from _excluded(raw, part, ["up", *read])
    for key, hides in (("namespaces", False), ("excludeNamespaces", True)):
        if (listed := raw.entries(f"{part}.{key}")) and any(e.scalar == stack.namespace for e in listed) is hides:
            fix = f"{'Remove' if hides else 'Add'} `{stack.namespace}`."
            yield breaks(listed[0], f"{part}.{key}", unseen, fix)
    labels = {"app.kubernetes.io/managed-by": "fleetgen", **stack.labels}
    asked = [(key, value) for found in raw.find(f"{part}.labelSelectors") for key, value in found.items()]
    unmet = [value for key, value in asked if labels.get(key) != str(value.scalar)]
    unmet += [entry for entry in raw.entries(f"{part}.labelExpressions") if not _admits(entry, labels)]
    for value in unmet:
        yield breaks(value, part, unseen, "Give the labels that it selects in `stack.labels`.")


def _admits(expression: Value, labels: dict[str, str]) -> bool:
    key, operator = expression["key"].scalar, expression["operator"].scalar
    if operator in ("Exists", "DoesNotExist"):
        return (key in labels) is (operator == "Exists")
    return (labels.get(key) in [str(value.scalar) for value in expression["values"]]) is (operator == "In")


def _destinations(cluster: ClusterPlan, raw: RawValues) -> Iterator[Problem]:
    own = cluster.context.cluster
    ours = {destination_of(own).url.rstrip("/"): DESTINATION_NAME}
    if log := KERNEL_LOG.of(own):
        ours[log.url.rstrip("/")] = LOG_DESTINATION_NAME
    for name, theirs in raw.whole["destinations"].items():
        generated = ours.get(str(theirs["url"].scalar).rstrip("/"), name)
        if generated != name and not is_on(theirs["disabled"].scalar):
            cause = f"your destination `{name}` has the URL of the generated one, `{generated}`"
            yield SENT_TWICE(theirs["url"].at, cause, "Remove yours. Your features then send to the generated one.")


def _features(cluster: ClusterPlan, raw: RawValues) -> Iterator[Problem]:
    values, has_log = raw.whole, KERNEL_LOG.of(cluster.context.cluster) is not None
    features = {name: value for name, value in values.items() if is_on(value["enabled"].scalar)}
    features.pop("selfReporting", None)
    if has_log and (node_logs := features.pop("nodeLogs", None)):
        fix = "Remove it or `stack.kernel_log`. Without `journal.units`, yours has the kernel's lines already."
        yield breaks(node_logs["enabled"], "nodeLogs.enabled", "`stack.kernel_log` limits that to the kernel", fix)
    collectors = {name for name, value in values["collectors"].items() if not is_off(value["enabled"].scalar)}
    if has_log or collectors - {COLLECTOR, LOG_COLLECTOR}:
        for name, value in features.items():
            assigned = value["collector"] or any(part["collector"] for _, part in value.items())
            if name not in _OURS and not assigned:
                fix = f"Set `{name}.collector` to one of yours or, for metrics, to `{COLLECTOR}`."
                yield NO_COLLECTOR(value.key_at, f"`{name}` names no collector, and there are several", fix)
    billed = [name for name in _METRIC_FEATURES if name in features]
    if billed and cluster.name not in BUDGETS.of(cluster.context.fleet).assume.base_series:
        listed = ", ".join(f"`{name}`" for name in billed)
        cause = f"the budget lacks the series of {listed}, which your values switch on"
        fix = f"Count the series of the chart's own jobs, and give that as `budgets.assume.base_series.{cluster.name}`."
        yield UNBUDGETED(features[billed[0]].key_at, cause, fix)


def collects_more(raw: RawValues) -> bool:
    """Whether the user's values have something that may collect metrics which fleetgen does not know."""
    own_scrapes = any(collector["extraConfig"] for _, collector in raw.whole["collectors"].items())
    features = any(raw.whole[name]["enabled"].scalar for name in _METRIC_FEATURES)
    return bool(own_scrapes or raw.whole["integrations"] or features)


def _unscraped(cluster: ClusterPlan, raw: RawValues) -> Iterator[Problem]:
    """The spec's own metrics, unless the user's values have something that may collect them."""
    if collects_more(raw):
        return
    for metric in cluster.scraped:
        if metric.custom and not metric.source.scrape and metric.name not in state_metrics_read(cluster):
            cause = f"the collector of `{cluster.name}` scrapes nothing that has {metric.name}"
            fix = f"Give it a monitor, and set `{_OBJECTS}.enabled: true` in `stack.values`: Alloy then reads them all."
            yield UNSCRAPED(metric.at or cluster.context.cluster.stack.at, cause, fix)
