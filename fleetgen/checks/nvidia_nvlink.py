"""Warns where the DCGM version that a cluster may run reads NVLink 5's error counters wrongly."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.plan.model import ClusterPlan, Plan
from fleetgen.problems import Check, Problem
from fleetgen.vendors.nvidia.exporter.counters_file import counters_file
from fleetgen.vendors.nvidia.exporter.fields import FEATURE_FIELDS, fields
from fleetgen.vendors.nvidia.exporter.series import pools_with
from fleetgen.vendors.nvidia.exporter.source import dcgm_fields
from fleetgen.vendors.nvidia.exporter.versions import release
from fleetgen.vendors.nvidia.vendor import NVIDIA, dcgm_settings

ONE_LINK = Check(
    "exporter/one-nvlink", "Before DCGM 4.5.3, a card's NVLink 5 counters are those of its first link.", warning=True
)
BLANKED = Check(
    "exporter/blank-fields",
    "DCGM 4.4.1 is reported to blank NVLink 5's counters and the count of corrected errors, if it watches both.",
    warning=True,
)
_CORRECTED = "DCGM_FI_DEV_ECC_SBE_VOL_TOTAL"
_UPGRADE = "Run DCGM 4.5.3 or later, as exporter 4.8.2 and gpu-operator v26.7.0 do, and name the version in the spec."


def problems(plan: Plan) -> Iterator[Problem]:
    for cluster in plan.clusters_with(NVIDIA):
        yield from _problems(cluster)


def _problems(cluster: ClusterPlan) -> Iterator[Problem]:
    exporter = dcgm_settings(cluster.context.cluster)
    rows = counters_file(cluster.context, dcgm_fields(cluster.scraped))
    known = [fields()[row.name] for row in rows if row.name in fields()]
    counter = next((field.name for field in known if field.id in FEATURE_FIELDS["nvlink5"]), None)
    if not counter:
        return
    if not (pools := [pool for pool in pools_with(cluster.context.cluster, counter) if pool.allocation.has_exporter]):
        return
    named = ", ".join(f"`{pool.name}`" for pool in pools)
    runs = "runs" if len(exporter.dcgm_versions) == 1 else "may run"
    if old := [version for version in exporter.dcgm_versions if release(version) < (4, 5, 3)]:
        cause = (
            f"{cluster.name} {runs} DCGM {old[-1]}, which counts the errors of only the first link of a card with "
            f"NVLink 5, so GPUNVLinkDegraded can miss the other links in {named}"
        )
        yield ONE_LINK(exporter.at, cause, _UPGRADE)
    if "4.4.1" in exporter.dcgm_versions and any(field.id == fields()[_CORRECTED].id for field in known):
        cause = (
            f"{cluster.name} {runs} DCGM 4.4.1, on which {_CORRECTED} and {counter} are reported to blank each other, "
            f"so GPUCorrectableMemoryErrors and GPUNVLinkDegraded can be blind in {named}"
        )
        yield BLANKED(exporter.at, cause, _UPGRADE)
