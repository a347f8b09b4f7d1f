"""Where `fleet/` is installed: in the hub or, without one, in every cluster."""

from __future__ import annotations

from fleetgen.plan.model import Plan
from fleetgen.spec.fleet import Cluster, Stack
from fleetgen.spec.sections.hub import HUB


def fleet_clusters(plan: Plan) -> tuple[Cluster, ...]:
    return (plan.hub.site.cluster,) if HUB.of(plan.fleet) else plan.fleet.clusters


def fleet_stacks(plan: Plan) -> list[Stack]:
    return [cluster.stack for cluster in fleet_clusters(plan)]


def fleet_namespace(plan: Plan) -> str | None:
    """None where the clusters differ, and `kubectl` must be told."""
    first, *others = {stack.namespace for stack in fleet_stacks(plan)}
    return None if others else first
