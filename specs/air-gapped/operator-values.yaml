# The exporter's part of the Helm values that site-a's GPU Operator is installed with today.
dcgmExporter:
  repository: registry.example.com/mirror/nvidia/k8s
  imagePullSecrets: [mirror-login]
