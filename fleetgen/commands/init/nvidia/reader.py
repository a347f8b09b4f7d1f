"""NVIDIA's part of `init`: the labels that selectors may use, and the spec's lines about dcgm-exporter."""

from __future__ import annotations

from collections.abc import Collection

from fleetgen.commands.init.node_hardware import NodeReader
from fleetgen.commands.init.nvidia.allocators import DRA_MODE_LABELS
from fleetgen.commands.init.nvidia.cloud_cards import GKE_PARTITION, GKE_REPLICAS
from fleetgen.commands.init.nvidia.hardware import RESOURCES, hardware
from fleetgen.vendors.nvidia.exporter.versions import TESTED_OPERATORS
from fleetgen.vendors.nvidia.labels import DEPLOY_EXPORTER_LABEL, DEPLOY_SANDBOX_LABEL, PRODUCT_LABEL, REPLICAS_LABEL
from fleetgen.vendors.nvidia.vendor import NVIDIA

_WITH_OPERATOR = f"""\
    # With its exact version, the exporter reports all that it can. `helm list -A` shows it.
    # gpu_operator: {{version: {TESTED_OPERATORS[-1]}}}
"""
_IN_DRA_MODE = """\
    gpu_operator: {version: v26.7.0}  # the first version with the DRA mode that the nodes' labels show
"""
_WITHOUT_OPERATOR = """\
    exporter: {install: chart}  # no node has the GPU Operator's labels, so NVIDIA's exporter chart is used
"""
STARTER_CLUSTER = _WITH_OPERATOR
STARTER_POOL = """\
      train:
        model: h100  # the nvidia.com/gpu.product label, or a short alias
        nodes: 2  # or {min: 0, max: 20} under an autoscaler
        gpus_per_node: 8  # physical cards
        # selector: {pool: train}  # node labels; the default selects by model
"""


def _exporter_lines(label_keys: Collection[str]) -> str:
    if any(key in label_keys for key in DRA_MODE_LABELS):
        return _IN_DRA_MODE
    has_operator = any(key in label_keys for key in (PRODUCT_LABEL, DEPLOY_EXPORTER_LABEL, DEPLOY_SANDBOX_LABEL))
    return _WITH_OPERATOR if has_operator else _WITHOUT_OPERATOR


READER = NodeReader(
    NVIDIA,
    hardware,
    RESOURCES,
    _exporter_lines,
    layout_labels=(GKE_PARTITION, GKE_REPLICAS, "nvidia.com/mig.config", REPLICAS_LABEL),
    fallback_labels=r"nvidia\.com/(mig-.*\.count|device-plugin\.config)",
)
