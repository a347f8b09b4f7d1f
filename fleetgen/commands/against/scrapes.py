"""How the generated scrapes change metrics that the user's own scrapes store too."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from fleetgen.commands.against.losses import LOST_METRIC, SEEN_TWICE, Loss
from fleetgen.commands.against.uses import Use, matches
from fleetgen.plan.model import ClusterPlan
from fleetgen.promql.tree import Matcher
from fleetgen.targets.artifacts import Deployment

_UNCHANGED_BY_COPIES = ("min", "max", "group", "absent", "absent_over_time")


def seen_twice(use: Use, job: str, cluster: str, lacks: Collection[str] = ()) -> Loss | None:
    """The warning for a selector that also takes the series of a generated scrape, which have no labels in `lacks`."""
    ours = {"job": job, "cluster": cluster} | dict.fromkeys(lacks, "")

    def keeps_apart(matcher: Matcher) -> bool:
        if matcher.label not in ours:
            return False
        taken = matches(matcher, ours[matcher.label])
        return taken is False or (matcher.label == "job" and (matcher.operator == "=" or matcher.value == job))

    if (
        use.query.lists_values
        or use.select.function in _UNCHANGED_BY_COPIES
        or any(map(keeps_apart, use.select.matchers))
    ):
        return None
    cause = f"reads {use.select.metric}, which a generated scrape stores beside any scrape of yours"
    return Loss(SEEN_TWICE, use.select.metric, cause, f'If yours stays, add `job!="{job}"` to the selector.')


def losses(cluster: ClusterPlan, deployment: Deployment, uses: Sequence[Use]) -> Iterator[tuple[Use, Loss]]:
    """Covers each scrape that replaces none of the user's."""
    context = cluster.context
    added = [scrape for scrape in cluster.scrapes if not getattr(scrape.source, "metric_prefix", "")]
    jobs = {name: scrape.source.job(context) for scrape in added for name in cluster.read_from(scrape.source)}
    collectors = [name for scrape in added for name in scrape.declared.node_exporter_collectors]
    moved = tuple(f"node_{name}_" for name in collectors if context.cluster.stack.managed)
    for use in (use for use in uses if not use.label):
        name = use.select.metric
        if name.startswith(moved):
            if name not in jobs:
                cause = f"reads {name}, which the generated values drop from the stack's scrape of node-exporter"
                yield use, Loss(LOST_METRIC, name, cause, "Scrape it with a monitor of your own.")
        elif name in jobs and (loss := seen_twice(use, jobs[name], cluster.name)):
            yield use, loss
