"""The series that fleetgen has come to store or to count since its first release.

They must not refuse a spec that fitted then.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TypeVar

from fleetgen.budget.base_stack import BaseLoad, estimated
from fleetgen.model import ClusterContext
from fleetgen.model.rollups import all_rollups
from fleetgen.plan.later_names import LATER_METRICS, LATER_RECORDS
from fleetgen.plan.model import Plan, RuleSet
from fleetgen.spec.sections.budgets import BUDGETS

_Rules = TypeVar("_Rules", bound=RuleSet)
# The first release's base stack, which was not measured.
_CONTROL_PLANE, _PER_NODE, _PER_CARD, _PER_POD, _INTERVAL = 50_000, 4_000, 500, 40, 30


def _added(rule_set: RuleSet) -> set[str]:
    """The later records with their rollups, and the later metrics that a built-in rule reads."""
    read = {name for rule in rule_set.rules if not rule.declared.custom for name in rule.query.metrics}
    later = LATER_RECORDS | all_rollups(LATER_RECORDS) | (LATER_METRICS & read)
    return {name for name, stored in rule_set.metrics.items() if name in later and not stored.in_stack}


def without_added_series(rule_set: _Rules) -> _Rules:
    """The rule set with no series of the added metrics, for estimating it as the first release did."""
    emptied = {name: replace(rule_set.metrics[name], series=0) for name in _added(rule_set)}
    return replace(rule_set, metrics={**rule_set.metrics, **emptied})


def without_additions(plan: Plan) -> Plan:
    return replace(plan, clusters=tuple(map(without_added_series, plan.clusters)), hub=without_added_series(plan.hub))


def released_base(context: ClusterContext) -> BaseLoad:
    """The base stack as the first release estimated it.

    A spec that describes its nodes under `assume` is newer than that release, and gets today's estimate.
    """
    budgets = BUDGETS.of(context.fleet)
    if budgets.describes_nodes:
        return estimated(context)
    of_pods = _PER_POD * context.pods
    series = _CONTROL_PLANE + _PER_NODE * context.nodes + _PER_CARD * context.cards + of_pods
    return BaseLoad(budgets.assume.base_series.get(context.name, series), of_pods, _INTERVAL)
