"""Ends a panel's title with the filters of its dashboard that it does not obey."""

from __future__ import annotations

import re
from collections.abc import Sequence

from fleetgen.model.dashboards import CLUSTER, Variable
from fleetgen.plan.dashboards.model import PlannedPanel
from fleetgen.spec.fleet import Fleet


def full_title(fleet: Fleet, variables: Sequence[Variable], panel: PlannedPanel) -> str:
    """A title such as "Energy (all teams)", or "(partly all teams)" if only some queries ignore that filter.

    One that ignores three or more, and obeys none, ends in "(unfiltered)". The spec's own panels keep their titles.
    """
    title = panel.declared.title
    ignored = [_ignored(variables, series.query.expr) for series in panel.series]
    unsaid = [
        variable
        for variable in variables
        if f"all {variable.name}s" not in title.lower() and (variable.name != CLUSTER.name or len(fleet.clusters) > 1)
    ]
    wholly = [variable for variable in unsaid if all(variable in each for each in ignored)]
    partly = [variable for variable in unsaid if any(variable in each for each in ignored) and variable not in wholly]
    endings = [f"{start} {_listed(names)}" for start, names in (("all", wholly), ("partly all", partly)) if names]
    if len(wholly) == len(variables) > 2:
        endings = ["unfiltered"]
    return f"{title} ({', '.join(endings)})" if endings and not panel.declared.custom else title


def _listed(variables: Sequence[Variable]) -> str:
    *others, last = (f"{variable.name}s" for variable in variables)
    return f"{', '.join(others)} and {last}" if others else last


def _ignored(variables: Sequence[Variable], expr: str) -> list[Variable]:
    """The variables that a query lacks. Those before one with a single value only narrow the choice of that value."""
    ignored: list[Variable] = []
    for variable in variables:
        if not re.search(rf"\$\{{?{variable.name}\b", expr):
            ignored.append(variable)
        elif not variable.many:
            ignored.clear()
    return ignored
