# The least that makes a spec.
version: 1
name: minimal
clusters:
  main:
    pools:
      train: {model: h100, nodes: 2, gpus_per_node: 8}
