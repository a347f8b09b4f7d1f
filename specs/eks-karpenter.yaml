# EKS with Karpenter, and a kube-prometheus-stack and GPU Operator that Argo CD runs already.
version: 1
name: shop
team_label: team  # new namespaces appear daily, and this label names the team of each
clusters:
  eks-prod:
    stack: {mode: existing, release: obs, values_files: eks-karpenter/stack-values.yaml}
    gpu_operator: {version: v25.10.2, values_files: eks-karpenter/operator-values.yaml}
    pools:
      elastic:
        model: [NVIDIA-A10G, NVIDIA-L40S]
        nodes: {min: 0, max: 40}
        gpus_per_node: {max: 8}
        selector: {karpenter.sh/nodepool: [gpu, gpu-spot]}
        cost_per_gpu_hour:
          - {selector: {karpenter.sh/capacity-type: spot}, cost: 0.60, pricing: spot}
          - {cost: 1.80, minimum: 1m}
        commitments:
          - {gpus: 8, cost: 1.20, from: "2027-01-01", until: "2028-01-01"}
