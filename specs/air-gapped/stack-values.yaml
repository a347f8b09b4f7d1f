# The Helm values that site-a's kube-prometheus-stack is installed with today.
global:
  imageRegistry: registry.example.com/mirror
  imagePullSecrets: [{name: mirror-login}]
prometheus:
  thanosService: {enabled: true}
  prometheusSpec:
    externalLabels: {cluster: site-a}
    thanos:
      objectStorageConfig:
        existingSecret: {name: thanos-bucket, key: bucket.yaml}
