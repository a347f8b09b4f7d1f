"""The least versions of AMD's exporter. Each is from its release notes."""

from __future__ import annotations

from fleetgen.model import Pack
from fleetgen.model.doctor import DoctorCheck, DoctorContext
from fleetgen.packs.doctor.common import Findings
from fleetgen.packs.doctor.components import Component, LeastVersion, examine_versions, from_images
from fleetgen.vendors.amd.exporter.settings import TESTED_VERSION
from fleetgen.vendors.amd.exporter.source import AMD_EXPORTER
from fleetgen.vendors.amd.vendor import AMD

COMPONENT = Component(
    AMD_EXPORTER.title,
    lambda doctor: from_images(doctor, "device-metrics-exporter"),
    (
        LeastVersion("v1.3.1", "it has no `gpu_gfx_busy_instantaneous`, so the pods on partitions are unmeasured."),
        LeastVersion(
            "v1.4.0",
            "it reports 0 for a field that the card lacks, and some counters of throttling have other names.",
        ),
        LeastVersion(
            "v1.4.2",
            "it has no `gpu_violation_*_percentage`, by which the rules see throttling.",
            lambda doctor: any(metric.name.endswith("_residency_percentage") for metric in doctor.scraped),
        ),
    ),
    f"Run its image {TESTED_VERSION}, which the output is written for.",
)


def _versions(doctor: DoctorContext) -> Findings:
    if AMD_EXPORTER.pools_of(doctor.context):
        yield from examine_versions(doctor, [COMPONENT])


PACK = Pack("amd-doctor-versions", (DoctorCheck("versions", 46, _versions),), vendor=AMD)
