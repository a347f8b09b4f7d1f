"""How much older than its inputs a rule's result can be, because it reads records from other groups."""

from __future__ import annotations

from fleetgen.model import Record
from fleetgen.plan.model import Plan, Rule, RuleGroup
from fleetgen.plan.ordering import awaited

_Written = dict[str, list[tuple[RuleGroup, int]]]  # by record: each group that writes it, with its skew there


def skews(plan: Plan) -> dict[Rule, int]:
    """For each rule, how many seconds older than the moment that it evaluates the samples behind its inputs can be.

    Another group's records are an interval old at the worst, and older still if it runs further behind the clock.
    """
    found: dict[Rule, int] = {}
    of_all: _Written = {}  # the fleet's rules, which come last, read every cluster's record of a name
    for cluster, rule_set in plan.hosted.items():
        written = {} if cluster else of_all
        for group in rule_set.groups:
            for rule in group.rules:
                ages = (
                    age if other is group else age + other.interval + max(0, other.settle - group.settle)
                    for name in awaited(rule)
                    for other, age in written.get(name, ())
                )
                found[rule] = max(ages, default=0)
                if isinstance(rule.declared, Record):
                    of_all.setdefault(rule.name, []).append((group, found[rule]))
                    written[rule.name] = [(group, found[rule])]
    return found


def lags(plan: Plan) -> dict[Rule, int]:
    """For each rule, the most seconds from a sample until the rule has used it, not counting the ruler's own delay."""
    skew = skews(plan)
    groups = (group for rule_set in plan.hosted.values() for group in rule_set.groups)
    return {rule: skew[rule] + group.settle + group.interval for group in groups for rule in group.rules}
