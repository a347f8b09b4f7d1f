"""Alertmanager's own configuration, and the text of Slack and PagerDuty notifications, for any stack."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.plan.model import Plan
from fleetgen.plan.routing import routes
from fleetgen.targets.artifacts import GOOD_TO_KNOW, Artifact, Note


def artifacts(plan: Plan) -> Iterator[Artifact]:
    if not any(routes(plan)):
        yield Note(
            GOOD_TO_KNOW, "The spec has no `receivers`, so only your own Alertmanager routes deliver these alerts."
        )
