"""Decides what is installed: turns the plan's scrapes, rules and remote writes into each stack's values and objects.

Mirrors, node placement and the user's own Helm values are applied afterwards, so no other module has to know of them.
"""

from __future__ import annotations

from importlib import import_module

from fleetgen.plan.model import Plan
from fleetgen.spec.stack import KUBE_PROMETHEUS, Mode
from fleetgen.targets import (
    alertmanager,
    amd,
    dra,
    gitops,
    kube_prometheus,
    nvidia,
    readme,
    remediation_rights,
)
from fleetgen.targets.artifacts import Deployment
from fleetgen.targets.placement import apply_placement
from fleetgen.targets.user_values import with_user_values

# Each target is imported and called if a cluster has one of its modes, and emits only what those clusters need.
_STACKS: dict[str, tuple[Mode, ...]] = {
    "kube_prometheus": KUBE_PROMETHEUS,
    "alloy": ("alloy",),
    "hosted": ("alloy",),
    "plain": ("plain",),
}


def deploy(plan: Plan) -> Deployment:
    stacks = [import_module(f"{__name__}.{name}") for name, modes in _STACKS.items() if plan.clusters_on(*modes)]
    generated = Deployment().plus(
        artifact for target in (nvidia, amd, dra, alertmanager, *stacks, readme) for artifact in target.artifacts(plan)
    )
    deployment = with_user_values(plan, apply_placement(plan, generated))
    deployment = deployment.plus(remediation_rights.artifacts(plan, nvidia.checks_namespace))
    deployment = deployment.plus(gitops.artifacts(plan, deployment))
    return deployment.plus(
        artifact for target in (kube_prometheus, readme, amd) for artifact in target.review(plan, deployment)
    )
