"""Which series dcgm-exporter makes of a field: a copy for each MIG instance and each holder."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from fleetgen.model import Field, SimCard, SimDevice, SimNode
from fleetgen.spec.fleet import Exporter
from fleetgen.vendors.nvidia.exporter.versions import FieldFacts, fields


class Copy(NamedTuple):
    field: Field
    labels: Mapping[str, str]  # of the device and the reading; a counter goes on across holders
    holder: Mapping[str, str]
    value: float


def copies(node: SimNode, wanted: list[Field], exporter: Exporter) -> Iterator[Copy]:
    """A node whose state has `attributes_pods` off reports its cards without their holders."""
    named = node.state.get("attributes_pods", True)
    hides = exporter.hides_free_cards and named and any(map(_held, node.cards))
    for card in node.cards:
        if card.state.get("lost") or (hides and not _held(card)):
            continue
        devices = card.instances
        if not devices or exporter.sliced_cards:
            devices.append(card.device)
        for device in devices:
            identity, holders = _identity(device), _holders(device, exporter) if named else []
            for field in wanted:
                facts = fields()[field.name]
                if not _reports(device, facts):
                    continue
                apart = facts.per_process and exporter.reports_per_process
                result = field.simulate(device)
                for extra, value in [({}, result)] if isinstance(result, int | float) else result:
                    labels = {**identity, **extra}
                    # Without the host's process ids, each pod's own usage reads 0.
                    yield from (Copy(field, labels, holder, 0 if apart else value) for holder in holders)
                    if apart or not holders:
                        yield Copy(field, labels, {}, value)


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


def _holders(device: SimDevice, exporter: Exporter) -> list[dict[str, str]]:
    holders = [
        {"namespace": pod.namespace, "pod": pod.name, "container": "main"}
        | ({"vgpu": str(unit.replica)} if exporter.virtual_gpus and unit.replica is not None else {})
        for unit in device.units
        if (pod := unit.holder)
    ]
    return holders if exporter.virtual_gpus else holders[-1:]
