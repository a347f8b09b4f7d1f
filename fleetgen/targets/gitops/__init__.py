"""The README's installs as objects of Argo CD and Flux, which follow from the finished deployment."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.plan.model import Plan
from fleetgen.spec.sections.gitops import GITOPS, unknown_destinations
from fleetgen.targets.artifacts import Artifact, Deployment


def artifacts(plan: Plan, deployment: Deployment) -> Iterator[Artifact]:
    if not (git := GITOPS.of(plan.fleet)):
        return
    from fleetgen.targets.gitops import argo_cd, flux  # most specs need neither
    from fleetgen.targets.gitops.stages import Install

    if git.argo_cd:
        yield from unknown_destinations(git.argo_cd, [cluster.name for cluster in plan.clusters])
    for cluster in plan.clusters:
        install = Install(plan.fleet.name, cluster.name, git, deployment)
        if git.argo_cd:
            yield from argo_cd.artifacts(install, git.argo_cd)
        if git.flux:
            yield from flux.artifacts(install, git.flux)
