"""Merges the user's own Helm values with the generated ones, and refuses those that would break the rules."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from typing import Any

from fleetgen.plan.model import Plan
from fleetgen.problems import Check, Position, Problem
from fleetgen.spec.raw import RawValues
from fleetgen.targets.artifacts import Deployment
from fleetgen.targets.merge import Path, identity, leaves, merged, minimal_patch
from fleetgen.targets.releases import Chart

CLASH = Check("values/clash", "Your values and the generated ones differ where the rules depend on the generated one.")
UNSEEN = Check(
    "values/unseen-lists", "Helm replaces lists, and fleetgen can keep only the entries that it sees.", warning=True
)


def with_user_values(plan: Plan, deployment: Deployment) -> Deployment:
    """The deployment with the user's values merged in. For a release that is installed already, they become a patch."""
    values = dict(deployment.values)
    problems: list[Problem] = []
    for cluster in plan.clusters:
        for release in deployment.releases(cluster.name):
            key, raw, chart = (cluster.name, release.values), release.raw, release.chart
            theirs = merged(raw.from_files.data, raw.inline.data or {})
            ours = chart.adapt(cluster, theirs, values[key])
            combined_values = merged(theirs, ours, _ConflictResolver(chart, raw, problems).settle)
            values[key] = minimal_patch(combined_values, raw.from_files.data) if release.existing else combined_values
            lists = [f"`{path}`" for path, value in leaves(ours) if isinstance(value, list) and not raw.last(path)]
            if lists and release.existing and not raw.paths:
                cause = f"the patch for {chart.name} replaces these lists, if you have set them: {', '.join(lists)}"
                fix = f"Name the values that you install it with in `{chart.files_key}`, to have them merged."
                problems.append(UNSEEN(cluster.context.cluster.at, cause, fix))
    return replace(deployment, values=values).plus(problems)


@dataclass
class _ConflictResolver:
    chart: Chart
    raw: RawValues
    problems: list[Problem]

    def settle(self, path: Path, theirs: Any, ours: Any) -> Any:
        """Chooses the user's value, unless that would lose a generated entry or a setting that the rules need."""
        dotted = ".".join(path).replace(".[", "[")
        if theirs is None and isinstance(ours, dict | list):
            return ours
        if (combined := self.chart.combine(dotted, theirs, ours)) is not None:
            return combined
        if needed := next((key for key in self.chart.required if f"{dotted}.".startswith(f"{key}.")), None):
            fix = self.chart.required[needed]
        elif "[" in dotted:
            if isinstance(ours, str) and str(theirs).lower() == ours:
                return ours
            fix = "Remove yours or, if it is meant as another entry, give it another name."
        elif isinstance(ours, dict | list) and not isinstance(theirs, type(ours)):
            fix = f"Give {_shown(ours)}, as the chart expects."
        else:
            return theirs
        cause = f"your values set `{dotted}` to {_shown(theirs)}, and the generated ones need {_shown(ours)}"
        self.problems.append(CLASH(self._position(path), cause, fix))
        return ours

    def _position(self, path: Path) -> Position:
        found = []
        for value in (self.raw.from_files, self.raw.inline):
            for step in path:
                value = next((entry for entry in value.elements or () if identity(entry.data) == step), value[step])
            found += [value.at] if value else []
        return found[-1] if found else self.raw.inline.at


def _shown(value: object) -> str:
    if isinstance(value, dict | list):
        return "a list" if isinstance(value, list) else "a mapping"
    return f"`{json.dumps(value, ensure_ascii=False)}`"
