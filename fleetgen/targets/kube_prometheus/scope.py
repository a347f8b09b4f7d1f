"""Which parts of a fleet this target installs."""

from __future__ import annotations

from fleetgen.model.storage import hub_clusters
from fleetgen.spec.fleet import Fleet


def installs_fleet(fleet: Fleet) -> bool:
    """Whether `fleet/` goes to kube-prometheus-stack, which then has the dashboards, stores and fleet's rules."""
    return all(cluster.stack.kube_prometheus for cluster in hub_clusters(fleet))
