# The Helm values that the cluster's GPU Operator is installed with today. The node image has the driver and the toolkit.
driver: {enabled: false}
toolkit: {enabled: false}
dcgmExporter:
  env:
    - {name: DCGM_EXPORTER_LOG_FORMAT, value: json}
