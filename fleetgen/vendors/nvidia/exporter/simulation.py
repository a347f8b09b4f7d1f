"""Simulates dcgm-exporter's samples of a field: one for each card or MIG instance, and for each pod that holds it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from fleetgen.model.allocation import SimAllocation
from fleetgen.model.simulation import Sample, SimCard, SimDevice, SimTarget
from fleetgen.spec.allocation import DRA
from fleetgen.vendors.nvidia.exporter.counters import DRIVER, VBIOS
from fleetgen.vendors.nvidia.exporter.fields import FieldFacts
from fleetgen.vendors.nvidia.exporter.series import has_admin_claim
from fleetgen.vendors.nvidia.exporter.settings import DcgmSettings
from fleetgen.vendors.nvidia.vendor import dcgm_settings

# These numbers are DCGM's field ids.
_POWER, _ENERGY, _GPU_UTIL, _SM_ACTIVE, _PROFILING = 155, 156, 203, 1002, range(1000, 1100)
# The state of a node that holds a field at one value.
_STUCK_STATES = {_GPU_UTIL: "utilization_reads", **dict.fromkeys(_PROFILING, "profiling_reads")}


class _Reported(NamedTuple):
    """A device that the exporter reports, with its own labels and those of each pod that holds it."""

    device: SimDevice
    labels: dict[str, str]
    holders: list[dict[str, str]]


def samples(
    field: FieldFacts, simulate: Callable[[SimDevice], float | Iterable[Sample]], target: SimTarget
) -> Iterator[Sample]:
    """A field's samples on one node, from a function that gives its value on one device."""
    per_process = field.per_process and dcgm_settings(target.context.cluster).reports_per_process
    state = target.node.state
    if (field.id in _PROFILING and state.get("profiling_gone")) or (field.id == _ENERGY and state.get("energy_gone")):
        return
    stuck_at = state.get(_STUCK_STATES[field.id]) if field.id in _STUCK_STATES else None
    if field.id == _SM_ACTIVE:
        stuck_at = state.get("sm_activity_reads", stuck_at)
    stuck_at = state.get("fields_read", stuck_at)
    factor = state.get("power_factor", 1) if field.id == _POWER else 1
    for device, identity, holders in _devices(target):
        if not _reports(device, field):
            continue
        result = simulate(device) if stuck_at is None else stuck_at
        for extra, value in [({}, factor * result)] if isinstance(result, (int, float)) else result:
            labels = {**identity, **extra}
            # Without the host's process ids, each pod's own usage reads 0.
            for holder in holders:
                yield labels | holder, 0 if per_process else value
            if per_process or not holders:
                yield labels, value


@lru_cache(maxsize=1)  # each scrape has a target object of its own, and asks once for each field
def _devices(target: SimTarget) -> list[_Reported]:
    """The devices that a node reports. If its `attributes_pods` state is off, they have no pod labels."""
    node, exporter = target.node, dcgm_settings(target.context.cluster)
    names_pods = node.state.get("attributes_pods", True)
    if node.allocation == DRA.name and not exporter.names_claim_holders and exporter.dra_mode is False:
        names_pods = False
    hides_free = exporter.hides_free_cards and names_pods and any(map(_held, node.cards))
    allocation = target.context.providers[node.allocation].simulation
    itself = []
    if node.allocation == DRA.name and has_admin_claim(target.context.cluster):
        itself = [{"namespace": exporter.namespace, "pod": "nvidia-dcgm-exporter-dra-x7k2p", "container": "exporter"}]
    outdated = node.state.get("outdated")
    versions = {
        DRIVER: "570.172.08" if outdated == "driver" else "580.126.20",
        VBIOS: "96.00.74.00.01" if outdated == "VBIOS" else "96.00.99.00.01",
    }
    labels = {row.name: version for row, version in versions.items() if exporter.has_label(row)}
    found = []
    for card in node.cards:
        if card.state.get("lost") or (hides_free and not _held(card)):
            continue
        devices = card.instances
        if not devices or exporter.reports_partitioned_cards:
            devices.append(card.device)
        for device in devices:
            holders = _holders(device, exporter, allocation) + ([] if card.instances else itself)
            found.append(_Reported(device, _identity(device) | labels, holders if names_pods else []))
    return found


def _held(card: SimCard) -> bool:
    return any(unit.holder for unit in card.units)


def _reports(device: SimDevice, facts: FieldFacts) -> bool:
    if not facts.supported_by(device.card.model):
        return False
    return facts.on_instances if device.profile else bool(device.units) or facts.on_partitioned_card


def _identity(device: SimDevice) -> dict[str, str]:
    card = device.card
    identity = {"gpu": str(card.index), "UUID": card.uuid, "modelName": card.model.product.replace("-", " ")}
    if device.profile:
        identity |= {"GPU_I_PROFILE": device.profile, "GPU_I_ID": str(device.units[0].instance)}
    return identity


def _holders(device: SimDevice, exporter: DcgmSettings, allocation: SimAllocation) -> list[dict[str, str]]:
    holders = [
        {"namespace": pod.namespace, "pod": pod.name, "container": "main"}
        | ({"vgpu": str(unit.replica)} if exporter.virtual_gpus and unit.replica is not None else {})
        for unit in device.units
        if unit.pod and (unit.holder or unit.pod.state.get("still_named")) and (pod := allocation.named(unit.pod, unit))
    ]
    return holders if exporter.virtual_gpus else holders[-1:]
