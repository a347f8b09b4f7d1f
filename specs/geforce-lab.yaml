# Two workstations with GeForce cards. There are no long-term tiers: Prometheus keeps 15 days.
version: 1
name: lab
clusters:
  lab:
    gpu_operator:
      version: v26.7.0
      values: {driver: {enabled: false}}  # the hosts have their own driver
    pools:
      desks: {model: NVIDIA-GeForce-RTX-4090, nodes: 2, gpus_per_node: 4}
