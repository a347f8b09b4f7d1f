"""The rules as a hosted ruler evaluates them: limited to their cluster, and in groups that fit the ruler's limits.

The ruler sees all the series of its tenant. Each cluster's rules differ, by its pools, sources and overrides, so each
has its own copy, and a query that fails costs only one cluster its figures.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from fleetgen.model.pages import with_queries
from fleetgen.plan.hosted.packing import packed
from fleetgen.plan.model import ClusterPlan, Rule, RuleGroup, RuleSet
from fleetgen.plan.queries import SYNTAX
from fleetgen.problems import Problem
from fleetgen.promql.scope import scoped
from fleetgen.promql.tree import QueryError, parse
from fleetgen.spec.sections.ruler import hosted_clusters, ruler_of, ruler_problems


def hosted_rule_sets(
    clusters: Sequence[ClusterPlan], hub: RuleSet, problems: list[Problem]
) -> Mapping[str | None, RuleSet]:
    """The rules of each `alloy` cluster by its name, and the fleet's under None. It is empty without such a cluster."""
    fleet = hub.context.fleet
    problems += ruler_problems(fleet)
    if not (hosted := {cluster.name for cluster in hosted_clusters(fleet)}):
        return {}
    size = ruler_of(fleet).max_rules_per_group
    found: dict[str | None, RuleSet] = {}
    settles: dict[str, int] = {}
    for cluster in (cluster for cluster in clusters if cluster.name in hosted):
        groups = packed(list(_scoped(cluster, [cluster.name], (), problems)), size, fleet.interval, cluster.name)
        found[cluster.name] = replace(cluster, groups=groups)
        for group in groups:
            settles |= {rule.name: max(group.settle, settles.get(rule.name, 0)) for rule in group.rules}
    # The fleet's own records have no `cluster`.
    of_fleet = list(_scoped(hub, [cluster.name for cluster in clusters], hub.records, problems))
    return found | {None: replace(hub, groups=packed(of_fleet, size, fleet.interval, None, settles))}


def _scoped(
    rule_set: RuleSet, clusters: Sequence[str], but: Collection[str], problems: list[Problem]
) -> Iterator[RuleGroup]:
    def in_template(text: str) -> str:
        return with_queries(text, lambda query: scoped(parse(query), "cluster", clusters, but).text)

    def limited(rule: Rule) -> Rule:
        try:
            query = scoped(rule.query, "cluster", clusters, but)
        except QueryError as error:
            cause = f"the query of {rule.name} cannot be limited to its cluster: {error}"
            problems.append(SYNTAX(rule.declared.at, cause, "Give its metrics names that are not PromQL's keywords."))
            return rule
        texts = {name: text if rule.declared.custom else in_template(text) for name, text in rule.annotations.items()}
        return replace(rule, expr=query.text, query=query, annotations=texts)

    return (replace(group, rules=tuple(map(limited, group.rules))) for group in rule_set.groups)
