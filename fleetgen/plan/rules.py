"""Builds rule groups from the packs, and leaves out the rules that could never have a result."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from fleetgen import names
from fleetgen.model import Alert, ClusterContext, Pack, Record
from fleetgen.model.rules import query_template
from fleetgen.plan.alerts import alert_rules, alert_settings
from fleetgen.plan.model import AlertSettings, Rule, RuleGroup, alerts_in
from fleetgen.plan.queries import parsed
from fleetgen.problems import Problem
from fleetgen.promql.text import bracket, first_of, substitute
from fleetgen.spec.vendor import Vendor


@dataclass
class RuleBuilder:
    """Turns declared records and alerts into the rules of one cluster, or of the hub."""

    context: ClusterContext
    placeholders: Mapping[str, str | float]
    labels: Mapping[str, str]  # for each record
    dashboards: Collection[str]
    problems: list[Problem]

    def groups(self, packs: Iterable[Pack], wanted: Callable[[Record | Alert], bool]) -> list[RuleGroup]:
        """The packs' rules for which `wanted` holds, each in the group that it names. They are not in order yet."""
        by_group: dict[str, list[Rule]] = {}
        for group, declared in _merge_vendors_records(packs):
            if wanted(declared):
                rules = self.record(declared) if isinstance(declared, Record) else self._alert(declared)
                by_group.setdefault(group, []).extend(rules)
        return [rule_group(group, self.context.fleet.interval, rules) for group, rules in by_group.items()]

    def _alert(self, alert: Alert) -> Iterator[Rule]:
        return alert_rules(alert, self.context, self.placeholders, self.dashboards, self.problems)

    def record(self, record: Record) -> Iterator[Rule]:
        if template := query_template(record, self.context):
            expr = substitute(template, **self.placeholders)
            if query := parsed(expr, record.name, record.at, self.problems):
                yield Rule(record, expr, query, self.labels)


def rule_group(name: str, interval: int, rules: Iterable[Rule]) -> RuleGroup:
    return RuleGroup(names.group_name(name), names.rule_file(name), interval, tuple(rules))


def _merge_vendors_records(packs: Iterable[Pack]) -> list[tuple[str, Record | Alert]]:
    """Each declared rule with its group. Records of one name from the packs of several vendors become one."""
    rules: list[tuple[str, Record | Alert]] = []
    first_of_name: dict[str, tuple[int, Record, Vendor]] = {}
    for pack in packs:
        for rule in (entry for entry in pack.declarations if isinstance(entry, Record | Alert)):
            if isinstance(rule, Record) and pack.vendor:
                index, earlier, vendor = first_of_name.setdefault(rule.name, (len(rules), rule, pack.vendor))
                if vendor is not pack.vendor:
                    merged = _union(earlier, rule)
                    rules[index], first_of_name[rule.name] = (rules[index][0], merged), (index, merged, pack.vendor)
                    continue
            rules.append((pack.group_of(rule), rule))
    return rules


def _union(first: Record, second: Record) -> Record:
    def expr(context: ClusterContext) -> str:
        templates = (query_template(record, context) for record in (first, second))
        return first_of([bracket(substitute(template)) for template in templates if template])

    def series(context: ClusterContext) -> int:
        return first.series(context) + second.series(context)

    slow, optional = first.slow and second.slow, first.optional and second.optional
    return replace(first, expr=expr, series=series, slow=slow, optional=optional)


def prune_dead_rules(
    groups: Iterable[RuleGroup], absent: Collection[str], *, by_absence: bool = True
) -> tuple[tuple[RuleGroup, ...], frozenset[str]]:
    """The rules that can have a result without the absent metrics, and all the metrics that are then absent.

    Without `by_absence`, a rule is also left out if only `absent()` of those metrics could give it a result.
    """
    kept, gone = tuple(groups), frozenset(absent)

    def is_dead(rule: Rule) -> bool:
        return not rule.query.can_answer(lambda metric: metric not in gone, by_absence=by_absence)

    while dead := {rule for group in kept for rule in group.rules if is_dead(rule)}:
        kept = tuple(replace(group, rules=tuple(rule for rule in group.rules if rule not in dead)) for group in kept)
        still_recorded = {rule.name for group in kept for rule in group.rules}
        gone |= {rule.name for rule in dead if isinstance(rule.declared, Record)} - still_recorded
    return tuple(group for group in kept if group.rules), gone


def settings_of(groups: Iterable[RuleGroup], context: ClusterContext) -> dict[str, tuple[AlertSettings, ...]]:
    """The settings of each alert in the groups, by its name."""
    return {alert.name: alert_settings(alert, context) for alert in alerts_in(groups)}
