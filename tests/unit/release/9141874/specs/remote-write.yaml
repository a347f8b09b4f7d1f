# Two clusters without a hub, with history in a remote store. One has GeForce cards and someone else's exporter.
version: 1
name: remote
clusters:
  east:
    stack: {namespace: observability}
    pools:
      train: {model: h100, nodes: 2, gpus_per_node: 8}
  west:
    exporter:
      install: existing
      version: 4.3.1-4.4.0-ubuntu22.04
      namespace: gpu-telemetry
      selector: {app.kubernetes.io/name: dcgm-exporter}
      port: metrics
    pools:
      desks: {model: NVIDIA-GeForce-RTX-4090, nodes: 2, gpus_per_node: 4}
teams:
  language: {namespaces: [llm]}
isolation: true
retention:
  backend: remote_write
  query_url: https://mimir.example.com/prometheus
  remote_write:
    store: mimir
    url: https://mimir.example.com/api/v1/push
    auth: {token: {secret: mimir-login, key: token}}
    also: [gpu:sm_active:ratio]
