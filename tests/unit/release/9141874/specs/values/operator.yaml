# The exporter's part of what site-a's GPU Operator is installed with today.
dcgmExporter:
  repository: registry.example.com/mirror/nvidia/k8s
  imagePullSecrets: [mirror-login]
