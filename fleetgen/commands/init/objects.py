"""Reads the ResourceSlices and pods that may come with the nodes. They show what a node alone does not."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

_KAI_RESERVATION = "kai-resource-reservation"  # the namespace, and the `app` label, of KAI's reservation pods


@dataclass(frozen=True)
class SliceDevices:
    """The devices that one DRA driver publishes for one node."""

    devices: tuple[Mapping[str, str], ...]  # the attributes of each
    complete: bool = True  # the input has every slice that the driver says there is


def under(data: Any, *path: str) -> Any:
    """The value at a path of keys, or None if the data has another shape."""
    for key in path:
        data = data.get(key) if isinstance(data, dict) else None
    return data


def texts(data: Any) -> dict[str, str]:
    """The scalar entries of a mapping, as text."""
    entries = data.items() if isinstance(data, dict) else ()
    return {str(key): v if isinstance(v, str) else json.dumps(v) for key, v in entries if isinstance(v, str | int)}


def slice_devices(slices: Iterable[Any]) -> dict[str, dict[str, SliceDevices]]:
    """The devices by node and driver. Only the highest generation of each of a driver's pools counts."""
    pools: dict[tuple[str, str, str], dict[int, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for spec in (under(entry, "spec") for entry in slices):
        own, pool = texts(spec), texts(under(spec, "pool"))
        key = own.get("nodeName", ""), own.get("driver", ""), pool.get("name", "")
        pools[key][_whole(under(spec, "pool", "generation"))].append(spec)
    found: dict[str, dict[str, SliceDevices]] = defaultdict(dict)
    for (node, driver, _), generations in pools.items():
        specs, earlier = generations[max(generations)], found[node].get(driver, SliceDevices(()))
        listed = (under(spec, "devices") for spec in specs)
        devices = tuple(_attributes(device) for each in listed if isinstance(each, list) for device in each)
        complete = len(specs) >= _whole(under(specs[0], "pool", "resourceSliceCount"))
        found[node][driver] = SliceDevices(earlier.devices + devices, earlier.complete and complete)
    return found


def _whole(value: Any) -> int:
    return value if isinstance(value, int) else 0


def _attributes(device: Any) -> dict[str, str]:
    """A device's attributes, without the type around each value. The API's v1beta1 nests them under `basic`."""
    typed = under(device, "attributes") or under(device, "basic", "attributes")
    entries = typed.items() if isinstance(typed, dict) else ()
    return {str(key): value for key, entry in entries for value in texts(entry).values()}


def kai_nodes(pods: Iterable[Any]) -> set[str]:
    """The nodes on which a pod has, or had, a fraction of a card from KAI Scheduler."""
    return {texts(under(pod, "spec")).get("nodeName", "") for pod in pods if _shows_kai(under(pod, "metadata"))}


def _shows_kai(metadata: Any) -> bool:
    labels, annotations = texts(under(metadata, "labels")), texts(under(metadata, "annotations"))
    if _KAI_RESERVATION in (under(metadata, "namespace"), labels.get("app")):
        return True
    # Other tools also use the annotation `gpu-memory`, so it needs the label that KAI's binder adds.
    return "gpu-fraction" in annotations or ("gpu-memory" in annotations and "runai-gpu-group" in labels)
