"""The node labels and resource names of AMD's node labeller and device plugin, and its modes of partitioning."""

from __future__ import annotations

GPU_RESOURCE = "amd.com/gpu"
PRODUCT_LABEL = "amd.com/gpu.product-name"
PRESENT_LABEL = "feature.node.kubernetes.io/amd-gpu"
VIRTUAL_PRESENT_LABEL = "feature.node.kubernetes.io/amd-vgpu"  # takes the place of the last on a virtual function
PARTITION_LABEL = "amd.com/gpu.compute-memory-partition"  # such as `cpx_nps4`; the labeller sets it only if asked

# How many partitions each compute mode makes of a card. CPX makes one of each compute die: 8 on the listed models.
PARTITIONS = {"spx": 1, "dpx": 2, "tpx": 3, "qpx": 4, "cpx": 8}


def mode_with(partitions: int) -> str:
    """The compute mode that splits a card into so many partitions."""
    return next((mode for mode, count in PARTITIONS.items() if count == partitions), "cpx")
