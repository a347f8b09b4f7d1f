"""Joins a fleet and the packs into a plan."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from fleetgen import names
from fleetgen.model import Alert, ClusterContext, Dashboard, Metric, Pack, Record
from fleetgen.model.pack import declared_by
from fleetgen.model.queries import placeholders
from fleetgen.model.rollups import all_rollups
from fleetgen.model.storage import hub_clusters
from fleetgen.plan import collect
from fleetgen.plan.conditions import with_conditions
from fleetgen.plan.dashboards.builder import build_dashboards, with_data
from fleetgen.plan.dashboards.model import PlannedDashboard
from fleetgen.plan.hosted import hosted_rule_sets
from fleetgen.plan.later_names import with_records_renamed, without_replaced_alerts
from fleetgen.plan.lean import given_up, without_optional_records
from fleetgen.plan.model import ClusterPlan, LeftOut, Plan, RuleGroup, RuleSet, StoredMetric, alerts_in
from fleetgen.plan.ordering import in_evaluation_order
from fleetgen.plan.pages import with_pages
from fleetgen.plan.queries import parsed
from fleetgen.plan.rollups import kept_records, rollup_groups
from fleetgen.plan.rules import RuleBuilder, prune_dead_rules, settings_of
from fleetgen.plan.runbooks import runbooks
from fleetgen.plan.scrapes import plan_scrapes
from fleetgen.plan.slow_groups import with_slow_groups
from fleetgen.plan.splitting import within_operator_limit
from fleetgen.problems import Problem
from fleetgen.promql.tree import Query
from fleetgen.spec.fleet import Fleet
from fleetgen.spec.sections.hub import HUB
from fleetgen.spec.sections.retention import RETENTION
from fleetgen.spec.sections.ruler import joins_clusters


def packs_for(fleet: Fleet, packs: Iterable[Pack]) -> list[Pack]:
    """The packs by name, each with the declarations that follow from the fleet's spec."""
    own = without_replaced_alerts([pack.for_fleet(fleet) for pack in sorted(packs, key=lambda pack: pack.name)])
    return with_records_renamed(with_conditions(with_pages(fleet, own)))


def make_plan(fleet: Fleet, packs: Sequence[Pack]) -> Plan:
    """Plans a fleet from the packs that `packs_for` gave for it."""
    problems: list[Problem] = []
    contexts = [ClusterContext(fleet, cluster, packs) for cluster in fleet.clusters]
    in_use = [pack for pack in packs if any(pack in context.packs for context in contexts)]
    dashboards = list(build_dashboards(fleet, in_use, problems))
    hub = HUB.of(fleet)
    planner = _Planner(packs, in_use, dashboards, joins_clusters(fleet), problems)
    clusters = tuple(planner.cluster(context) for context in contexts)
    fleet_rules = planner.hub(next((c for c in contexts if hub and c.name == hub.cluster), contexts[0]), clusters)
    hosted = hosted_rule_sets(clusters, fleet_rules, problems)
    clusters = tuple(
        within_operator_limit(own, problems) if own.context.cluster.stack.kube_prometheus else own for own in clusters
    )
    if any(cluster.stack.kube_prometheus for cluster in hub_clusters(fleet)):
        fleet_rules = within_operator_limit(fleet_rules, problems)
    lean = given_up(contexts, fleet_rules.absent)
    return Plan(
        fleet,
        clusters,
        fleet_rules,
        tuple(with_data(dashboard, fleet_rules.absent, lean) for dashboard in dashboards),
        runbooks(fleet, in_use),
        tuple(problems),
        hosted,
    )


