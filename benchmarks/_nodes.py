"""A simulated node list of the size that `kubectl get nodes` prints: about 22 kB of JSON for each node."""

from __future__ import annotations

import json
import textwrap
from pathlib import Path
from typing import Any

import yaml

_NAME = "NAME-OF-THE-NODE"


def _node() -> dict[str, Any]:
    features = [f"cpu-cpuid.FEATURE{n}" for n in range(80)]
    labels = {f"feature.node.kubernetes.io/{feature}": "true" for feature in features}
    labels |= {"kubernetes.io/hostname": _NAME, "nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"}
    labels |= {"nvidia.com/gpu.count": "8"}
    resources = {"cpu": "192", "memory": "2113372836Ki", "nvidia.com/gpu": "8", "pods": "110"}
    times = dict.fromkeys(("lastHeartbeatTime", "lastTransitionTime"), "2026-01-01T00:00:00Z")
    kinds = ("MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable", "Ready")
    images = (f"registry.example.com/team/image-{n}" for n in range(33))
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "annotations": {"nfd.node.kubernetes.io/feature-labels": ",".join(features)},
            "labels": labels,
            "name": _NAME,
        },
        "spec": {"providerID": f"example://{_NAME}"},
        "status": {
            "allocatable": dict(resources),
            "capacity": resources,
            "conditions": [{**times, "status": str(kind == "Ready"), "type": kind} for kind in kinds],
            "images": [{"names": [f"{name}@sha256:{'0' * 64}", f"{name}:v1"], "sizeBytes": 10**9} for name in images],
        },
    }


def write_nodes(path: Path, count: int) -> Path:
    """Writes the list as JSON or YAML, by the path's suffix. It holds one node at a time.

    A child process starts with its parent's peak memory as its own, so a benchmark has to stay small.
    """
    if path.suffix == ".json":
        start, between, end = '{\n    "apiVersion": "v1",\n    "items": [\n', ",\n", '\n    ],\n    "kind": "List"\n}\n'
        item = textwrap.indent(json.dumps(_node(), indent=4), " " * 8)
    else:
        start, between, end, item = "apiVersion: v1\nitems:\n", "", "kind: List\n", yaml.safe_dump([_node()])
    with path.open("w", encoding="utf-8") as file:
        file.writelines((between if n else start) + item.replace(_NAME, f"gpu-{n}") for n in range(count))
        file.write(end)
    return path
