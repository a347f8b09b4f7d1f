"""The charts of AMD's GPU Operator and exporter: their images, and what a user's own values may not change."""

from __future__ import annotations

from typing import Any

from fleetgen.model import ClusterContext
from fleetgen.targets.releases import Chart, Release
from fleetgen.vendors.amd.exporter.settings import (
    CHART_CONFIG,
    EXPORTER_CHART,
    EXPORTER_RELEASE,
    OPERATOR_CHART,
    OPERATOR_CONFIG,
    OPERATOR_EXPORTER,
    OPERATOR_RELEASE,
    TESTED_VERSION,
)
from fleetgen.vendors.amd.exporter.source import AMD_EXPORTER
from fleetgen.vendors.amd.vendor import amd_settings

EXPORTER_IMAGE = "docker.io/rocm/device-metrics-exporter"
INIT_IMAGE = "docker.io/library/busybox:1.36"  # the exporter's pod waits in it for the driver
_SCRAPED_TWICE = "Remove it, since the output's monitor replaces that one."


def _combine(path: str, theirs: Any, ours: Any) -> Any:
    """Our ConfigMap has the settings of theirs. `checks/amd_values.py` refuses a spec that does not name them."""
    return ours if path in (OPERATOR_CONFIG, CHART_CONFIG) else None


OPERATOR = Chart(
    OPERATOR_CHART,
    "rocm",
    "https://rocm.github.io/gpu-operator",
    files_key="amd_gpu_operator.values_files",
    required={
        f"{OPERATOR_EXPORTER}.enable": (
            "Remove it. For an exporter that runs apart from the operator, set `amd_exporter.install`."
        ),
        f"{OPERATOR_EXPORTER}.prometheus.serviceMonitor.enable": _SCRAPED_TWICE,
    },
    combine=_combine,
    uninstall_warning=(
        "Removing AMD's GPU Operator takes the device plugin with it, and any driver that it installed, so its line "
        "is a comment."
    ),
    mirror_note=lambda clusters: (
        f"Of AMD's GPU Operator, fleetgen sets only the exporter's image. In {clusters}, mirror cert-manager and the "
        "other images that `helm template` lists too, and set those in `amd_gpu_operator.values`."
    ),
)
_EXPORTER = Chart(
    EXPORTER_CHART,
    "rocm-exporter",
    "https://rocm.github.io/device-metrics-exporter",
    files_key="amd_exporter.values_files",
    images=lambda version: (f"{EXPORTER_IMAGE}:{version}", INIT_IMAGE),
    required={"serviceMonitor.enabled": _SCRAPED_TWICE},
    combine=_combine,
)


def exporter_release(context: ClusterContext) -> Release | None:
    """The release that runs the exporter, or None if someone else runs it or no pool has one.

    Beside an existing stack, the operator is taken to be installed already.
    """
    exporter = amd_settings(context.cluster)
    if exporter.install == "existing" or not AMD_EXPORTER.pools_of(context):
        return None
    name, chart = (EXPORTER_RELEASE, _EXPORTER) if exporter.install == "chart" else (OPERATOR_RELEASE, OPERATOR)
    existing = exporter.has_other_readers
    version = exporter.version or (None if existing else TESTED_VERSION)
    return Release(context, name, chart, version, exporter.namespace, exporter.raw, existing, own_values=name)
