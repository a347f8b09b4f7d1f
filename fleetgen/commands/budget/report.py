"""`fleetgen budget`: estimates a spec, with or without what-ifs."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path

from fleetgen.budget.json_data import budget_data
from fleetgen.budget.tables import budget_text
from fleetgen.budget.what_if import WhatIf
from fleetgen.commands.budget.savings import Advice, ways_under
from fleetgen.commands.budget.text import advice_data, advice_text
from fleetgen.compiler import Compiled, compile_spec
from fleetgen.problems import RefusedError


@dataclass(frozen=True)
class BudgetReport:
    compiled: Compiled  # with the what-ifs applied
    before: Compiled | None = None  # the spec as it is written, if there are what-ifs
    changes: tuple[str, ...] = ()  # the what-ifs in words
    advice: Advice | None = None  # if it is over budget

    def as_json(self) -> str:
        data = budget_data(self.compiled.plan.fleet, self.compiled.cost)
        if self.before:
            data |= {"what_if": self.changes, "before": budget_data(self.before.plan.fleet, self.before.cost)}
        if self.advice:
            data["ways_under"] = advice_data(self.advice)
        return json.dumps(data, indent=2) + "\n"

    def as_tables(self, markdown: bool) -> str:
        before = self.before.cost if self.before else None
        text = budget_text(self.compiled.plan.fleet, self.compiled.cost, markdown, list(self.changes), before)
        return f"{text}\n{advice_text(self.advice, markdown)}" if self.advice else text


def budget_report(spec: Path, what_if: WhatIf) -> BudgetReport:
    """Refuses the specs that `check` refuses, except one that is only over budget, or that the what-ifs mend.

    A what-if is there to be tried, so any error that it causes is returned beside its figures.
    """
    if what_if == WhatIf():
        compiled = compile_spec(spec, tolerate="over budget")
        return BudgetReport(compiled, advice=ways_under(spec, compiled))
    try:
        as_written = compile_spec(spec, tolerate="over budget")
    except RefusedError:
        compile_spec(spec, what_if=what_if, tolerate="over budget")  # raises unless the what-ifs mend the spec
        as_written = compile_spec(spec, tolerate="errors")
    changed = compile_spec(spec, what_if=what_if, tolerate="errors")
    return BudgetReport(
        changed, as_written, tuple(what_if.described(changed.plan.fleet)), ways_under(spec, changed, what_if)
    )


def ways_under_text(spec: Path) -> str:
    """The ways under for a spec that was refused for its budgets. A pipe has none, as it is read only once."""
    advice = ways_under(spec, compile_spec(spec, tolerate="errors")) if spec.is_file() else None
    return advice_text(advice) if advice else ""
