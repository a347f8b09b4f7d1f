"""Refuses settings in the user's values for NVIDIA's charts that would take away what the rules read."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

from fleetgen.checks.guards import Guards, breaks, guarded, is_off, is_on
from fleetgen.plan.model import ClusterPlan, Plan
from fleetgen.problems import Check, Problem
from fleetgen.spec.sections.budgets import BUDGETS
from fleetgen.spec.sections.retention import RETENTION
from fleetgen.vendors.nvidia.exporter.fields import fields
from fleetgen.vendors.nvidia.exporter.series import series_on_card
from fleetgen.vendors.nvidia.exporter.source import DCGM_EXPORTER, dcgm_fields
from fleetgen.vendors.nvidia.vendor import NVIDIA, dcgm_settings

UNSEEN = Check("values/unseen-counters", "The output replaces the counters file, so it must be told what yours holds.")
_OUR_COUNTERS = "the rules need the generated counters file; name yours in `exporter.counters` to have its rows kept"
_CHART: Guards = {
    "service.enable": (is_off, "the monitor finds the exporter by its Service"),
    "tlsServerConfig.enabled": (is_on, "the monitor scrapes plain HTTP"),
    "basicAuth.users": (is_on, "the monitor has no credentials"),
    "namespaceOverride": (is_on, "the monitor looks in `exporter.namespace`"),
}
_MOUNTED = (
    "/etc/dcgm-exporter/dcgm-metrics.csv",
    "/etc/dcgm-exporter/default-counters.csv",
)  # the operator's path, and the exporter chart's
_POD_LABELS = "DCGM_EXPORTER_KUBERNETES_ENABLE_POD_LABELS"
_ENVIRONMENT: Guards = {
    "DCGM_EXPORTER_KUBERNETES": (is_off, "the ledger needs the exporter to name each card's pod"),
    "DCGM_EXPORTER_USE_OLD_NAMESPACE": (is_on, "the rules need the labels `UUID`, `namespace` and `pod`"),
    "DCGM_EXPORTER_CONFIGMAP_DATA": (lambda value: value not in (None, "", "none"), _OUR_COUNTERS),
}


def problems(plan: Plan) -> Iterator[Problem]:
    for cluster in plan.clusters_with(NVIDIA):
        yield from _exporter(cluster)
        yield from _sample_limit(cluster)


def _sample_limit(cluster: ClusterPlan) -> Iterator[Problem]:
    context, path = cluster.context, "prometheus.prometheusSpec.enforcedSampleLimit"
    read = [fields()[field.name] for field in dcgm_fields(cluster.scraped)]
    of_nodes = (
        pool.gpus_per_node.max * sum(series_on_card(context, pool, field) for field in read)
        for pool in DCGM_EXPORTER.pools_of(context)
    )
    samples = max(of_nodes, default=0)
    limit = context.cluster.stack.raw.last(path)
    if limit and isinstance(limit.scalar, int) and 0 < limit.scalar < samples:
        why = f"one scrape of the exporter has up to {samples:,} samples, all of which would be discarded"
        yield breaks(limit, path, why, "Raise it.")


def environment_guards(cluster: ClusterPlan) -> Guards:
    """The exporter's variables that would break this cluster's rules, by name."""
    exporter = dcgm_settings(cluster.context.cluster)
    mounted = _MOUNTED[exporter.install == "chart"]
    guards = _ENVIRONMENT | {"DCGM_EXPORTER_COLLECTORS": (lambda value: value != mounted, _OUR_COUNTERS)}
    if RETENTION.of(cluster.context.fleet).remote or BUDGETS.of(cluster.context.fleet).labels_per_series:
        why = "the limit on a series' labels cannot be held; list those that you need in `pod_labels`"
        guards[_POD_LABELS] = (is_on, why)
    if not exporter.virtual_gpus:
        guards["KUBERNETES_VIRTUAL_GPUS"] = (is_on, "the spec has `exporter.virtual_gpus: false`")
    return guards


def _exporter(cluster: ClusterPlan) -> Iterator[Problem]:
    exporter, guards = dcgm_settings(cluster.context.cluster), environment_guards(cluster)
    raw, chart = exporter.raw, exporter.install == "chart"
    if _POD_LABELS in guards:
        key = "kubernetes.enablePodLabels" if chart else "dcgmExporter.enablePodLabels"
        yield from guarded(raw, {key: guards[_POD_LABELS]})
    for entry in raw.entries("extraEnv" if chart else "dcgmExporter.env"):
        if (guard := guards.get(entry["name"].scalar)) and guard[0](entry["value"].scalar):
            yield breaks(entry, entry["name"].scalar, guard[1])
    arguments = [str(entry.scalar) for entry in raw.entries("arguments" if chart else "dcgmExporter.args")]
    flags = " ".join(arguments).replace("=", " ").split()
    if any(flag in ("-f", "--collectors") and file != _MOUNTED[chart] for flag, file in pairwise(flags)):
        path = "arguments" if chart else "dcgmExporter.args"
        yield breaks(raw.last(path) or raw.inline, path, _OUR_COUNTERS)
    if chart:
        yield from guarded(raw, _CHART)
    elif (name := raw.last("dcgmExporter.config.name")) and name.scalar and not exporter.own_counters:
        cause = f"your values mount the ConfigMap `{name.scalar}`, and the generated ones mount another in its place"
        yield UNSEEN(name.at, cause, "Save its counters to a file, and name that in `exporter.counters`.")
