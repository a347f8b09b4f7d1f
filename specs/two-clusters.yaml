# Two clusters that meet in a hub, with history in Thanos and a pod label to group jobs by.
version: 1
name: two-clusters

clusters:
  us-east:
    gpu_operator: {version: v26.7.0}
    pools:
      train: {model: h100, nodes: 64, gpus_per_node: 8, cost_per_gpu_hour: 2.50}
  eu-west:
    gpu_operator: {version: v26.7.0}
    pools:
      serve: {model: l40s, nodes: {min: 4, max: 40}, gpus_per_node: 4, cost_per_gpu_hour: 1.10}

teams:
  language: {namespaces: [llm, llm-*], quota_gpus: 448}
  inference: {namespaces: [serving]}
pod_labels:
  batch.kubernetes.io/job-name: {values: 500}

maintenance:
  - {cluster: us-east, nodes: [train-7], from: 2027-01-10T22:00:00Z, until: 2027-01-12T06:00:00Z, reason: RMA 4711}

hub:
  cluster: us-east
  url: https://metrics.example.com
  auth:
    username: {secret: hub-login, key: username}
    password: {secret: hub-login, key: password}
  ingress:
    class: nginx
    tls_secret: metrics-tls
    annotations: {nginx.ingress.kubernetes.io/auth-type: basic, nginx.ingress.kubernetes.io/auth-secret: hub-users}
retention: {backend: thanos, bucket: {secret: thanos-bucket, key: bucket.yaml}}
budgets: {series: 1500k, memory_gib: 8, volumes_gib: {thanos_compact: 300}}
