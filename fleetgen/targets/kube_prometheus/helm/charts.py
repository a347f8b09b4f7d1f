"""The charts of kube-prometheus-stack and Grafana: their images, and what a user's own values may not change."""

from __future__ import annotations

from typing import Any

from fleetgen.model import ClusterContext
from fleetgen.model.queries import KUBE_STATE
from fleetgen.plan.model import ClusterPlan
from fleetgen.spec.stack import STACK_CHART, STACK_CHART_VERSION
from fleetgen.targets.artifacts import Data
from fleetgen.targets.merge import value_at
from fleetgen.targets.releases import Chart, Release

_GRAFANA = "docker.io/grafana/grafana:13.2.0"
_STACK_IMAGES = (  # at STACK_CHART_VERSION
    _GRAFANA,
    "ghcr.io/jkroepke/kube-webhook-certgen:1.8.7",
    "quay.io/kiwigrid/k8s-sidecar:2.10.1",
    "quay.io/prometheus-operator/prometheus-config-reloader:v0.93.1",
    "quay.io/prometheus-operator/prometheus-operator:v0.93.1",
    "quay.io/prometheus/alertmanager:v0.34.0",
    "quay.io/prometheus/node-exporter:v1.12.1-distroless",
    "quay.io/prometheus/prometheus:v3.14.0-distroless",
    "quay.io/thanos/thanos:v0.42.4",
    "registry.k8s.io/kube-state-metrics/kube-state-metrics:v2.20.0",
)
_SPEC = "prometheus.prometheusSpec"
_STRATEGY = "alertmanager.alertmanagerSpec.alertmanagerConfigMatcherStrategy.type"
_REQUIRED = {
    f"{_SPEC}.thanos.objectStorageConfig": "Remove it, and name the bucket in `retention.bucket`.",
    "prometheus.thanosService.enabled": "Remove it. Thanos reads the newest data through that Service.",
    f"{_SPEC}.externalLabels.cluster": "Remove it, or give the cluster that name in the spec.",
    f"{_SPEC}.retention": "Set `retention.raw` in the spec instead, which the volume and the dashboards follow.",
    _STRATEGY: "Remove it, or set `None`: the GPU alerts are about other namespaces, and would not be routed.",
}
# A copy of the chart's own values file has these blank, which is no choice to do without the generated value.
_BLANK_BY_DEFAULT = (f"{_SPEC}.retentionSize", "grafana.sidecar.dashboards.folderAnnotation")
_TEMPLATED = (
    *(f"{_SPEC}.{key}" for key in ("externalLabels", "scrapeClasses", "remoteWrite", "storageSpec", "secrets")),
    *(f"{_SPEC}.{key}" for key in ("additionalScrapeConfigs", "podMetadata")),
    *("grafana.additionalDataSources", "extraManifests"),
)


def _combine(path: str, theirs: Any, ours: Any) -> Any:
    if path in _BLANK_BY_DEFAULT and theirs in (None, ""):
        return ours
    return theirs if (path, theirs) == (_STRATEGY, "None") else None


def _adapted(cluster: ClusterPlan, theirs: Data, ours: Data) -> Data:
    """The generated values, adapted to the user's. Moves the user's routes out of `theirs` and in among ours."""
    templated = (*_TEMPLATED, "alertmanager.config") if value_at(theirs, "alertmanager.tplConfig") else _TEMPLATED
    ours = {key: _escape_templates(value, templated, key) for key, value in ours.items()}
    if value_at(theirs, "kube-state-metrics.metricAllowlist"):
        ours.setdefault("kube-state-metrics", {})["metricAllowlist"] = cluster.read_from(KUBE_STATE)
    our_root, their_root = value_at(ours, "alertmanager.config.route"), value_at(theirs, "alertmanager.config.route")
    if our_root and isinstance(value_at(their_root, "routes"), list) and their_root["routes"]:
        # The first route that matches ends the search, so in one list either side would hide some of the other's.
        # An alert goes down both branches, and reaches their default receiver only if no route of either has it.
        taken = [{"receiver": "null", "matchers": route.get("matchers", [])} for route in our_root["routes"]]
        ours_first = {"receiver": "null", "continue": True, "routes": our_root["routes"]}
        our_root["routes"] = [ours_first, {"routes": [*their_root.pop("routes"), *taken]}]
    return ours


def _escape_templates(value: Any, templated: tuple[str, ...], path: str) -> Any:
    """Escapes `{{` in the generated values that the chart expands as templates."""
    if isinstance(value, dict):
        return {key: _escape_templates(child, templated, f"{path}.{key}") for key, child in value.items()}
    if isinstance(value, list):
        return [_escape_templates(child, templated, path) for child in value]
    return value.replace("{{", "{{`{{`}}") if isinstance(value, str) and path.startswith(templated) else value


_STACK = Chart(
    STACK_CHART,
    "prometheus-community",
    "https://prometheus-community.github.io/helm-charts",
    files_key="stack.values_files",
    images=lambda version: _STACK_IMAGES,
    required=_REQUIRED,
    combine=_combine,
    adapt=_adapted,
)
_GRAFANA_CHART = Chart(
    "grafana", "grafana-community", "https://grafana-community.github.io/helm-charts", images=lambda version: [_GRAFANA]
)


def stack_release(context: ClusterContext) -> Release:
    stack = context.cluster.stack
    version = STACK_CHART_VERSION if stack.managed else None
    return Release(context, stack.release, _STACK, version, stack.namespace, stack.raw, not stack.managed)


def grafana_release(context: ClusterContext, namespace: str, values: str) -> Release:
    """A Grafana apart from the stack, of the version that the stack has."""
    return Release(context, "grafana", _GRAFANA_CHART, "12.11.1", namespace, own_values=values)
