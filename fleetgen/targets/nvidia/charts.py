"""The charts of the GPU Operator and dcgm-exporter: their images, and what a user's own values may not change."""

from __future__ import annotations

from typing import Any

from fleetgen.model import ClusterContext
from fleetgen.targets.releases import Chart, Release
from fleetgen.vendors.nvidia.exporter.settings import EXPORTER_CHART, OPERATOR_CHART
from fleetgen.vendors.nvidia.vendor import dcgm_settings

NVIDIA_IMAGES = "nvcr.io/nvidia/k8s"
_EXPORTER_TAGS = {  # by the version of the operator or of the exporter's own chart
    "v25.3.4": "4.3.1-4.4.0-ubuntu22.04",
    "v25.10.1": "4.4.2-4.7.0-distroless",
    "v26.3.3": "4.5.3-4.8.2-distroless",
    "v26.7.0": "4.6.0-4.8.3-distroless",
    "4.8.2": "4.5.3-4.8.2-distroless",
}
_SCRAPED_TWICE = "Remove it, since the output's monitor replaces that one; or set `exporter.scraped_elsewhere: true`."
_PER_POD = "Remove it, or each pod's utilization reads 0; or set `exporter.virtual_gpus: false`."
_INTERVAL = "[DCGM_EXPORTER_INTERVAL].value"
_TOO_SLOW = "Remove it, or raise `collection.interval` to match."


def _images(version: str | None) -> list[str]:
    """Only the exporter's image. The GPU Operator's others depend on its driver and the nodes' system."""
    return [f"{NVIDIA_IMAGES}/dcgm-exporter:{_EXPORTER_TAGS.get(version or '', 'TAG_IN_THE_CHART')}"]


def _combine(path: str, theirs: Any, ours: Any) -> Any:
    if path.startswith(("dcgmExporter.config.", "customMetrics")):  # our counters file has their rows
        return ours
    if path.endswith("[NVIDIA_RESOURCE_NAMES].value"):
        return ",".join(dict.fromkeys(filter(None, f"{theirs or ''},{ours}".split(","))))
    if path.endswith(_INTERVAL) and str(theirs).isdecimal() and 0 < float(theirs) <= int(ours):
        return str(theirs)
    return None


OPERATOR = Chart(
    OPERATOR_CHART,
    "nvidia",
    "https://helm.ngc.nvidia.com/nvidia",
    files_key="gpu_operator.values_files",
    images=_images,
    required={
        "dcgmExporter.enabled": "Remove it. For an exporter that runs apart from the operator, set `exporter.install`.",
        "dcgmExporter.serviceMonitor.enabled": _SCRAPED_TWICE,
        "dcgmExporter.hostPID": _PER_POD,
        "dcgmExporter.enablePodUID": _PER_POD,
        f"dcgmExporter.env{_INTERVAL}": _TOO_SLOW,
    },
    combine=_combine,
    uninstall_warning=(
        "Removing the GPU Operator takes the driver and the device plugin with it, so that line is a comment."
    ),
    mirror_note=lambda clusters: (
        "The GPU Operator's other images depend on the driver and the nodes' system, which are yours to choose. In "
        f"{clusters}, mirror those too, and set each part's `repository` in `gpu_operator.values`."
    ),
)
_EXPORTER = Chart(
    EXPORTER_CHART,
    "gpu-helm-charts",
    "https://nvidia.github.io/dcgm-exporter/helm-charts",
    files_key="exporter.values_files",
    images=_images,
    required={
        "serviceMonitor.enabled": _SCRAPED_TWICE,
        "hostPID": _PER_POD,
        "kubernetes.enablePodUID": _PER_POD,
        f"extraEnv{_INTERVAL}": _TOO_SLOW,
    },
    combine=_combine,
)


def exporter_release(context: ClusterContext) -> Release | None:
    """The release that runs the exporter, or None if someone else runs it.

    Beside an existing stack, the operator is taken to be installed already. So is the exporter's chart, if the spec
    names its values. So is an operator that may be in DRA mode, which an install with only our values would undo,
    and one whose values files show that mode.
    """
    exporter, existing = dcgm_settings(context.cluster), not context.cluster.stack.installed
    existing |= exporter.dra_mode is None or (exporter.dra_mode and bool(exporter.raw.paths))
    if exporter.install == "existing":
        return None
    chart, version = OPERATOR, exporter.operator_version
    if exporter.install == "chart":
        chart, version, existing = _EXPORTER, exporter.chart_version, existing and bool(exporter.raw.paths)
    return Release(context, chart.name, chart, version, exporter.namespace, exporter.raw, existing)
