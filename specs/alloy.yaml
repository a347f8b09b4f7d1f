# Twelve GPUs that ship to Grafana Cloud. No Prometheus runs in the cluster: Alloy collects, and the host evaluates.
version: 1
name: studio
clusters:
  main:
    stack:
      mode: alloy
      destination:
        url: https://prometheus-prod-13-prod-us-east-0.grafana.net/api/prom/push
        auth:
          username: {secret: grafana-cloud, key: metrics-user}
          password: {secret: grafana-cloud, key: token}
      gateway: {replicas: 2}  # optional: without it, one collector runs
      kernel_log:
        url: https://logs-prod-006.grafana.net/loki/api/v1/push
        auth:
          username: {secret: grafana-cloud, key: logs-user}
          password: {secret: grafana-cloud, key: token}
    pools:
      train: {model: h100, nodes: 1, gpus_per_node: 8, cost_per_gpu_hour: 3.2}
      serve: {model: l40s, nodes: 2, gpus_per_node: 2, cost_per_gpu_hour: 1.1}
teams:
  research: {namespaces: [research], quota_gpus: 8}
  product: {namespaces: [serving]}
budgets: {series: 10k}
