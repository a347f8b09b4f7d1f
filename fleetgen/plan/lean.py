"""Leaves out the records that a fleet with `collection.detail: lean` goes without."""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Set
from dataclasses import replace

from fleetgen.durations import format_duration
from fleetgen.model import ClusterContext, Record
from fleetgen.plan.model import Rule, RuleGroup
from fleetgen.plan.ordering import rules_in_order
from fleetgen.promql.inline import inlined
from fleetgen.promql.text import labelled
from fleetgen.promql.tree import Query, parse
from fleetgen.spec.fleet import LEAN


def given_up(contexts: Iterable[ClusterContext], absent: Set[str]) -> frozenset[str]:
    """The `optional` records that no cluster of a lean fleet has."""
    records = (r for context in contexts if context.fleet.detail == LEAN for r in context.declared(Record))
    return frozenset(record.name for record in records if record.optional and record.name in absent)


def without_optional_records(
    groups: Sequence[RuleGroup], context: ClusterContext, own: Iterable[Query]
) -> list[RuleGroup]:
    """The groups without their `optional` records. A rule that read one has that record's query in its place.

    A record stays if one of the spec's `own` queries reads it, or if a rule selects some of its series.
    """
    if context.fleet.detail != LEAN:
        return list(groups)
    rules = [rule for group in groups for rule in group.rules]
    wanted = {name for query in own for name in query.metrics}
    wanted |= {selector.metric for rule in rules for selector in rule.query.selectors if selector.matchers}
    step = format_duration(context.fleet.interval)
    queries: dict[str, str] = {}
    kept: dict[Rule, Rule] = {}
    for rule in rules_in_order(rules):
        expr = inlined(rule.expr, queries, step) if queries.keys() & rule.query.metrics else rule.expr
        if isinstance(rule.declared, Record) and rule.declared.optional and rule.name not in wanted:
            for label, value in rule.labels.items():
                expr = labelled(expr, label, value)
            queries[rule.name] = expr
        else:
            kept[rule] = replace(rule, expr=expr, query=parse(expr))
    return [replace(group, rules=tuple(kept[rule] for rule in group.rules if rule in kept)) for group in groups]
