"""Refuses settings, in the user's own Helm values, that would take away what the rules read."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from typing import Any

from fleetgen.budget.additions import without_added_series
from fleetgen.budget.sizing import GIB, Sizing, cluster_sizing
from fleetgen.checks.guards import Guards, breaks, guarded, is_off, is_on
from fleetgen.checks.values.patterns import regex
from fleetgen.checks.values.quantities import amount
from fleetgen.model.queries import KUBE_STATE
from fleetgen.plan.later_names import LATER_METRICS
from fleetgen.plan.model import ClusterPlan, Plan
from fleetgen.plan.remote_write import remote_writes
from fleetgen.problems import Check, Problem
from fleetgen.spec.raw import RawValues
from fleetgen.spec.sections.retention import RETENTION

ELSEWHERE = Check(
    "values/own-kube-state-metrics",
    "The generated values configure only the chart's kube-state-metrics, and the rules need its labels.",
    warning=True,
)
TOO_SMALL = Check("values/too-small", "Prometheus would fill its disk, cut its history short, or never get a pod.")

_SPEC, _STATE = "prometheus.prometheusSpec", "kube-state-metrics"
_EVERY_POD = "the ledger needs the pods of every namespace"
_OWN_NAMESPACE = "the rules need `namespace` to be that of the pod that a series is about"


def _several(value: Any) -> bool:
    return str(value) not in ("None", "", "0", "1")


_NOT_A_NAME = (
    lambda value: value and not re.fullmatch(r"[a-z0-9][a-z0-9-]*", str(value)),
    "a Service cannot be named so",
)
STACK_GUARDS: Guards = {
    **dict.fromkeys(("nameOverride", "fullnameOverride"), _NOT_A_NAME),
    "prometheus.enabled": (is_off, "the rules need its Prometheus"),
    "prometheus.agentMode": (is_on, "the rules need a Prometheus that evaluates them"),
    f"{_SPEC}.shards": (_several, "the rules need one Prometheus to have all of the cluster's series"),
    f"{_SPEC}.enforcedNamespaceLabel": (is_on, "the rules need the series of every namespace"),
    f"{_SPEC}.overrideHonorLabels": (is_on, _OWN_NAMESPACE),
    f"{_SPEC}.ignoreNamespaceSelectors": (is_on, "the exporter's monitor needs to look into another namespace"),
    f"{_STATE}.namespaces": (is_on, _EVERY_POD),
    f"{_STATE}.releaseNamespace": (is_on, _EVERY_POD),
    f"{_STATE}.prometheus.monitor.http.honorLabels": (is_off, _OWN_NAMESPACE),
}


def problems(plan: Plan) -> Iterator[Problem]:
    for cluster in plan.kube_prometheus_clusters:
        yield from _stack(cluster)
        yield from _sizes(cluster)
        yield from _outbound(plan, cluster)
        yield from state_metrics_problems(cluster, cluster.context.cluster.stack.raw)


def _stack(cluster: ClusterPlan) -> Iterator[Problem]:
    stack = cluster.context.cluster.stack
    moved = (lambda value: value and value != stack.namespace, f"the manifests go to `{stack.namespace}`")
    yield from guarded(stack.raw, STACK_GUARDS | {"namespaceOverride": moved})
    if not stack.managed:
        return
    for entry in stack.raw.entries(f"{_SPEC}.scrapeClasses"):
        if entry["default"].scalar and entry["name"].scalar != "fleetgen":
            why = "the generated class `fleetgen`, which sets `cluster`, is the default; Prometheus takes only one"
            fix = "Name yours `fleetgen` to have the two merged."
            yield breaks(entry["default"], f"{_SPEC}.scrapeClasses[{entry['name'].scalar}].default", why, fix)


def _sizes(cluster: ClusterPlan) -> Iterator[Problem]:
    """Refuses the user's sizes that are too small, since they replace or limit the generated ones."""
    stack = cluster.context.cluster.stack
    if not stack.managed or not any(stack.raw.find(_SPEC)):
        return
    released = _minimums(stack.raw, cluster_sizing(without_added_series(cluster), as_released=True))
    for key, (needed, fix) in _minimums(stack.raw, cluster_sizing(cluster)).items():
        value, least = stack.raw.last(f"{_SPEC}.{key}"), min(amount(needed), amount(released[key][0]))
        # What released versions accept gets only a warning: a size that met their estimate, or one such as `5e9`.
        if value and not re.search(r"^\.|[eE]", str(value.scalar)) and 0 < amount(value.scalar) < least:
            cause = f"your values set `{_SPEC}.{key}` to {value.scalar}, and {cluster.name} needs {needed}"
            yield TOO_SMALL(value.at, cause, fix)


