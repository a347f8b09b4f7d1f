"""`stack.ruler`: the hosted ruler that evaluates the rules of the `alloy` clusters, and its limits."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from fleetgen.dataclass import dataclass
from fleetgen.durations import MINUTE
from fleetgen.problems import Check, Position, Problem
from fleetgen.spec import schema as s
from fleetgen.spec.fleet import Cluster, Fleet
from fleetgen.spec.section import Section
from fleetgen.spec.sections.alloy import GRAFANA_CLOUD, MIMIR, destination_of
from fleetgen.spec.sections.hub import HUB
from fleetgen.spec.value import Value

DISAGREES = Check(
    "ruler/disagrees", "The `alloy` clusters send to one tenant, which has one ruler and one set of limits."
)
UNUSED = Check("ruler/unused", "Only the rules of an `alloy` cluster go to a hosted ruler.", warning=True)

_DEFAULT_GROUPS = {GRAFANA_CLOUD: 35, MIMIR: 70}
_KEYS = {
    "max_rules_per_group": s.integer("The tenant's limit on the rules in one group. By default 20.", minimum=1),
    "max_groups": s.integer(
        "The tenant's limit on rule groups. By default 35 for `grafana-cloud`, and 70 for `mimir`.", minimum=1
    ),
    "other_groups": s.integer("How many rule groups the tenant has besides this fleet's. By default 0."),
    "delay": s.duration(
        "How far behind the clock the rules run, so that samples have arrived. By default 1m, as in the ruler itself.",
        minimum="10s",
        maximum="3m",
    ),
}


@dataclass(frozen=True)
class Ruler:
    """The one ruler of a fleet's `alloy` clusters."""

    store: str
    max_rules_per_group: int
    max_groups: int
    other_groups: int
    delay: int  # seconds
    at: Mapping[str, Position]  # where the spec gives each key, or would


@dataclass(frozen=True)
class _Stated:
    """What one cluster says of the ruler."""

    values: Mapping[str, Any]
    at: Mapping[str, Position]


def _stated(value: Value) -> _Stated:
    return _Stated({key: entry.scalar for key, entry in value.items() if entry}, {key: value[key].at for key in _KEYS})


RULER = Section(
    "stack.ruler",
    s.record("With `alloy`: the hosted ruler. A key that one cluster gives holds for all `alloy` clusters.", _KEYS),
    _stated,
    scopes=("cluster",),
)


def hosted_clusters(fleet: Fleet) -> list[Cluster]:
    """The clusters whose rules a hosted ruler evaluates."""
    return [cluster for cluster in fleet.clusters if cluster.stack.mode == "alloy"]


def joins_clusters(fleet: Fleet) -> bool:
    """Whether the fleet's rules run in one place to which the clusters send: a hub, or a ruler of several clusters."""
    return bool(HUB.of(fleet) or (len(fleet.clusters) > 1 and hosted_clusters(fleet)))


def ruler_of(fleet: Fleet) -> Ruler:
    """The ruler of a fleet that has an `alloy` cluster. Each key is that of the first cluster that gives it."""
    stated = [RULER.of(cluster) for cluster in hosted_clusters(fleet)]
    given = {key: value for each in reversed(stated) for key, value in each.values.items()}
    store = destination_of(hosted_clusters(fleet)[0]).store
    return Ruler(
        store,
        given.get("max_rules_per_group", 20),
        given.get("max_groups", _DEFAULT_GROUPS[store]),
        given.get("other_groups", 0),
        given.get("delay", MINUTE),
        {key: next((each for each in stated if key in each.values), stated[0]).at[key] for key in _KEYS},
    )


def records_delay(fleet: Fleet, cluster: Cluster) -> int:
    """How many seconds behind the clock the cluster's records are dated. Only a hosted ruler runs behind."""
    return ruler_of(fleet).delay if cluster.stack.mode == "alloy" else 0


def ruler_problems(fleet: Fleet) -> Iterator[Problem]:
    """The keys on which two clusters disagree, and those of a cluster that has no hosted ruler."""
    first: dict[str, tuple[str, Any]] = {}
    hosted = {cluster.name for cluster in hosted_clusters(fleet)}
    for cluster in fleet.clusters:
        stated = RULER.of(cluster)
        for key, value in stated.values.items():
            if cluster.name not in hosted:
                cause = f"`{cluster.name}` evaluates its own rules, so `stack.ruler.{key}` changes nothing"
                yield UNUSED(stated.at[key], cause, "Remove it, or set `stack.mode: alloy`.")
            elif (earlier := first.setdefault(key, (cluster.name, value)))[1] != value:
                cause = f"`{cluster.name}` and `{earlier[0]}` give different values for `stack.ruler.{key}`"
                yield DISAGREES(stated.at[key], cause, "Give it in one cluster only.")
