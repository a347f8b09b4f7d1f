# Another team owns dcgm-exporter and runs it with NVIDIA's default counters. We only scrape it.
version: 1
name: campus
clusters:
  hpc:
    stack:
      mode: existing
      release: monitoring
      values:  # the one list that the patch would replace, as it is today
        kube-state-metrics: {metricLabelsAllowlist: ["pods=[app]"]}
    exporter:
      install: existing
      version: 4.3.1-4.4.0-ubuntu22.04
      namespace: gpu-telemetry
      selector: {app.kubernetes.io/name: dcgm-exporter}
      port: metrics
      # counters: their-counters.csv, if they have a file of their own
    pools:
      train: {model: h100, nodes: 16, gpus_per_node: 8}
