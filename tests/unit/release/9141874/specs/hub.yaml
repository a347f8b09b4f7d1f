# A hub whose tiers are in Prometheus, so that its live receiver evaluates the fleet's rules.
version: 1
name: hub
clusters:
  main:
    pools:
      train: {model: h100, nodes: 2, gpus_per_node: 8}
hub: {cluster: main}
retention: {backend: prometheus}
