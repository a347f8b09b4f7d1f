"""Reads a node's NVIDIA cards from its cloud provider's labels, for nodes without GPU Feature Discovery."""

from __future__ import annotations

import re
from dataclasses import dataclass

from fleetgen.commands.init.cloud_labels import COUNT_LABELS, INSTANCE_TYPE, MODEL_LABELS
from fleetgen.commands.init.nodes import KubernetesNode
from fleetgen.load.catalogue import vendor_named
from fleetgen.vendors import all_vendors
from fleetgen.vendors.nvidia.vendor import NVIDIA
from fleetgen.vendors.unsupported import maker_of_model

GKE_PARTITION = "cloud.google.com/gke-gpu-partition-size"
GKE_REPLICAS = "cloud.google.com/gke-max-shared-clients-per-gpu"

_MODEL_LABELS = (*MODEL_LABELS, "gpu.nvidia.com/class")  # the last is CoreWeave's
_SPELLINGS = {  # the providers' names that the catalogue lacks, each with the catalogue's alias
    "nvidia-tesla-a100": "a100-40gb",
    "nvidia-tesla-v100": "v100-16gb",
    "nvidia-h100-80gb": "h100",
    "nvidia-h100-mega-80gb": "h100",
    "nvidia-h200-141gb": "h200",
    "nvidia-rtx-pro-6000": "rtx-pro-6000-server",
    "A100_NVLINK_80GB": "a100-80gb",
    "A100_PCIE_80GB": "a100-80gb-pcie",
    "H100_NVLINK_80GB": "h100",
}
_G_SIZES = {"12xlarge": 4, "24xlarge": 4, "48xlarge": 8, "metal": 8, ".*": 1}
_MACHINES = {  # EC2 and Azure machine types: the model, and the number of cards for each size of the type
    r"g4dn\.(.*)": ("t4", _G_SIZES),
    r"g5\.(.*)": ("a10g", _G_SIZES),
    r"g6\.(.*)": ("l4", _G_SIZES),
    r"g6e\.(.*)": ("l40s", _G_SIZES),
    r"p3\.(.*)": ("v100-16gb", {"2xlarge": 1, "8xlarge": 4, "16xlarge": 8}),
    r"(p3dn\.24xlarge|standard_nd40rs_v2)": ("v100-32gb", {".*": 8}),
    r"(p4d\.24xlarge|standard_nd96asr_v4)": ("a100-40gb", {".*": 8}),
    r"(p4de\.24xlarge|standard_nd96amsr_a100_v4)": ("a100-80gb", {".*": 8}),
    r"(p5\..*|standard_nd96isr_h100_v5)": ("h100", {r"p5\.4xlarge": 1, ".*": 8}),
    r"(p5en?\.48xlarge|standard_nd96isr_h200_v5)": ("h200", {".*": 8}),
    r"(p6-b200\.48xlarge)": ("b200", {".*": 8}),
    r"(standard_nd128isr_ndr_gb200_v6)": ("gb200", {".*": 4}),
    r"standard_nc(\d+)as_t4_v3": ("t4", {"64": 4, ".*": 1}),
    r"standard_nc(\d+)ads_a100_v4": ("a100-80gb-pcie", {"24": 1, "48": 2, "96": 4}),
    r"standard_nc(\d+)adi?s_h100_v5": ("h100-nvl", {"40": 1, "80": 2}),
}


@dataclass(frozen=True)
class CloudCards:
    model_label: str  # the node label that names the model or the machine type
    model: str
    count: int  # 0 if no label says


def _may_be_nvidia(model: str) -> bool:
    """The providers' labels name every maker's accelerators."""
    vendor = vendor_named(model, all_vendors())
    return vendor is NVIDIA if vendor else not maker_of_model(model)


def cloud_cards(node: KubernetesNode) -> CloudCards | None:
    """A known machine type wins over a model label, because `A100` or `H100` alone does not say which card it is."""
    label = next((key for key in _MODEL_LABELS if key in node.labels and _may_be_nvidia(node.labels[key])), None)
    cards = node.number(*COUNT_LABELS)
    for pattern, (model, sizes) in _MACHINES.items():
        if match := re.fullmatch(pattern, node.labels.get(INSTANCE_TYPE, "").lower()):
            by_size = next((count for size, count in sizes.items() if re.fullmatch(size, match[1])), 0)
            return CloudCards(label or INSTANCE_TYPE, model, cards or by_size)
    return CloudCards(label, _SPELLINGS.get(node.labels[label], node.labels[label]), cards) if label else None
