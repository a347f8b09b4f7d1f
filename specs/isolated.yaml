# Isolated teams, which see only their own series: one in its own Grafana, and one in an organization of the stack's.
version: 1
name: studio

clusters:
  main:
    gpu_operator: {version: v26.7.0}
    pools:
      render: {model: t4, nodes: 4, gpus_per_node: 4, cost_per_gpu_hour: 0.35}

teams:
  animation: {namespaces: [animation, animation-*], quota_gpus: 8}
  effects: {namespaces: [effects]}

isolation:
  grafana:
    animation: {namespace: animation-tools}
    effects: {org: 2}

retention: {raw: 7d, 5m: 90d, 1h: 3y}
