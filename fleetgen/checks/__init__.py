"""Plan -> problems. Each module here has a `problems(plan)`, and all of them run before anything is rendered."""

from __future__ import annotations

from fleetgen.checks import budgets, fields, isolation, panels, reads, routing, rules, tiers, values
from fleetgen.plan.model import Plan
from fleetgen.problems import Problem

_CHECKS = (budgets, fields, isolation, panels, reads, routing, rules, tiers, values)


def check(plan: Plan) -> list[Problem]:
    return [*plan.problems, *(problem for module in _CHECKS for problem in module.problems(plan))]
