"""The kube-prometheus-stack target: Helm values, and objects for the Prometheus operator."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.plan.model import Plan
from fleetgen.targets.artifacts import Artifact, Deployment
from fleetgen.targets.kube_prometheus import alertmanager, grafana, isolation, monitors, rules, steps
from fleetgen.targets.kube_prometheus.helm import stack
from fleetgen.targets.kube_prometheus.scope import installs_fleet
from fleetgen.targets.kube_prometheus.selectors import unselected
from fleetgen.targets.kube_prometheus.storage import clients, data_sources, thanos, tier_servers, volumes

_MODULES = (
    alertmanager,
    grafana,
    isolation,
    tier_servers,
    rules,
    monitors,
    clients,
    stack,
    steps,
    data_sources,
    thanos,
)
_OF_THE_FLEET = (grafana, isolation, tier_servers, data_sources, thanos)


def artifacts(plan: Plan) -> Iterator[Artifact]:
    for module in _MODULES:
        if installs_fleet(plan.fleet) or module not in _OF_THE_FLEET:
            yield from module.artifacts(plan)


def review(plan: Plan, deployment: Deployment) -> list[Artifact]:
    """The problems and README parts that can only be read off the finished deployment."""
    return [*unselected(plan, deployment), *volumes.review(plan, deployment)]
