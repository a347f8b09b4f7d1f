"""The node labels and resource names of NVIDIA's GPU Operator, feature discovery and device plugin."""

from __future__ import annotations

GPU_RESOURCE = "nvidia.com/gpu"
PRODUCT_LABEL = "nvidia.com/gpu.product"
COUNT_LABEL = "nvidia.com/gpu.count"
REPLICAS_LABEL = "nvidia.com/gpu.replicas"
PRESENT_LABEL = "nvidia.com/gpu.present"
DEPLOY_EXPORTER_LABEL = "nvidia.com/gpu.deploy.dcgm-exporter"
DEPLOY_DRA_EXPORTER_LABEL = "nvidia.com/gpu.deploy.dcgm-exporter-dra"  # takes that one's place in DRA mode
DEPLOY_PLUGIN_LABEL = "nvidia.com/gpu.deploy.device-plugin"
DEPLOY_OPERANDS_LABEL = "nvidia.com/gpu.deploy.operands"  # `false` takes all of the operator's pods off the node
# The operator sets this one on each node that it gives to virtual machines, also where that is its default workload.
DEPLOY_SANDBOX_LABEL = "nvidia.com/gpu.deploy.sandbox-validator"
WORKLOAD_LABEL = "nvidia.com/gpu.workload.config"
VM_WORKLOADS = ("vm-passthrough", "vm-vgpu")
