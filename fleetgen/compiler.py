"""The one pipeline from a spec to its output: load, plan, estimate, check, deploy and render."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from fleetgen.budget.cost import CostEstimate
from fleetgen.budget.what_if import WhatIf
from fleetgen.checks import budget_problems, excusing_additions, plan_problems
from fleetgen.checks.reads import UNKNOWN_METRIC
from fleetgen.dataclass import dataclass
from fleetgen.discovery import declared, optional_folders
from fleetgen.load import load
from fleetgen.load.patches import Patch
from fleetgen.model import Alert, Pack
from fleetgen.model.pack import declared_by
from fleetgen.plan.alerts import UNKNOWN_ALERT, override_problems
from fleetgen.plan.model import Plan
from fleetgen.plan.planner import make_plan, packs_for
from fleetgen.plan.references import reference_problems
from fleetgen.problems import Problem, RefusedError, in_reading_order, refuse_errors
from fleetgen.spec.fleet import Fleet
from fleetgen.spec.section import Section
from fleetgen.targets import deploy
from fleetgen.targets.artifacts import Deployment
from fleetgen.targets.sizes import size_problems

if TYPE_CHECKING:
    from fleetgen.render import OutputFiles

# Which problems of a plan are returned and not raised. An error in the spec itself always raises: it leaves no plan.
Tolerance = Literal["warnings", "over budget", "errors"]

_PACKS = "fleetgen.packs"


@dataclass(frozen=True)
class Compiled:
    """A compiled fleet. Each of its files is rendered when it is first read."""

    plan: Plan
    cost: CostEstimate
    deployment: Deployment
    problems: tuple[Problem, ...]  # in reading order

    @property
    def warnings(self) -> tuple[Problem, ...]:
        return tuple(problem for problem in self.problems if problem.warning)

    @property
    def errors(self) -> tuple[Problem, ...]:
        """The problems that would refuse a build. There are none unless they were tolerated."""
        return tuple(problem for problem in self.problems if not problem.warning)

    @cached_property
    def files(self) -> OutputFiles:
        # These are slow to import, and `check` needs neither.
        from fleetgen.plan.rule_tests.builder import rule_tests
        from fleetgen.render import render

        return render(self.plan, self.cost, self.deployment, rule_tests(self.plan))


def all_packs() -> list[Pack]:
    """Every pack that fleetgen ships, found by searching `fleetgen.packs`."""
    return declared(_PACKS, Pack, optional_folders(_PACKS))


def _sources_in_use(fleet: Fleet) -> set[str]:
    return {
        source
        for source in optional_folders(_PACKS)
        if any(cluster.settings.get(f"sources.{source}", True) is not None for cluster in fleet.clusters)
    }


def all_sections() -> list[Section[Any]]:
    """Every section of the spec: the general ones, and those that packs add."""
    return list(dict.fromkeys([*declared("fleetgen.spec.sections", Section), *declared(_PACKS, Section)]))


def compile_spec(
    path: Path,
    packs: Sequence[Pack] | None = None,
    *,
    patch: Patch | None = None,
    what_if: WhatIf | None = None,
    tolerate: Tolerance = "warnings",
) -> Compiled:
    """Compiles a spec file. Raises RefusedError with every problem that it finds, if one of them is not tolerated."""
    return compile_fleet(*load(path, all_sections(), patch), packs, what_if=what_if, tolerate=tolerate)


def compile_fleet(
    fleet: Fleet,
    problems: Sequence[Problem] = (),
    packs: Sequence[Pack] | None = None,
    *,
    what_if: WhatIf | None = None,
    tolerate: Tolerance = "warnings",
) -> Compiled:
    """Compiles a loaded fleet, as `compile_spec` does. `problems` are those that loading it found."""
    what_if = what_if or WhatIf()
    if packs is None and (sources := _sources_in_use(fleet)) != optional_folders(_PACKS):
        # The sources that are off are imported only if the spec names an alert or a metric that may be one of theirs.
        try:
            compiled = _compile(fleet, problems, declared(_PACKS, Pack, sources), what_if, tolerate, complete=False)
            if not _has_unknown_name(compiled.problems):
                return compiled
        except RefusedError as error:
            if not _has_unknown_name(error.problems):
                raise
    return _compile(fleet, problems, all_packs() if packs is None else packs, what_if, tolerate, complete=True)


def _has_unknown_name(problems: Sequence[Problem]) -> bool:
    return any(problem.id in (UNKNOWN_ALERT.id, UNKNOWN_METRIC.id) for problem in problems)


def _compile(
    fleet: Fleet,
    problems: Sequence[Problem],
    packs: Sequence[Pack],
    what_if: WhatIf,
    tolerate: Tolerance,
    complete: bool,
) -> Compiled:
    """`complete` says that no pack is left out, so that their references to each other can be checked."""
    fleet_packs = packs_for(fleet, packs)
    alerts = {alert.name: alert for alert in declared_by(fleet_packs, Alert)}
    references = reference_problems(fleet_packs) if complete else ()
    warnings = refuse_errors([*problems, *override_problems(fleet, alerts), *references])
    if what_if != WhatIf():
        fleet = what_if.fleet(fleet)
        fleet_packs = packs_for(fleet, packs)

    plan, cost = what_if.priced(make_plan(fleet, fleet_packs))
    deployment = deploy(plan)
    over_budget, others = list(budget_problems(plan, cost)), [*warnings, *plan_problems(plan), *deployment.problems]
    if all(problem.warning for problem in others):
        unchecked = Compiled(plan, cost, deployment, ())
        others += size_problems(plan, deployment, lambda path: unchecked.files[path])
    if what_if == WhatIf():
        over_budget = list(excusing_additions(plan, over_budget))
    found = in_reading_order([*over_budget, *others])
    refusing = {"warnings": found, "over budget": others, "errors": ()}[tolerate]
    if any(not problem.warning for problem in refusing):
        raise RefusedError(*found)
    return Compiled(plan, cost, deployment, found)
