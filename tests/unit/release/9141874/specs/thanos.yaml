# Two clusters that meet in a hub, with history in Thanos. One is on GKE, with NVIDIA's own exporter chart.
version: 1
name: thanos
clusters:
  east:
    gpu_operator: {version: v26.7.0}
    pools:
      train: {model: h100, nodes: 64, gpus_per_node: 8, cost_per_gpu_hour: 2.50}
    sources:
      bmc: {protocol: redfish, exporter: "idrac-exporter.monitoring:9348", address_label: example.com/bmc}
  west:
    exporter: {install: chart}
    pools:
      serve:
        model: NVIDIA-L4
        nodes: {min: 4, max: 40}
        gpus_per_node: 2
        selector: {cloud.google.com/gke-nodepool: serve}
        cost_per_gpu_hour: 0.70
teams:
  language: {namespaces: [llm, east/research], quota_gpus: 448}
isolation: {allow: {namespaces: ingress-nginx, addresses: 10.0.0.0/8}}
hub:
  cluster: east
  url: https://metrics.example.com
  auth:
    username: {secret: hub-login, key: username}
    password: {secret: hub-login, key: password}
  ingress:
    class: nginx
    tls_secret: metrics-tls
    annotations: {nginx.ingress.kubernetes.io/auth-type: basic, nginx.ingress.kubernetes.io/auth-secret: hub-users}
retention: {backend: thanos, bucket: {secret: thanos-bucket, key: bucket.yaml}}
