"""What the `alloy` clusters' host gets: rules for its ruler, a configuration for its Alertmanager, and dashboards."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.plan.model import Plan
from fleetgen.targets.artifacts import Artifact
from fleetgen.targets.hosted import alertmanager, dashboards, limits, rules


def artifacts(plan: Plan) -> Iterator[Artifact]:
    for module in (limits, rules, alertmanager, dashboards):
        yield from module.artifacts(plan)
