"""Fleet and packs -> Plan."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from fleetgen.model import Alert, ClusterContext, Dashboard, Field, KubeLabels, Metric, Pack, Record
from fleetgen.model.queries import placeholders
from fleetgen.model.storage import rollups_in
from fleetgen.plan import collect
from fleetgen.plan.dashboards.builder import build_dashboards, with_data
from fleetgen.plan.dashboards.model import PlannedDashboard
from fleetgen.plan.model import ClusterPlan, LeftOut, Plan, RuleGroup, RuleSet, StoredMetric
from fleetgen.plan.queries import parsed
from fleetgen.plan.rollups import with_rollups
from fleetgen.plan.rules import Declarations, RuleBuilder, prune_dead_rules, settings_of
from fleetgen.problems import Problem
from fleetgen.promql.tree import Query
from fleetgen.spec.fleet import Fleet
from fleetgen.spec.sections.hub import HUB
from fleetgen.spec.sections.retention import RETENTION
from fleetgen.vendors.nvidia.exporter.versions import fields

T = TypeVar("T")


def declarations_of(fleet: Fleet, packs: Iterable[Pack]) -> Declarations:
    ordered = sorted(packs, key=lambda pack: (pack.order, pack.name))
    return [(pack, (*pack.items, *pack.from_spec(fleet))) for pack in ordered]


def of_kind(contents: Declarations, kind: type[T]) -> list[T]:
    return [item for _, items in contents for item in items if isinstance(item, kind)]


def make_plan(fleet: Fleet, contents: Declarations) -> Plan:
    problems: list[Problem] = []
    contexts = [ClusterContext(fleet, cluster) for cluster in fleet.clusters]
    anywhere = [(pack, items) for pack, items in contents if any(map(pack.enabled, contexts))]
    dashboards = list(build_dashboards(fleet, (item for _, items in anywhere for item in items), problems))
    planner = _Planner(contents, anywhere, dashboards, HUB.of(fleet) is not None, problems)
    clusters = tuple(planner.cluster(context) for context in contexts)
    hub = planner.hub(
        next((s for s in contexts if (given := HUB.of(fleet)) and s.name == given.cluster), contexts[0]), clusters
    )
    return Plan(
        fleet, clusters, hub, tuple(with_data(dashboard, hub.absent) for dashboard in dashboards), tuple(problems)
    )


@dataclass
class _Planner:
    contents: Declarations
    anywhere: Declarations  # the packs that are on in any cluster
    dashboards: Sequence[PlannedDashboard]
    has_hub: bool
    problems: list[Problem]

    def _in_hub(self, rule: Record | Alert) -> bool:
        return rule.scope == "fleet" and (self.has_hub or isinstance(rule, Record))

    def _builder(self, context: ClusterContext, labels: dict[str, str], **more: float) -> RuleBuilder:
        return RuleBuilder(
            context,
            placeholders(context) | more,
            labels,
            [b.name for b in of_kind(self.anywhere, Dashboard)],
            self.problems,
        )

    def _undefined(self, groups: Iterable[RuleGroup], inputs: Iterable[str]) -> set[str]:
        """What some pack declares, and is neither among the inputs nor recorded by these groups."""
        declared = (item for _, items in self.contents for item in items)
        known = {item.name for item in declared if isinstance(item, Metric | Field | Record)}
        return known - set(inputs) - {rule.name for group in groups for rule in group.rules}

    def _sent_on(self, fleet: Fleet) -> list[Query]:
        """To send a metric to a remote store is to read it."""
        also = remote.also if (remote := RETENTION.of(fleet).remote) else {}
        return list(filter(None, (parsed(name, "`also`", at, self.problems) for name, at in also.items())))

    def cluster(self, context: ClusterContext) -> ClusterPlan:
        contents = [(pack, items) for pack, items in self.contents if pack.enabled(context)]
        self.problems += [problem for pack, _ in contents for problem in pack.problems(context)]
        labels = of_kind(contents, KubeLabels)
        limit = collect.sample_limit(context, len(of_kind(contents, Field)) + len(context.exporter.old_fields))
        builder = self._builder(context, {"cluster": context.name}, sample_limit=limit)
        drafts = list(builder.groups(contents, lambda rule: not self._in_hub(rule)))
        outside = [
            *(query for dashboard in self.dashboards for query in dashboard.parsed),
            *self._sent_on(context.fleet),
        ]
        asked = [*(rule.query for group in drafts for rule in group.rules), *outside]
        all_fields = collect.with_undeclared(of_kind(contents, Field), asked)
        offered: dict[str, Metric | Field] = {m.name: m for m in of_kind(contents, Metric)}
        offered |= {field.name: field for field in all_fields}
        lacking = {field.name: field for field in all_fields if not context.exporter.reports(fields()[field.name])}

        wanted, absent = prune_dead_rules(drafts, self._undefined(drafts, offered))
        groups, absent = prune_dead_rules(wanted, absent | set(lacking))
        groups = with_rollups(builder, groups)

        rules = [rule for group in groups for rule in group.rules]
        queries = [*(r.query for r in rules), *outside]
        read = {name for query in queries for name in query.metrics} - absent
        stored = collect.with_old_fields(context, [offered[name] for name in sorted(read) if name in offered])
        metrics = collect.with_records(context, {m.name: m for m in collect.scraped(context, stored, labels)}, rules)
        return ClusterPlan(
            context=context,
            groups=collect.with_limits(groups, metrics),
            metrics=metrics,
            alert_settings=settings_of(groups, context),
            absent=absent,
            allowlist=collect.allowlist(context, labels, queries),
            sample_limit=limit,
            left_out=tuple(_left_out(RuleSet(context, wanted, {}, {}, absent), groups, lacking)),
            items=tuple(item for _, items in contents for item in items),
        )

    def hub(self, context: ClusterContext, clusters: Iterable[ClusterPlan]) -> RuleSet:
        inputs: dict[str, StoredMetric] = {}
        for stored in (stored for cluster in clusters for stored in cluster.metrics.values()):
            known = inputs.get(stored.name)
            inputs[stored.name] = (
                replace(known, labels=known.labels | stored.labels, series=known.series + stored.series)
                if known
                else stored
            )
        builder = self._builder(context, {})
        drafts = list(builder.groups(self.anywhere, self._in_hub))
        groups, absent = prune_dead_rules(drafts, self._undefined(drafts, inputs))
        groups = with_rollups(builder, groups)
        absent |= {name for record in absent for tier in ("5m", "1h") for name in rollups_in(tier, record)}
        groups = tuple(replace(group, name=f"{group.name}.fleet") for group in groups)
        metrics = collect.with_records(context, inputs, (rule for group in groups for rule in group.rules))
        return RuleSet(context, collect.with_limits(groups, metrics), metrics, settings_of(groups, context), absent)


def _left_out(wanted: RuleSet, kept: Iterable[RuleGroup], lacking: dict[str, Field]) -> Iterator[LeftOut]:
    names = {rule.name for group in kept for rule in group.rules}
    for name, rule in {rule.name: rule for rule in wanted.rules if rule.name not in names}.items():
        behind = wanted.behind(rule.query.metrics, stop_at=names)
        yield LeftOut(name, tuple(field for field in lacking.values() if field.name in behind))
