"""The charts of an `alloy` cluster: their images, and how a user's own values go with the generated ones."""

from __future__ import annotations

from typing import Any

from fleetgen.model import ClusterContext
from fleetgen.plan.collect import OF_EVERY_TARGET
from fleetgen.plan.model import ClusterPlan
from fleetgen.plan.stack_metrics import state_metrics_read
from fleetgen.spec.sections.alloy import (
    ALLOY_CHART,
    ALLOY_CHART_VERSION,
    COLLECTOR,
    DESTINATION_NAME,
    LOG_COLLECTOR,
    LOG_DESTINATION_NAME,
)
from fleetgen.targets.alloy.values import MONITOR_KINDS
from fleetgen.targets.artifacts import Data
from fleetgen.targets.merge import merged, value_at
from fleetgen.targets.releases import Chart, Release

_IMAGES = (  # at ALLOY_CHART_VERSION
    "docker.io/grafana/alloy:v1.18.1",
    "ghcr.io/grafana/alloy-operator:1.11.1",
    "ghcr.io/grafana/helm-chart-toolbox-kubectl:0.1.2",
    "quay.io/prometheus-operator/prometheus-config-reloader:v0.91.0"
    "@sha256:7d9e4eea5f1139e602508871f422b0116c60e87c662f3dcd234d5ab60cd0d8c1",
    "quay.io/prometheus/node-exporter:v1.12.1",
    "registry.k8s.io/kube-state-metrics/kube-state-metrics:v2.19.1",
)
_FEATURES = ("clusterMetrics", "prometheusOperatorObjects")
_WATCHED = f"Remove it. The alerts watch `{COLLECTOR}`, which must run this feature."
_REQUIRED = {
    "cluster.name": "Remove it, or give the cluster that name in the spec.",
    "global.scrapeInterval": "Set `collection.interval` in the spec instead, which the rules and the budget follow.",
    f"destinations.{DESTINATION_NAME}": "Set it in `stack.destination` instead.",
    f"destinations.{LOG_DESTINATION_NAME}": "Set it in `stack.kernel_log` instead.",
    f"collectors.{COLLECTOR}.controller.replicas": "Set `stack.gateway.replicas` instead, which the alerts follow.",
    **{
        f"collectors.{name}.fullnameOverride": "Remove it. The runbooks and the relay of the log go by that name."
        for name in (COLLECTOR, LOG_COLLECTOR)
    },
    **{f"{feature}.enabled": "Remove it. The rules read what this feature collects." for feature in _FEATURES},
    **{f"{feature}.collector": _WATCHED for feature in _FEATURES},
    "telemetryServices.node-exporter.deploy": "Remove it, or switch off the sources that read node-exporter.",
    "nodeLogs.journal.jobLabel": "Remove it. The dashboards' link to the kernel log goes by that label.",
}
_JOINED = ("extraConfig", "extraDiscoveryRules", "extraMetricProcessingRules")  # Alloy's configuration, as text


def _combine(path: str, theirs: Any, ours: Any) -> Any:
    if path.rpartition(".")[2] in _JOINED and isinstance(theirs, str):
        return f"{ours}\n{theirs}"
    return ours if path == "global.scrapeInterval" and (theirs, ours) in (("1m", "60s"), ("2m", "120s")) else None


def _adapted(cluster: ClusterPlan, theirs: Data, ours: Data) -> Data:
    """The generated values, which take nothing away from a feature that the user's own values switch on."""
    ours = dict(ours)
    if value_at(theirs, "clusterMetrics.enabled"):
        ours["clusterMetrics"] = {
            key: _added_to_defaults(part, value_at(theirs["clusterMetrics"], f"{key}.metricsTuning") or {})
            for key, part in ours["clusterMetrics"].items()
            if part != {"enabled": False}
        }
    if value_at(theirs, "prometheusOperatorObjects.enabled"):
        unlimited = ours["prometheusOperatorObjects"].items()
        ours["prometheusOperatorObjects"] = {k: v for k, v in unlimited if k not in (*MONITOR_KINDS, "probes")}
    for kind in MONITOR_KINDS:
        if value_at(theirs, f"prometheusOperatorObjects.{kind}.metricsTuning.includeMetrics"):
            scraped = {*OF_EVERY_TARGET, *(metric.name for metric in cluster.scraped if not metric.source.in_stack)}
            kept = {"metricsTuning": {"includeMetrics": sorted(scraped)}}
            ours = merged(ours, {"prometheusOperatorObjects": {kind: kept}})
    if value_at(theirs, "telemetryServices.kube-state-metrics.metricAllowlist"):
        allowed = {"kube-state-metrics": {"metricAllowlist": state_metrics_read(cluster)}}
        ours = merged(ours, {"telemetryServices": allowed})
    return ours


def _added_to_defaults(part: Any, their_tuning: Any) -> Any:
    """One part of `clusterMetrics`, with our metrics on top of what it would send without us."""
    if not isinstance(part, dict):
        return part
    # With the default list off and none of their own, the chart sends every metric.
    everything = value_at(their_tuning, "useDefaultAllowList") is False and not value_at(their_tuning, "includeMetrics")
    tuning = {} if everything else {"metricsTuning": {"includeMetrics": part["metricsTuning"]["includeMetrics"]}}
    return {"enabled": True, **tuning}


_CHART = Chart(
    ALLOY_CHART,
    "grafana",
    "https://grafana.github.io/helm-charts",
    files_key="stack.values_files",
    images=lambda version: _IMAGES,
    required=_REQUIRED,
    combine=_combine,
    adapt=_adapted,
)
_CRDS = Chart(
    "prometheus-operator-crds",
    "prometheus-community",
    "https://prometheus-community.github.io/helm-charts",
    uninstall_warning="Uninstalling `prometheus-operator-crds` deletes every ServiceMonitor and PodMonitor.",
)
_UNUSED_CRDS = (
    *("alertmanagerconfigs", "alertmanagers", "probes", "prometheusagents"),
    *("prometheuses", "prometheusrules", "scrapeconfigs", "thanosrulers"),
)


def alloy_release(context: ClusterContext) -> Release:
    stack = context.cluster.stack
    return Release(context, stack.release, _CHART, ALLOY_CHART_VERSION, stack.namespace, stack.raw)


def crds_release(context: ClusterContext) -> Release:
    return Release(context, _CRDS.name, _CRDS, "31.0.1", context.cluster.stack.namespace)


def crds_values() -> Data:
    return {"crds": {kind: {"enabled": False} for kind in _UNUSED_CRDS}}
