# A cluster whose stack, GPU Operator and long-term store run already, and whose images come from a mirror.
version: 1
name: existing
deploy:
  registry: registry.example.com/mirror
  charts: oci://registry.example.com/charts
  pull_secrets: mirror-login
  storage_class: ceph-block
  tolerations: [{key: dedicated, value: monitoring, effect: NoSchedule}]
  node_selector: {example.com/role: monitoring}
hub: {cluster: site-a, rule_labels: {role: thanos-rules}}
retention: {backend: existing, datasource: thanos}
clusters:
  site-a:
    gpu_operator: {version: v26.3.3, values_files: values/operator.yaml}
    stack: {mode: existing, values_files: values/stack.yaml}
    pools:
      train: {model: h100, nodes: 32, gpus_per_node: 8}
receivers:
  chat: {slack: {url: {secret: slack, key: gpu}}}
notify: chat
