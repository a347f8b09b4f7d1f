"""Fleet and packs -> Plan."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from fleetgen.model import Alert, Board, Field, KubeLabels, Metric, Pack, Record, Site
from fleetgen.model.queries import holes
from fleetgen.model.storage import rollups_in
from fleetgen.plan import collect
from fleetgen.plan.dashboards.builder import dashboards, with_data
from fleetgen.plan.dashboards.model import Dashboard
from fleetgen.plan.model import ClusterPlan, Evaluator, Group, LeftOut, Plan, Stored
from fleetgen.plan.queries import parsed
from fleetgen.plan.rollups import with_rollups
from fleetgen.plan.rules import Contents, Drafter, answerable, variants_of
from fleetgen.problems import Problem
from fleetgen.promql.tree import Query
from fleetgen.spec.fleet import Fleet
from fleetgen.spec.sections.hub import HUB
from fleetgen.spec.sections.retention import RETENTION
from fleetgen.vendors.nvidia.exporter.versions import fields

T = TypeVar("T")


def contents_of(fleet: Fleet, packs: Iterable[Pack]) -> Contents:
    ordered = sorted(packs, key=lambda pack: (pack.order, pack.name))
    return [(pack, (*pack.items, *pack.from_spec(fleet))) for pack in ordered]


def items_of(contents: Contents, kind: type[T]) -> list[T]:
    return [item for _, items in contents for item in items if isinstance(item, kind)]


def make_plan(fleet: Fleet, contents: Contents) -> Plan:
    problems: list[Problem] = []
    sites = [Site(fleet, cluster) for cluster in fleet.clusters]
    anywhere = [(pack, items) for pack, items in contents if any(map(pack.enabled, sites))]
    boards = list(dashboards(fleet, (item for _, items in anywhere for item in items), problems))
    planner = _Planner(contents, anywhere, boards, HUB.of(fleet) is not None, problems)
    clusters = tuple(planner.cluster(site) for site in sites)
    hub = planner.hub(
        next((s for s in sites if (given := HUB.of(fleet)) and s.name == given.cluster), sites[0]), clusters
    )
    return Plan(fleet, clusters, hub, tuple(with_data(board, hub.absent) for board in boards), tuple(problems))


@dataclass
class _Planner:
    contents: Contents
    anywhere: Contents  # the packs that are on in any cluster
    boards: Sequence[Dashboard]
    has_hub: bool
    problems: list[Problem]

    def _in_hub(self, rule: Record | Alert) -> bool:
        return rule.scope == "fleet" and (self.has_hub or isinstance(rule, Record))

    def _drafter(self, site: Site, labels: dict[str, str], **more: float) -> Drafter:
        return Drafter(
            site, holes(site) | more, labels, [b.name for b in items_of(self.anywhere, Board)], self.problems
        )

    def _undefined(self, groups: Iterable[Group], inputs: Iterable[str]) -> set[str]:
        """What some pack declares, and is neither among the inputs nor recorded by these groups."""
        declared = (item for _, items in self.contents for item in items)
        known = {item.name for item in declared if isinstance(item, Metric | Field | Record)}
        return known - set(inputs) - {rule.name for group in groups for rule in group.rules}

    def _sent_on(self, fleet: Fleet) -> list[Query]:
        """To send a metric to a remote store is to read it."""
        also = remote.also if (remote := RETENTION.of(fleet).remote) else {}
        return list(filter(None, (parsed(name, "`also`", at, self.problems) for name, at in also.items())))

    def cluster(self, site: Site) -> ClusterPlan:
        contents = [(pack, items) for pack, items in self.contents if pack.enabled(site)]
        self.problems += [problem for pack, _ in contents for problem in pack.problems(site)]
        labels = items_of(contents, KubeLabels)
        limit = collect.sample_limit(site, len(items_of(contents, Field)) + len(site.exporter.old_fields))
        drafter = self._drafter(site, {"cluster": site.name}, sample_limit=limit)
        drafts = list(drafter.groups(contents, lambda rule: not self._in_hub(rule)))
        outside = [*(query for board in self.boards for query in board.parsed), *self._sent_on(site.fleet)]
        asked = [*(rule.query for group in drafts for rule in group.rules), *outside]
        all_fields = collect.with_undeclared(items_of(contents, Field), asked)
        offered: dict[str, Metric | Field] = {m.name: m for m in items_of(contents, Metric)}
        offered |= {field.name: field for field in all_fields}
        lacking = {field.name: field for field in all_fields if not site.exporter.reports(fields()[field.name])}

        wanted, absent = answerable(drafts, self._undefined(drafts, offered))
        groups, absent = answerable(wanted, absent | set(lacking))
        groups = with_rollups(drafter, groups)

        rules = [rule for group in groups for rule in group.rules]
        queries = [*(r.query for r in rules), *outside]
        read = {name for query in queries for name in query.metrics} - absent
        stored = collect.with_old_fields(site, [offered[name] for name in sorted(read) if name in offered])
        metrics = collect.with_records(site, {m.name: m for m in collect.scraped(site, stored, labels)}, rules)
        return ClusterPlan(
            site=site,
            groups=collect.with_limits(groups, metrics),
            metrics=metrics,
            variants=variants_of(groups, site),
            absent=absent,
            allowlist=collect.allowlist(site, labels, queries),
            sample_limit=limit,
            left_out=tuple(_left_out(Evaluator(site, wanted, {}, {}, absent), groups, lacking)),
            items=tuple(item for _, items in contents for item in items),
        )

    def hub(self, site: Site, clusters: Iterable[ClusterPlan]) -> Evaluator:
        inputs: dict[str, Stored] = {}
        for stored in (stored for cluster in clusters for stored in cluster.metrics.values()):
            known = inputs.get(stored.name)
            inputs[stored.name] = (
                replace(known, labels=known.labels | stored.labels, series=known.series + stored.series)
                if known
                else stored
            )
        drafter = self._drafter(site, {})
        drafts = list(drafter.groups(self.anywhere, self._in_hub))
        groups, absent = answerable(drafts, self._undefined(drafts, inputs))
        groups = with_rollups(drafter, groups)
        absent |= {name for record in absent for tier in ("5m", "1h") for name in rollups_in(tier, record)}
        groups = tuple(replace(group, name=f"{group.name}.fleet") for group in groups)
        metrics = collect.with_records(site, inputs, (rule for group in groups for rule in group.rules))
        return Evaluator(site, collect.with_limits(groups, metrics), metrics, variants_of(groups, site), absent)


def _left_out(wanted: Evaluator, kept: Iterable[Group], lacking: dict[str, Field]) -> Iterator[LeftOut]:
    names = {rule.name for group in kept for rule in group.rules}
    for name, rule in {rule.name: rule for rule in wanted.rules if rule.name not in names}.items():
        behind = wanted.behind(rule.query.metrics, stop_at=names)
        yield LeftOut(name, tuple(field for field in lacking.values() if field.name in behind))
