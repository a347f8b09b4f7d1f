"""The node labels that cloud providers and autoscalers set, whoever made the node's GPUs."""

from __future__ import annotations

INSTANCE_TYPE = "node.kubernetes.io/instance-type"
COUNT_LABELS = (
    "cloud.google.com/gke-accelerator-count",
    "karpenter.k8s.aws/instance-gpu-count",
    "eks.amazonaws.com/instance-gpu-count",
    "karpenter.azure.com/sku-gpu-count",
)
KARPENTER_POOL = "karpenter.sh/nodepool"
POOL_LABELS = (
    KARPENTER_POOL,
    "eks.amazonaws.com/nodegroup",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
)
MODEL_LABELS = (
    "cloud.google.com/gke-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
    "eks.amazonaws.com/instance-gpu-name",
    "karpenter.azure.com/sku-gpu-name",
)
