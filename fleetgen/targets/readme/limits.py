"""The README's notes on what the figures cover."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.plan.model import Plan
from fleetgen.spec.sections.hub import HUB
from fleetgen.targets.artifacts import GOOD_TO_KNOW, Artifact, Note


def artifacts(plan: Plan) -> Iterator[Artifact]:
    if not HUB.of(plan.fleet) and not plan.clusters_on("alloy"):
        yield Note(
            GOOD_TO_KNOW, 'The spec has no `hub`, so `fleet/` goes to every cluster, and "fleet" means that cluster.'
        )
    yield Note(
        GOOD_TO_KNOW,
        "GPUs handed out by Dynamic Resource Allocation are counted only in a pool with `allocation: dra`.",
    )
