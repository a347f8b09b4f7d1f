"""Decides what is installed: turns the plan's scrapes, rules and remote writes into one stack's values and objects.

Mirrors, node placement and the user's own Helm values are applied afterwards, so no other module has to know of them.
"""

from __future__ import annotations

from fleetgen.plan.model import Plan
from fleetgen.targets import amd, dra, kube_prometheus, nvidia, remediation_rights
from fleetgen.targets.artifacts import Deployment
from fleetgen.targets.placement import apply_placement
from fleetgen.targets.user_values import with_user_values


def deploy(plan: Plan) -> Deployment:
    generated = Deployment().plus(
        [*nvidia.artifacts(plan), *amd.artifacts(plan), *dra.artifacts(plan), *kube_prometheus.artifacts(plan)]
    )
    deployment = with_user_values(plan, apply_placement(plan, generated))
    deployment = deployment.plus(remediation_rights.artifacts(plan, nvidia.checks_namespace))
    return deployment.plus([*kube_prometheus.review(plan, deployment), *amd.review(plan, deployment)])
