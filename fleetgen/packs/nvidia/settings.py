"""Each node's driver, VBIOS and power limit, according to dcgm-exporter."""

from __future__ import annotations

from fleetgen.model import ClusterContext, Fault, Pack, Record
from fleetgen.model.rules import VendorSteps
from fleetgen.packs.hardware.common import SETTINGS, SETTINGS_DOC, settings_query, version_in
from fleetgen.vendors.nvidia.exporter.counters import DRIVER, VBIOS
from fleetgen.vendors.nvidia.exporter.fields import fields
from fleetgen.vendors.nvidia.exporter.series import measured_pools, pools_with
from fleetgen.vendors.nvidia.runbook_steps import smi
from fleetgen.vendors.nvidia.vendor import NVIDIA, dcgm_settings

_LIMIT = "DCGM_FI_DEV_ENFORCED_POWER_LIMIT"


def _has_limit(context: ClusterContext) -> bool:
    return dcgm_settings(context.cluster).reports(fields()[_LIMIT])


def _settings(context: ClusterContext) -> str:
    cards = "DCGM_FI_DEV_POWER_USAGE{$exporter}"
    found = {"driver": version_in(cards, DRIVER.name), "VBIOS": version_in(cards, VBIOS.name)}
    if _has_limit(context):
        watts = f'count_values by (node, modelName) ("version", round({_LIMIT}{{$exporter}} > 0 < 5000))'
        found["power limit"] = f'label_replace({watts}, "version", "$1 W", "version", "(.+)")'
    return settings_query(found)


def _count(context: ClusterContext) -> int:
    versions = sum(map(dcgm_settings(context.cluster).has_label, (DRIVER, VBIOS)))
    limited = pools_with(context.cluster, _LIMIT) if _has_limit(context) else []
    return sum(pool.nodes.max * (versions + (pool in limited)) for pool in measured_pools(context.cluster))


PACK = Pack(
    "settings-nvidia",
    (
        Fault(
            "power-limit-lowered",
            "card",
            {"power_limit_share": 0.7},
            "The card's power limit is lower: GPUNodeDrift, in a day.",
        ),
        Record(SETTINGS, SETTINGS_DOC, _settings, _count, slow=True),
        VendorSteps(
            ("GPUNodeDrift",),
            confirm=smi("nvidia-smi --query-gpu=index,driver_version,vbios_version,enforced.power.limit --format=csv"),
            act="`nvidia-smi -i UUID -pl WATTS` sets a card's power limit, until its driver is next loaded.",
        ),
    ),
    vendor=NVIDIA,
    group="drift",
)
