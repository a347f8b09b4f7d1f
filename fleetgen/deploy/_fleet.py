"""Where `fleet/` is installed: in the hub or, without one, in every cluster."""

from __future__ import annotations

from fleetgen.kit.tiers import home_namespace, homes
from fleetgen.plan.model import Plan
from fleetgen.spec.fleet import Cluster


def fleet_clusters(plan: Plan) -> tuple[Cluster, ...]:
    return homes(plan.fleet)


def fleet_namespace(plan: Plan) -> str | None:
    return home_namespace(plan.fleet)
