"""Plan -> problems. Each module here has a `problems(plan)`, and all of them run before anything is rendered."""

from __future__ import annotations

from fleetgen.discovery import modules
from fleetgen.plan.model import Plan
from fleetgen.problems import Problem


def check(plan: Plan) -> list[Problem]:
    return [*plan.problems, *(problem for module in modules(__name__) for problem in module.problems(plan))]