@dataclass
class _Planner:
    packs: Sequence[Pack]
    in_use: Sequence[Pack]  # those that are on in any cluster
    dashboards: Sequence[PlannedDashboard]
    has_hub: bool
    problems: list[Problem]

    def cluster(self, context: ClusterContext) -> ClusterPlan:
        self.problems += [problem for pack in context.packs for problem in pack.problems(context)]
        builder = self._builder(context, {"cluster": context.name}, sample_limit=context.sample_limit)
        declared = builder.groups(context.packs, lambda rule: not self._in_hub(rule))
        also_sent = self._also_sent(context.fleet)
        panels = (panel for dashboard in self.dashboards for panel in dashboard.panels if panel.declared.custom)
        own = [rule.query for group in declared for rule in group.rules if rule.declared.custom]
        own += [*(query for panel in panels for query in panel.parsed), *also_sent]
        declared = without_optional_records(declared, context, own)
        drafts = [*declared, *rollup_groups(builder, declared)]
        other_readers = [*(q for dashboard in self.dashboards for q in dashboard.parsed), *also_sent]

        offered = collect.offered_metrics(context, [*_queries(drafts), *other_readers])
        unpublished = {name: m for name, m in offered.items() if not m.source.published_as(context, m)}
        undefined = self._undefined(context.fleet, drafts, offered)
        # A rule on a source of another cluster, or on a record of the hub, is not meant for this cluster, even if it
        # tests for absence. The rules that only unpublished fields cost are found last, so that they can be reported.
        local, elsewhere = prune_dead_rules(drafts, undefined & self._kept_elsewhere(context), by_absence=False)
        wanted, unavailable = prune_dead_rules(local, undefined | elsewhere)
        kept, absent = prune_dead_rules(wanted, unavailable | unpublished.keys())
        groups = in_evaluation_order(with_slow_groups(kept, context, own))

        queries = [*_queries(groups), *other_readers]
        read_names = {name for query in queries for name in query.metrics} - absent
        read = [offered[name] for name in sorted(read_names & offered.keys())]
        scraped = [*read, *(old for exporter in context.exporters for old in exporter.kept_for_others(context, read))]
        metrics = collect.with_records(context, {m.name: m for m in collect.stored(context, scraped)}, groups)
        return ClusterPlan(
            context=context,
            groups=collect.with_limits(groups, metrics),
            metrics=metrics,
            alert_settings=settings_of(groups, context),
            absent=absent,
            scrapes=tuple(plan_scrapes(context, scraped)),
            allowlist=collect.allowlist(context, queries),
            unpublished=tuple(unpublished.values()),
            left_out=_left_out_by_vendor(RuleSet(context, wanted, {}, {}, unavailable), offered, unpublished),
        )

    def hub(self, context: ClusterContext, clusters: Iterable[ClusterPlan]) -> RuleSet:
        """The fleet's rules, which read the series of all clusters together."""
        inputs: dict[str, StoredMetric] = {}
        for stored in (stored for cluster in clusters for stored in cluster.metrics.values()):
            earlier = inputs.get(stored.name)
            inputs[stored.name] = (
                replace(earlier, labels=earlier.labels | stored.labels, series=earlier.series + stored.series)
                if earlier
                else stored
            )
        builder = self._builder(context, {})
        declared = builder.groups(self.in_use, self._in_hub)
        drafts = [*declared, *rollup_groups(builder, declared)]
        kept, absent = prune_dead_rules(drafts, self._undefined(context.fleet, drafts, inputs))
        groups = tuple(replace(group, name=f"{group.name}.fleet") for group in in_evaluation_order(kept))
        absent |= all_rollups(absent)  # also without long-term tiers, so that a panel on one is left out
        metrics = collect.with_records(context, inputs, groups)
        return RuleSet(context, collect.with_limits(groups, metrics), metrics, settings_of(groups, context), absent)

    def _in_hub(self, rule: Record | Alert) -> bool:
        """Whether a rule goes into `fleet/`. Without a hub, the fleet's alerts stay among each cluster's rules."""
        return rule.scope == "fleet" and (self.has_hub or isinstance(rule, Record))

    def _builder(self, context: ClusterContext, labels: dict[str, str], **more: float) -> RuleBuilder:
        dashboards = [dashboard.name for dashboard in declared_by(self.in_use, Dashboard)]
        return RuleBuilder(context, placeholders(context) | more, labels, dashboards, self.problems)

    def _undefined(self, fleet: Fleet, groups: Iterable[RuleGroup], inputs: Iterable[str]) -> set[str]:
        """The metrics, records and rollups of any pack that are neither among the inputs nor in these groups."""
        records = declared_by(self.packs, Record)
        declared = {metric.name for metric in declared_by(self.packs, Metric)} | {record.name for record in records}
        declared.update(name for pack in self.packs for name in pack.optional_inputs)
        if RETENTION.of(fleet).backend:
            declared |= all_rollups(record.name for record in records if record.rollup)
        return declared - set(inputs) - {rule.name for group in groups for rule in group.rules}

    def _kept_elsewhere(self, context: ClusterContext) -> set[str]:
        """The metrics, records and rollups of the hub, and of the packs that are on only in other clusters."""
        others = [pack for pack in self.in_use if pack not in context.packs]
        records = [*declared_by(others, Record), *filter(self._in_hub, declared_by(self.in_use, Record))]
        rollups = all_rollups(record.name for record in records if record.rollup)
        return {metric.name for metric in declared_by(others, Metric)} | {record.name for record in records} | rollups

    def _also_sent(self, fleet: Fleet) -> list[Query]:
        """A query for each metric that the spec sends to a remote store, since that counts as reading it."""
        also = remote.also if (remote := RETENTION.of(fleet).remote) else {}
        return list(filter(None, (parsed(name, "`also`", at, self.problems) for name, at in also.items())))


def _queries(groups: Iterable[RuleGroup]) -> list[Query]:
    return [rule.query for group in groups for rule in group.rules]


def _left_out_by_vendor(
    wanted: RuleSet, offered: Mapping[str, Metric], unpublished: Mapping[str, Metric]
) -> tuple[LeftOut, ...]:
    """The rules that the unpublished metrics cost. One that another vendor keeps alive is still lost to this one."""
    found: dict[str, LeftOut] = {}
    exporters = wanted.context.exporters
    for exporter in exporters if unpublished else ():
        foreign = {name for name, m in offered.items() if m.source in exporters and m.source is not exporter}
        own, gone = prune_dead_rules(wanted.groups, wanted.absent | foreign)
        kept, _ = prune_dead_rules(own, gone | unpublished.keys())
        found |= {entry.name: entry for entry in _left_out(replace(wanted, groups=own), kept, unpublished)}
    return tuple(found.values())


def _left_out(wanted: RuleSet, kept: Iterable[RuleGroup], unpublished: Mapping[str, Metric]) -> Iterator[LeftOut]:
    """The wanted rules that were not kept. A rollup goes with its record and a condition with its alert, unlisted."""
    emitted = {rule.name for group in kept for rule in group.rules}
    unlisted = emitted | all_rollups(record.name for record in kept_records(wanted.groups))
    unlisted |= {names.condition_record(alert.name) for alert in alerts_in(wanted.groups) if alert.remedy}
    for name, rule in {rule.name: rule for rule in wanted.rules if rule.name not in unlisted}.items():
        behind = wanted.with_inputs(rule.query.metrics, stop_at=emitted)
        yield LeftOut(name, tuple(metric for metric in unpublished.values() if metric.name in behind))
