# AMD's and NVIDIA's GPUs in one cluster. The output installs each vendor's operator, and counts all cards in one ledger.
version: 1
name: mixed
clusters:
  main:
    gpu_operator: {version: v26.7.0}
    pools:
      # Selected by its model, which AMD's node labeller puts on each node.
      train: {model: mi325x, nodes: 8, gpus_per_node: 8, cost_per_gpu_hour: 2.40}
      # Each card is in CPX mode, so a node offers 64 devices. A pod that holds one pays for an eighth of a card.
      serve:
        model: mi300x
        nodes: {min: 1, max: 4}
        gpus_per_node: 8
        partitions: 8
        selector: {pool: serve}
        cost_per_gpu_hour: 2.00
      cuda: {model: h100, nodes: 2, gpus_per_node: 8, cost_per_gpu_hour: 2.80}

teams:
  language: {namespaces: [llm, llm-*], quota_gpus: 64}
  inference: {namespaces: [serving], quota_gpus: 24}
  vision: {namespaces: [vision]}
