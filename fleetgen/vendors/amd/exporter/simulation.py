"""Simulates the samples of a metric of AMD's exporter on bare metal, in which each partition is a device."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

from fleetgen.model.simulation import Sample, SimDevice, SimTarget
from fleetgen.vendors.amd.exporter.series import Reach
from fleetgen.vendors.amd.labels import mode_with
from fleetgen.vendors.amd.models import MI3XX

# A metric's value on a device. For a metric of a whole card, the device is the card.
Reading = Callable[[SimDevice], float]


def samples(
    reach: Reach, reading: Reading, index_label: str, fixed: Mapping[str, str], target: SimTarget
) -> Iterator[Sample]:
    """A metric's samples on one node. `index_label` tells apart the series of one device."""
    node = target.node
    for card in node.cards:
        if card.state.get("lost"):
            continue
        devices = card.instances or [card.device]
        for part, device in enumerate(devices):
            labels = {
                "hostname": node.name,
                "gpu_id": str(card.index * len(devices) + part),
                "gpu_partition_id": str(part),
                "gpu_compute_partition_type": "none" if MI3XX in card.model.lacks else mode_with(len(devices)),
                "serial_number": card.uuid,
                "card_series": card.model.product.replace("_", " "),
                "driver_version": "6.10.5" if node.state.get("outdated") == "driver" else "6.12.12",
                "vbios_version": "022.040.003.041" if node.state.get("outdated") == "VBIOS" else "022.040.003.043",
                **(_holder(device) if node.state.get("attributes_pods", True) else {}),
                **fixed,
            }
            for index in range(reach.on_device(card.model, len(devices), part == 0)):
                value = reading(card.device if reach.each in ("card", "clock") else device)
                yield labels | ({index_label: str(index)} if index_label else {}), value


def _holder(device: SimDevice) -> dict[str, str]:
    unit = device.units[0]
    if (pod := unit.pod) and (unit.holder or pod.state.get("still_named")):
        return {"namespace": pod.namespace, "pod": pod.name, "container": "main"}
    return {}