def _minimums(raw: RawValues, sizing: Sizing) -> dict[str, tuple[str, str]]:
    """For each key of a size, the least that it may be, and the fix for less."""
    minimums = {
        "storageSpec.volumeClaimTemplate.spec.resources.requests.storage": (
            f"{sizing.volume_gib}Gi",
            "Remove it. `budgets.volumes_gib.raw` sets a size, which is checked against the retention.",
        ),
        "retentionSize": (f"{math.ceil(10 * sizing.disk_bytes / GIB) / 10}GiB", "Remove it, or shorten the retention."),
    }
    for name, request in sizing.requests.items():
        if not raw.last(f"{_SPEC}.resources.requests.{name}"):
            minimums[f"resources.limits.{name}"] = request, "Raise it, or set a request that is within it."
    return minimums


def _outbound(plan: Plan, cluster: ClusterPlan) -> Iterator[Problem]:
    """Settings that matter once the series leave the cluster's Prometheus."""
    stack = cluster.context.cluster.stack
    raw, backend = stack.raw, RETENTION.of(plan.fleet).backend
    guards: Guards = {}
    if backend == "thanos" or remote_writes(plan, cluster):
        guards[f"{_SPEC}.replicaExternalLabelName"] = (
            lambda value: value and not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", str(value)),
            "a label cannot be named so",
        )
        if (replicas := raw.last(f"{_SPEC}.replicas")) and _several(replicas.scalar):
            guards[f"{_SPEC}.replicaExternalLabelNameClear"] = (is_on, "replicas need that label to count once")
    if backend == "thanos":
        why = "`retention.bucket` would take its place; for a Thanos of your own, set `retention.backend: existing`"
        guards[f"{_SPEC}.thanos.objectStorageConfig.secret"] = (bool, why)
    if backend == "existing" and not stack.managed and any(found.data for found in raw.find(f"{_SPEC}.thanos")):
        guards[f"{_SPEC}.externalLabels.cluster"] = (
            lambda value: value and "{{" not in str(value) and str(value) != cluster.name,
            f"Thanos would put it in the place of `{cluster.name}`; give the cluster your name for it in the spec",
        )
    yield from guarded(raw, guards)


def _matches(pattern: object, name: str) -> bool:
    return bool((compiled := regex(pattern)) and compiled.fullmatch(name))


def state_metrics_problems(cluster: ClusterPlan, raw: RawValues) -> Iterator[Problem]:
    """The problems of values that have those of kube-state-metrics' chart under its name."""
    stack = cluster.context.cluster.stack
    # Values that lose only a later metric built before, so they get a warning from `checks/values`.
    read = [name for name in cluster.read_from(KUBE_STATE) if name not in LATER_METRICS]
    allow_lists = {"--metric-labels-allowlist": "metricLabelsAllowlist"}
    if cluster.context.pod_annotations:
        allow_lists["--metric-annotations-allowlist"] = "metricAnnotationsAllowList"
    if (enabled := raw.last("kubeStateMetrics.enabled")) and is_off(enabled.scalar):
        if stack.managed:
            yield breaks(enabled, "kubeStateMetrics.enabled", "the ledger reads kube-state-metrics")
        else:
            fix = f"Give the one that you run the `{'` and `'.join(allow_lists.values())}` of the generated values."
            yield ELSEWHERE(enabled.at, "your values switch the chart's kube-state-metrics off", fix)
    for entry in raw.entries(f"{_STATE}.metricDenylist"):
        if hit := [name for name in read if _matches(entry.scalar, name)]:
            yield breaks(entry, f"{_STATE}.metricDenylist", f"the rules read {', '.join(hit)}", "Narrow this entry.")
    for path in (
        f"{_STATE}.prometheus.monitor.metricRelabelings",
        f"{_STATE}.prometheus.monitor.http.metricRelabelings",
    ):
        for step in (step for step in raw.entries(path) if step["sourceLabels"].data == ["__name__"]):
            drops = {"drop": True, "keep": False}.get(str(step["action"].scalar).lower())
            if hit := [name for name in read if _matches(step["regex"].scalar or ".*", name) is drops]:
                yield breaks(step, path, f"the rules read {', '.join(hit)}, which this drops", "Let them through.")
    for flag in raw.entries(f"{_STATE}.extraArgs"):
        for name, key in allow_lists.items():
            if str(flag.scalar).startswith(name):
                fix = f"Move its entries to `{_STATE}.{key}`, where they are merged."
                yield breaks(flag, f"{_STATE}.extraArgs", "the generated values set the same flag", fix)
    yield from _collectors(raw, {name.split("_")[1] + "s" for name in read} & {"nodes", "pods", "namespaces"})


def _collectors(raw: RawValues, needed: set[str]) -> Iterator[Problem]:
    def named(key: str) -> set[str]:
        return {str(entry.scalar) for found in raw.find(f"{_STATE}.{key}") for entry in found}

    missing = {"collectors": needed - named("collectors") - named("collectorsExtra")}
    missing["collectorsExclude"] = needed & named("collectorsExclude")
    for key, lacking in missing.items():
        if (value := raw.last(f"{_STATE}.{key}")) and value.data and lacking:
            yield breaks(value, f"{_STATE}.{key}", f"the rules read {', '.join(sorted(lacking))}", "Collect those too.")
