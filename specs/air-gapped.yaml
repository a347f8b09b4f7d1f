# Two air-gapped clusters, which Flux installs from a mirror. The hub's stack and Thanos run already.
version: 1
name: vault
deploy:
  registry: registry.example.com/mirror
  charts: oci://registry.example.com/charts
  pull_secrets: mirror-login
  storage_class: ceph-block
  tolerations: [{key: dedicated, value: monitoring, effect: NoSchedule}]
  node_selector: {example.com/role: monitoring}
hub:
  cluster: site-a
  rule_labels: {role: thanos-rules}  # the labels by which the running ThanosRuler selects rules
retention: {backend: existing, datasource: thanos}
clusters:
  site-a:
    gpu_operator: {version: v26.3.3, values_files: air-gapped/operator-values.yaml}
    stack: {mode: existing, values_files: air-gapped/stack-values.yaml}
    pools:
      train: {model: h100, nodes: 32, gpus_per_node: 8}
  site-b:
    exporter: {install: chart}  # the node image has the driver and the device plugin
    stack:
      values:  # these values join the new stack to the same Thanos
        prometheus:
          thanosService: {enabled: true}
          prometheusSpec:
            thanos:
              objectStorageConfig:
                existingSecret: {name: thanos-bucket, key: bucket.yaml}
    pools:
      serve: {model: NVIDIA-L40S, nodes: 12, gpus_per_node: 4, selector: {example.com/gpu: l40s}}
