"""Shares work on the teams among the clusters in which they have the same namespaces."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

from fleetgen.memo import once_for_each
from fleetgen.model.context import ClusterContext
from fleetgen.spec.fleet import Fleet

T = TypeVar("T")


@once_for_each
def _results(fleet: Fleet) -> dict[tuple[object, str | None], Any]:
    return {}


@once_for_each
def _named_clusters(fleet: Fleet) -> set[str | None]:
    return {pattern.cluster for team in fleet.teams for pattern in team.namespaces}


def of_teams_alone(function: Callable[[ClusterContext], T]) -> Callable[[ClusterContext], T]:
    """Works out a function of the teams alone just once for all the clusters that no team's `namespaces` name."""

    def result(context: ClusterContext) -> T:
        known = _results(context.fleet)
        key = function, context.name if context.name in _named_clusters(context.fleet) else None
        if key not in known:
            known[key] = function(context)
        return cast(T, known[key])

    return result
