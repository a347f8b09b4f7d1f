"""Makes rule groups of the packs, and leaves out the rules that could never have a result."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from fleetgen import names
from fleetgen.model import Alert, ClusterContext, Declaration, Pack, Record
from fleetgen.plan.alerts import alert_rules, alert_settings
from fleetgen.plan.model import AlertSettings, Rule, RuleGroup
from fleetgen.plan.queries import parsed
from fleetgen.problems import Problem
from fleetgen.promql.text import substitute

Declarations = Sequence[tuple[Pack, Sequence[Declaration]]]  # each pack, with its items for one fleet


@dataclass
class RuleBuilder:
    context: ClusterContext
    placeholders: Mapping[str, str | float]
    labels: Mapping[str, str]  # for each record
    dashboards: Collection[str]
    problems: list[Problem]

    def groups(self, contents: Declarations, here: Callable[[Record | Alert], bool]) -> Iterator[RuleGroup]:
        for pack, items in contents:
            rules = [rule for item in items if isinstance(item, Record) and here(item) for rule in self.record(item)]
            for alert in (item for item in items if isinstance(item, Alert) and here(item)):
                every = alert_settings(alert, self.context)
                rules += map(
                    _about_any,
                    alert_rules(alert, self.context, every, self.placeholders, self.dashboards, self.problems),
                )
            file = f"{pack.order}-{pack.name}.yaml"
            yield RuleGroup(names.group_name(pack.name), file, self.context.fleet.interval, tuple(rules))

    def record(self, record: Record) -> Iterator[Rule]:
        if template := record.expr if isinstance(record.expr, str) else record.expr(self.context):
            expr = substitute(template, **self.placeholders)
            if query := parsed(expr, record.name, record.at, self.problems):
                yield Rule(record, expr, query, self.labels)


def _about_any(rule: Rule) -> Rule:
    """An alert of the fleet that names a cluster keeps the one that its query gives, not the hub."""
    if isinstance(rule.declared, Alert) and rule.declared.scope == "fleet" and "cluster" in rule.declared.labels:
        return replace(rule, labels={name: value for name, value in rule.labels.items() if name != "cluster"})
    return rule


def prune_dead_rules(
    groups: Iterable[RuleGroup], absent: Collection[str]
) -> tuple[tuple[RuleGroup, ...], frozenset[str]]:
    """The rules that can have a result without the absent metrics, and all the metrics that are then absent."""
    kept, gone = tuple(groups), frozenset(absent)
    while dead := {r for group in kept for r in group.rules if not r.query.can_answer(lambda m: m not in gone)}:  # noqa: B023
        gone |= {rule.name for rule in dead if isinstance(rule.declared, Record)}
        kept = tuple(replace(group, rules=tuple(rule for rule in group.rules if rule not in dead)) for group in kept)
    return tuple(group for group in kept if group.rules), gone


def settings_of(groups: Iterable[RuleGroup], context: ClusterContext) -> dict[str, tuple[AlertSettings, ...]]:
    alerts = dict.fromkeys(r.declared for group in groups for r in group.rules if isinstance(r.declared, Alert))
    return {alert.name: alert_settings(alert, context) for alert in alerts}
