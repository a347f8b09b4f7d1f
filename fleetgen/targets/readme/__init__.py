"""The steps and notes of the output's README that every stack has."""

from __future__ import annotations

from fleetgen.plan.model import Plan
from fleetgen.targets.artifacts import Artifact, Deployment
from fleetgen.targets.readme import coverage, external_store, limits
from fleetgen.targets.readme.lifecycle import lifecycle_steps
from fleetgen.targets.readme.secrets import secrets_steps
from fleetgen.targets.readme.summary import summary


def artifacts(plan: Plan) -> list[Artifact]:
    return [*coverage.artifacts(plan), *external_store.artifacts(plan), *limits.artifacts(plan)]


def review(plan: Plan, deployment: Deployment) -> list[Artifact]:
    """The parts that can only be read off the finished deployment."""
    return [*summary(plan, deployment), *secrets_steps(deployment), *lifecycle_steps(plan, deployment)]
