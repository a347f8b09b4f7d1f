"""Refuses OTLP for a cluster whose queries read a name that the receiver would change."""

from __future__ import annotations

import re
from collections.abc import Iterator

from fleetgen.plan.model import Plan
from fleetgen.problems import Check, Problem
from fleetgen.spec.sections.alloy import OTLP, destination_of

RENAMED = Check(
    "stack/otlp-name",
    "An OTLP receiver joins repeated underscores, and changes those at a name's ends. A query then finds nothing.",
)
_CHANGED_METRIC, _CHANGED_LABEL = re.compile(r"__|^_|_$"), re.compile(r"__|^_")


def problems(plan: Plan) -> Iterator[Problem]:
    for cluster in plan.clusters_on("alloy"):
        if (destination := destination_of(cluster.context.cluster)).protocol != OTLP:
            continue
        for metric in cluster.scraped:
            changed = sorted(filter(_CHANGED_LABEL.search, cluster.metrics[metric.name].labels))
            what = [f"the name {metric.name}"] if _CHANGED_METRIC.search(metric.name) else []
            what += (f"the label `{label}` of {metric.name}" for label in changed)
            if what:
                cause = f"`{cluster.name}` sends by OTLP, which changes {' and '.join(what)}"
                yield RENAMED(metric.at or destination.at, cause, "Rename it, or send by `remote_write`.")
