# The Helm values that the cluster's kube-prometheus-stack is installed with today.
kube-state-metrics:
  metricLabelsAllowlist:
    - nodes=[topology.kubernetes.io/zone]
    - pods=[app.kubernetes.io/name]
prometheus:
  prometheusSpec:
    retention: 30d
    remoteWrite:
      - {name: archive, url: "https://archive.example.com/api/v1/push"}
grafana:
  admin: {existingSecret: grafana-admin}
  additionalDataSources:
    - {name: Loki, type: loki, url: "http://loki.logging.svc:3100"}
