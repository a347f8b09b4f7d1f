"""The kube-prometheus-stack target: Helm values, and objects for the Prometheus operator."""
