"""The images that the pinned charts pull with their default values."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen import names
from fleetgen.targets.kube_prometheus.helm.releases import GRAFANA_CHART, Release

NVIDIA_IMAGES = "nvcr.io/nvidia/k8s"

_GRAFANA = "docker.io/grafana/grafana:13.2.0"
_OF_STACK = (  # at names.STACK_CHART_VERSION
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
_EXPORTER_TAGS = {  # by the version of the operator or of the exporter's own chart
    "v25.3.4": "4.3.1-4.4.0-ubuntu22.04",
    "v25.10.1": "4.4.2-4.7.0-distroless",
    "v26.3.3": "4.5.3-4.8.2-distroless",
    "v26.7.0": "4.6.0-4.8.3-distroless",
    "4.8.2": "4.5.3-4.8.2-distroless",
}


def chart_images(release: Release) -> Iterator[str]:
    """Of the GPU Operator's, only the exporter's: the others depend on its driver and the nodes' system."""
    if release.chart == names.STACK_CHART:
        yield from _OF_STACK
    elif release.chart == GRAFANA_CHART:
        yield _GRAFANA
    else:
        yield f"{NVIDIA_IMAGES}/dcgm-exporter:{_EXPORTER_TAGS.get(release.version or '', 'TAG_IN_THE_CHART')}"
