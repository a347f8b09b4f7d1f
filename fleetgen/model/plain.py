"""The names of what the `plain` stack installs, which its target, runbooks and doctor's advice share."""

from fleetgen import names

PROMETHEUS_ACCOUNT = names.object_name("prometheus")  # also the name of its ClusterRole and of its ConfigMap
# Also the pods' `app.kubernetes.io/name`. With upstream's name, the Service of another copy would select them too.
STATE_METRICS = names.object_name("kube-state-metrics")
PROMETHEUS_FILE, ALERTMANAGER_FILE = "prometheus.yml", "alertmanager.yml"
