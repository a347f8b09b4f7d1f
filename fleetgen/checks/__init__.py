"""The checks that can refuse a plan. All of them run before anything is rendered."""

from __future__ import annotations

from fleetgen.checks import (
    alloy_values,
    amd_values,
    isolation,
    lean,
    nvidia_dra,
    nvidia_fields,
    nvidia_nvlink,
    nvidia_values,
    otlp_names,
    panels,
    reads,
    routing,
    rules,
    stack_values,
    stacks,
    state_labels,
    syntax,
    tiers,
)
from fleetgen.checks.budgets import budget_problems, excusing_additions
from fleetgen.checks.values import amd, kube_prometheus, nvidia
from fleetgen.plan.model import Plan
from fleetgen.problems import Problem

__all__ = ["budget_problems", "excusing_additions", "plan_problems"]

_CHECKS = (
    syntax.problems,
    reads.problems,
    rules.problems,
    panels.problems,
    lean.problems,
    routing.problems,
    tiers.problems,
    isolation.problems,
    stacks.problems,
    state_labels.problems,
    stack_values.problems,
    alloy_values.problems,
    otlp_names.problems,
    nvidia_dra.problems,
    nvidia_fields.problems,
    nvidia_nvlink.problems,
    nvidia_values.problems,
    amd_values.problems,
)
_HAZARDS = (kube_prometheus.problems, nvidia.problems, amd.problems)


def plan_problems(plan: Plan) -> list[Problem]:
    """A plan's problems, apart from its budgets. With an error in the spec, only those that have a position in it."""
    found = [*plan.problems, *(problem for check in _CHECKS for problem in check(plan))]
    refused = {problem.at for problem in found if not problem.warning}
    found += [warning for check in _HAZARDS for warning in check(plan) if warning.at not in refused]
    # A mistake in the spec also trips the built-in rules and panels that read it, which have no position in the spec.
    if any(problem.at and not problem.warning for problem in found):
        return [problem for problem in found if problem.at]
    return found
