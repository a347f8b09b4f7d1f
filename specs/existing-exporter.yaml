# Another team owns dcgm-exporter and runs it with NVIDIA's default counters. fleetgen only scrapes it.
version: 1
name: campus
clusters:
  hpc:
    stack:
      mode: existing
      release: monitoring
      values:  # the stack's current allow-list, which the generated values would otherwise replace
        kube-state-metrics: {metricLabelsAllowlist: ["pods=[app]"]}
    exporter:
      install: existing
      version: 4.3.1-4.4.0-ubuntu22.04
      namespace: gpu-telemetry
      selector: {app.kubernetes.io/name: dcgm-exporter}
      port: metrics
      # counters: their-counters.csv  # if the exporter has its own counters file
    pools:
      train: {model: h100, nodes: 16, gpus_per_node: 8}
