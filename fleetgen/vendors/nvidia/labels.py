"""The node labels and resource names of NVIDIA's GPU Operator, feature discovery and device plugin."""

from __future__ import annotations

GPU_RESOURCE = "nvidia.com/gpu"
PRODUCT_LABEL = "nvidia.com/gpu.product"
COUNT_LABEL = "nvidia.com/gpu.count"
REPLICAS_LABEL = "nvidia.com/gpu.replicas"
PRESENT_LABEL = "nvidia.com/gpu.present"
DEPLOY_EXPORTER_LABEL = "nvidia.com/gpu.deploy.dcgm-exporter"
