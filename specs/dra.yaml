# GPUs that Dynamic Resource Allocation (DRA) hands out, in the two set-ups that NVIDIA's software has.
version: 1
name: claims

clusters:
  # The GPU Operator is installed already, in its DRA mode. It labels no node by model, so the pool has a selector.
  all-dra:
    gpu_operator: {version: v26.7.0, values_files: [dra/gpu-operator.yaml]}
    pools:
      train:
        model: NVIDIA-H100-80GB-HBM3
        nodes: 4
        gpus_per_node: 8
        selector: {pool: train}
        allocation: dra
        cost_per_gpu_hour: 2.50

  # NVIDIA's DRA driver runs on some nodes, and the operator's device plugin on the others.
  beside:
    gpu_operator: {version: v26.7.0}
    pools:
      sliced:
        model: NVIDIA-A100-SXM4-80GB
        nodes: 2
        gpus_per_node: 4
        selector: {pool: sliced}
        allocation: dra
        mig: {strategy: mixed, profiles: {1g.10gb: 4, 3g.40gb: 1}}
        cost_per_gpu_hour: 1.60
      serve:
        model: NVIDIA-L40S
        nodes: {min: 1, max: 4}
        gpus_per_node: 4
        selector: {pool: serve}
        cost_per_gpu_hour: 1.10

teams:
  language: {namespaces: [llm, llm-*], quota_gpus: 24}
  research: {namespaces: [notebooks]}
