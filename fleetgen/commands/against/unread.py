"""What queries lose to `stack.drop_unread_metrics`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from fleetgen.budget.base_stack import PARTS
from fleetgen.budget.unread_metrics import dropped_names
from fleetgen.commands.against.losses import LOST_METRIC, Loss, SpecLine
from fleetgen.commands.against.uses import Use, matches
from fleetgen.plan.model import ClusterPlan
from fleetgen.targets.artifacts import Deployment

_JOBS = {part.name: part.job for part in PARTS}  # no part that can lose a metric has a pattern for its job


def losses(cluster: ClusterPlan, deployment: Deployment, uses: Sequence[Use]) -> Iterator[tuple[Use, Loss]]:
    dropped = dropped_names(cluster.context)
    for use in (use for use in uses if not use.label and use.select.metric in dropped):
        name, of_job = use.select.metric, [matcher for matcher in use.select.matchers if matcher.label == "job"]
        if any(all(matches(m, _JOBS[part]) is not False for m in of_job) for part in dropped[name]):
            cause = f"reads {name}, which `stack.drop_unread_metrics` drops"
            yield use, Loss(LOST_METRIC, name, cause, line=SpecLine(("custom", "metrics", name, "series"), 0))
