"""Which series dcgm-exporter makes of a field: a copy for each MIG instance and each holder."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from fleetgen.model.simulation import Sample, SimCard, SimDevice, SimTarget
from fleetgen.vendors.nvidia.exporter.settings import DcgmSettings
from fleetgen.vendors.nvidia.exporter.versions import FieldFacts
from fleetgen.vendors.nvidia.vendor import dcgm_settings


class _Reported(NamedTuple):
    """A device on the exporter's page."""

    device: SimDevice
    labels: dict[str, str]
    holders: list[dict[str, str]]


def samples(
    field: FieldFacts, simulate: Callable[[SimDevice], float | Iterable[Sample]], target: SimTarget
) -> Iterator[Sample]:
    """A field's samples on one node, from a function that gives its value on one device."""
    apart = field.per_process and dcgm_settings(target.context.cluster).reports_per_process
    for device, identity, holders in _devices(target):
        if not _reports(device, field):
            continue
        result = simulate(device)
        for extra, value in [({}, result)] if isinstance(result, int | float) else result:
            labels = {**identity, **extra}
            # Without the host's process ids, each pod's own usage reads 0.
            yield from ((labels | holder, 0 if apart else value) for holder in holders)
            if apart or not holders:
                yield labels, value


@lru_cache(maxsize=1)  # each scrape has a target object of its own, and asks once for each field
def _devices(target: SimTarget) -> list[_Reported]:
    """The devices that a node reports. With `attributes_pods` off in its state, it does not name their holders."""
    node, exporter = target.node, dcgm_settings(target.context.cluster)
    named = node.state.get("attributes_pods", True)
    hides = exporter.hides_free_cards and named and any(map(_held, node.cards))
    found = []
    for card in node.cards:
        if card.state.get("lost") or (hides and not _held(card)):
            continue
        devices = card.instances
        if not devices or exporter.sliced_cards:
            devices.append(card.device)
        found += [_Reported(one, _identity(one), _holders(one, exporter) if named else []) for one in devices]
    return found


def _held(card: SimCard) -> bool:
    return any(unit.holder for unit in card.units)


def _reports(device: SimDevice, facts: FieldFacts) -> bool:
    if not facts.supported_by(device.card.model):
        return False
    return facts.on_slices if device.profile else bool(device.units) or facts.on_sliced_card


def _identity(device: SimDevice) -> dict[str, str]:
    card = device.card
    identity = {"gpu": str(card.index), "UUID": card.uuid, "modelName": card.model.product.replace("-", " ")}
    if device.profile:
        identity |= {"GPU_I_PROFILE": device.profile, "GPU_I_ID": str(device.units[0].instance)}
    return identity


def _holders(device: SimDevice, exporter: DcgmSettings) -> list[dict[str, str]]:
    holders = [
        {"namespace": pod.namespace, "pod": pod.name, "container": "main"}
        | ({"vgpu": str(unit.replica)} if exporter.virtual_gpus and unit.replica is not None else {})
        for unit in device.units
        if (pod := unit.holder)
    ]
    return holders if exporter.virtual_gpus else holders[-1:]
