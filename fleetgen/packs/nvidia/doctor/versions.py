"""The least versions of dcgm-exporter and DCGM. Each is the first release whose source has what the output uses."""

from __future__ import annotations

import re
from collections.abc import Iterator

from fleetgen.model import Pack
from fleetgen.model.doctor import DoctorCheck, DoctorContext, Finding
from fleetgen.packs.doctor.common import Findings, some
from fleetgen.packs.doctor.components import Component, LeastVersion, Sighting, examine_versions, from_images
from fleetgen.vendors.nvidia.exporter.fields import fields
from fleetgen.vendors.nvidia.exporter.source import dcgm_fields
from fleetgen.vendors.nvidia.exporter.versions import KNOWN
from fleetgen.vendors.nvidia.vendor import NVIDIA, dcgm_settings, nvidia_pools

_TAG = re.compile(r"(?P<dcgm>\d+\.\d+\.\d+)-(?P<exporter>\d+\.\d+\.\d+)")  # as in 4.5.3-4.8.2-distroless
_UPGRADE = "Upgrade the GPU Operator, or the exporter's own chart, and name the new version in the spec."


def _in_exporter_image(doctor: DoctorContext, part: str) -> Iterator[Sighting]:
    for sighting in from_images(doctor, "[^/]*dcgm-exporter"):
        if tag := _TAG.match(sighting.version):
            yield sighting._replace(version=tag[part])


def _dcgm(doctor: DoctorContext) -> list[Sighting]:
    """The exporter has a DCGM of its own, which it does not use where the operator runs one in a separate pod."""
    separate = [seen._replace(version=seen.version.partition("-")[0]) for seen in from_images(doctor, "dcgm")]
    return separate or list(_in_exporter_image(doctor, "dcgm"))


def _shares(doctor: DoctorContext) -> bool:
    return any(pool.plugin_replicas > 1 for pool in nvidia_pools(doctor.context.cluster))


def _partitions(doctor: DoctorContext) -> bool:
    return any(pool.mig for pool in nvidia_pools(doctor.context.cluster))


def _counts_nvlink5_errors(doctor: DoctorContext) -> bool:
    return bool(doctor.ask("group(DCGM_FI_DEV_NVLINK_COUNT_RX_ERRORS{$exporter})"))


COMPONENTS = (
    Component(
        "dcgm-exporter",
        lambda doctor: _in_exporter_image(doctor, "exporter"),
        (
            LeastVersion("3.4.0", "it has no `DCGM_EXP_XID_ERRORS_COUNT`, which the XID alerts read."),
            LeastVersion("4.0.3", "it names one pod on each shared card, so the others' GPUs are unmeasured.", _shares),
            LeastVersion(
                "4.8.2", "a node's free cards lose their telemetry while a pod holds one of its shared cards.", _shares
            ),
            LeastVersion(
                "4.8.3",
                "it reports a MIG card only as its instances, so the card's XIDs and row remapping are not seen.",
                _partitions,
            ),
        ),
        _UPGRADE,
    ),
    Component(
        "DCGM",
        _dcgm,
        (
            LeastVersion(
                "4.5.3",
                "the error counters of NVLink 5 are those of link 0 alone, so `GPUNVLinkDegraded` misses the others.",
                _counts_nvlink5_errors,
            ),
        ),
        _UPGRADE,
    ),
)


def _versions(doctor: DoctorContext) -> Findings:
    yield from examine_versions(doctor, COMPONENTS)
    built_for = dcgm_settings(doctor.context.cluster).versions
    read = [field.name for field in dcgm_fields(doctor.scraped)]
    for sighting in _in_exporter_image(doctor, "exporter"):
        if sighting.version in built_for or (len(built_for) > 1 and sighting.version not in KNOWN):
            continue
        wanted = built_for[0] if len(built_for) == 1 else f"{built_for[0]} to {built_for[-1]}"
        evidence = f"dcgm-exporter is {sighting.version}, by {sighting.evidence}, and the output is built for {wanted}"
        if rejected := [name for name in read if sighting.version in fields()[name].rejected_by]:
            evidence += f". That version does not start with {some(rejected)} in its counters file"
        fix = "Name the version that runs in the spec's `gpu_operator.version` or `exporter.version`, and build again."
        yield Finding(evidence, fix, [sighting.subject], warning=True)


PACK = Pack("nvidia-doctor-versions", (DoctorCheck("versions", 46, _versions),), vendor=NVIDIA)
