"""Moves the rules that need not run every interval into rule groups of their own, which run every few minutes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from fleetgen import names
from fleetgen.durations import MINUTE
from fleetgen.model import Alert, ClusterContext, Record
from fleetgen.plan.alerts import alert_settings
from fleetgen.plan.model import Rule, RuleGroup
from fleetgen.plan.ordering import inputs_first
from fleetgen.promql.tree import Query

_SHORT_WAIT = 10 * MINUTE


def with_slow_groups(groups: Sequence[RuleGroup], context: ClusterContext, own: Iterable[Query]) -> list[RuleGroup]:
    """The groups, with the `slow` rules at the slow interval. `own` are the spec's own queries.

    What the spec's own queries read stays at every interval, since they may count on that. So does an alert
    whose `for` the spec has made short, with all that it reads.
    """
    if (interval := context.slow_interval) == context.fleet.interval:
        return list(groups)
    rules = [rule for group in groups for rule in group.rules]
    records = {rule.name: rule for rule in rules if isinstance(rule.declared, Record)}

    def read_by(query: Query) -> Iterator[Rule]:
        return (records[name] for name in query.metrics if name in records)

    urgent = [rule for rule in rules if _is_hurried(rule.declared, context)]
    urgent += [rule for query in own for rule in read_by(query)]
    kept = set(inputs_first(urgent, lambda rule: read_by(rule.query)))

    def split(group: RuleGroup) -> Iterator[RuleGroup]:
        slow = tuple(rule for rule in group.rules if rule.declared.slow and rule not in kept)
        if others := tuple(rule for rule in group.rules if rule not in slow):
            yield replace(group, rules=others)
        if slow:
            name = names.slow_group(names.group_of(group.name)) if others else names.group_of(group.name)
            yield RuleGroup(names.group_name(name), names.rule_file(name), interval, slow)

    return [part for group in groups for part in split(group)]


def _is_hurried(rule: Record | Alert, context: ClusterContext) -> bool:
    if not isinstance(rule, Alert) or not rule.slow:
        return False
    return any(each.enabled and each.for_ < min(rule.for_, _SHORT_WAIT) for each in alert_settings(rule, context))
