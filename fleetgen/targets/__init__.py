"""Decides what is installed. Each module here has a `parts(plan)`, which yields the parts in `_parts`.

What concerns all of them is done afterwards, on the whole: so no module need know of mirrors or of the user's values.
"""

from __future__ import annotations

from fleetgen.plan.model import Plan
from fleetgen.targets.artifacts import Deployment
from fleetgen.targets.kube_prometheus import exporter_monitor, grafana, isolation, monitors, rules
from fleetgen.targets.kube_prometheus.alerting import alertmanager
from fleetgen.targets.kube_prometheus.helm import exporter, stack
from fleetgen.targets.kube_prometheus.helm.user_values import merge_raw_values
from fleetgen.targets.kube_prometheus.readme import coverage, left_out, steps
from fleetgen.targets.kube_prometheus.readme.lifecycle import lifecycle_steps
from fleetgen.targets.kube_prometheus.readme.summary import summary
from fleetgen.targets.kube_prometheus.selectors import unselected
from fleetgen.targets.kube_prometheus.storage import clients, data_sources, thanos, tier_servers
from fleetgen.targets.placement import apply_placement

_MODULES = (
    alertmanager,
    coverage,
    exporter,
    grafana,
    isolation,
    left_out,
    exporter_monitor,
    tier_servers,
    rules,
    monitors,
    clients,
    stack,
    steps,
    data_sources,
    thanos,
)


def deploy(plan: Plan) -> Deployment:
    deployment = Deployment()
    deployment.add(artifact for module in _MODULES for artifact in module.artifacts(plan))
    apply_placement(plan, deployment)
    merge_raw_values(plan, deployment)
    deployment.add([*unselected(plan, deployment), *summary(plan, deployment), *lifecycle_steps(plan, deployment)])
    return deployment
