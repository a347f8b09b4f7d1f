"""Finds the ways under the limits that a spec exceeds, by compiling the spec with each."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fleetgen.budget.overruns import Allowance, Overrun
from fleetgen.budget.what_if import WhatIf
from fleetgen.commands.budget.ways import WayUnder, ways_to_try
from fleetgen.compiler import Compiled, compile_spec
from fleetgen.load.patches import PatchLine, combined, spec_lines
from fleetgen.load.read import read_yaml
from fleetgen.model import Alert
from fleetgen.problems import RefusedError

Figures = Mapping[Allowance, float]


@dataclass(frozen=True, eq=False)
class Saving:
    """What one way saves and loses when it is the only change."""

    way: WayUnder
    lines: tuple[PatchLine, ...]
    saved: Figures
    series: int  # in the clusters' own servers or their hosted store, over the whole fleet
    dollars: float  # a month
    alerts: tuple[str, ...]  # those that some cluster loses
    panels: int

    @property
    def adds(self) -> bool:
        """Whether it takes the spec further over one of its limits."""
        return any(amount < 0 for amount in self.saved.values())


@dataclass(frozen=True)
class Advice:
    excess: Figures
    savings: tuple[Saving, ...]  # the least loss first
    enough: tuple[Saving, ...]  # those that together meet every limit; none if no choice does
    lines: tuple[PatchLine, ...]  # of those together, which may share a key
    left: Figures  # each limit's figure with those, or else with all that add nothing; empty if they are refused


@dataclass(frozen=True)
class _Outcome:
    """What is kept of a compiled spec, which may be large."""

    figures: Figures
    series: int
    dollars: float
    alerts: frozenset[tuple[str | None, str]]  # with the cluster that evaluates each
    panels: int
    own_rules: frozenset[tuple[str | None, str]]  # those that the spec declares
    errors: frozenset[object]
    within: bool

    @classmethod
    def of(cls, compiled: Compiled, allowances: Iterable[Allowance]) -> _Outcome:
        plan, cost = compiled.plan, compiled.cost
        rules = [(owner, rule.declared) for owner, rule_set in plan.rule_sets.items() for rule in rule_set.rules]
        return cls(
            {allowance: allowance.figure(cost) for allowance in allowances},
            sum(cluster.raw.series for cluster in cost.clusters),
            cost.dollars,
            frozenset((owner, rule.name) for owner, rule in rules if isinstance(rule, Alert)),
            sum(len(dashboard.panels) for dashboard in plan.dashboards),
            frozenset((owner, rule.name) for owner, rule in rules if rule.custom),
            frozenset(
                (problem.id, problem.allowance.where if isinstance(problem, Overrun) else problem.at)
                for problem in compiled.problems
                if isinstance(problem, Overrun) or not problem.warning
            ),
            not any(isinstance(problem, Overrun) for problem in compiled.problems),
        )


@dataclass
class _Trials:
    """Compiles the spec with some ways, once for each choice."""

    spec: Path
    what_if: WhatIf | None
    before: _Outcome
    tried: dict[tuple[WayUnder, ...], _Outcome | None] = field(default_factory=dict)

    def outcome(self, *ways: WayUnder) -> _Outcome | None:
        """None if the ways cause an error that the spec does not have, or take the input of one of its own rules."""
        if ways not in self.tried:
            patch = combined(*(way.patch for way in ways))
            try:
                compiled = compile_spec(self.spec, patch=patch, what_if=self.what_if, tolerate="errors")
            except RefusedError:
                self.tried[ways] = None
            else:
                after = _Outcome.of(compiled, self.before.figures)
                harmless = after.errors <= self.before.errors and after.own_rules >= self.before.own_rules
                self.tried[ways] = after if harmless else None
        return self.tried[ways]

    def together(self, savings: Sequence[Saving]) -> _Outcome | None:
        return self.outcome(*(saving.way for saving in savings)) if savings else self.before

    def suffice(self, savings: Sequence[Saving]) -> bool:
        """Savings overlap, so their sum only rules a choice out. The compiler has the last word."""
        for allowance, figure in self.before.figures.items():
            if figure - sum(saving.saved[allowance] for saving in savings) > allowance.allowed:
                return False
        return bool((after := self.together(savings)) and after.within)


def ways_under(spec: Path, compiled: Compiled, what_if: WhatIf | None = None) -> Advice | None:
    """The ways under the limits that `compiled` exceeds. None if it exceeds none, or if the spec was a pipe."""
    allowances = dict.fromkeys(problem.allowance for problem in compiled.problems if isinstance(problem, Overrun))
    if not allowances or not spec.is_file():
        return None
    root, before = read_yaml(spec, []), _Outcome.of(compiled, allowances)
    over = [c.context for c in compiled.plan.clusters if any(each.cluster in (None, c.name) for each in allowances)]
    trials, savings = _Trials(spec, what_if, before), []
    for way in ways_to_try(root, over, {allowance.unit for allowance in allowances}):
        if after := trials.outcome(way):
            saving = _saving(way, tuple(spec_lines(root, way.patch)), before, after)
            savings += [saving] if any(amount > 0 for amount in saving.saved.values()) else []
    savings.sort(key=lambda saving: (saving.way.loss, len(saving.alerts), saving.panels, -saving.series))
    enough = _least_loss(trials, savings)
    left = trials.together(enough or [saving for saving in savings if not saving.adds])
    excess = {allowance: figure - allowance.allowed for allowance, figure in before.figures.items()}
    lines = tuple(spec_lines(root, combined(*(saving.way.patch for saving in enough))))
    return Advice(excess, tuple(savings), enough, lines, left.figures if left else {})


def _saving(way: WayUnder, lines: tuple[PatchLine, ...], before: _Outcome, after: _Outcome) -> Saving:
    return Saving(
        way,
        lines,
        {allowance: figure - after.figures[allowance] for allowance, figure in before.figures.items()},
        before.series - after.series,
        before.dollars - after.dollars,
        tuple(sorted({name for _, name in before.alerts - after.alerts})),
        before.panels - after.panels,
    )


def _least_loss(trials: _Trials, savings: Sequence[Saving]) -> tuple[Saving, ...]:
    """The shortest start of the list that is enough, less each way that the others make needless."""
    starts = (savings[:count] for count in range(1, len(savings) + 1))
    chosen = next(filter(trials.suffice, starts), ())
    for saving in reversed(chosen[:-1]):
        if trials.suffice(others := [other for other in chosen if other is not saving]):
            chosen = others
    return tuple(chosen)
