"""`hub`: where the clusters' data meet."""

from __future__ import annotations

from dataclasses import dataclass

from fleetgen.problems import Position
from fleetgen.spec import schema as s
from fleetgen.spec.section import Section
from fleetgen.spec.value import Value


@dataclass(frozen=True)
class Hub:
    cluster: str
    url: str | None
    at: Position


def _resolve(value: Value) -> Hub | None:
    return Hub(value["cluster"].scalar, value["url"].scalar, value["cluster"].at) if value else None


HUB = Section(
    "hub",
    s.record(
        "Where the clusters' data meet. Without it, each cluster is a fleet of its own.",
        {
            "cluster": s.name("The cluster that `fleet/` is installed in.") | {"x-names": "clusters"},
            "url": s.url("Where the other clusters reach it."),
        },
        required=("cluster",),
    ),
    _resolve,
)
