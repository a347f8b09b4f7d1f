"""Checks each dashboard's queries against what its store holds, and that a team's dashboard shows only that team."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from fleetgen import names
from fleetgen.checks.reads import query_problems
from fleetgen.dataclass import dataclass
from fleetgen.model import Record
from fleetgen.model.rollups import LONG_TIERS, Tier, rollups_in
from fleetgen.model.storage import stores, thanos_replica_labels
from fleetgen.plan.dashboards.model import PanelQuery, PlannedDashboard
from fleetgen.plan.model import Plan, RuleSet
from fleetgen.problems import Check, Position, Problem
from fleetgen.promql.tree import RATES, Select
from fleetgen.spec.sections.hub import HUB
from fleetgen.spec.sections.retention import RETENTION

NOT_IN_STORE = Check("panels/not-in-store", "A hub and the long-term tiers hold only some records, and no raw series.")
OTHER_TEAMS = Check("panels/other-teams", "A team's dashboard must show only that team, with or without its proxy.")
NO_DATA = Check("panels/no-data", "A panel that could never have data is not emitted.", warning=True)
FIXED_RATE = Check("panels/fixed-rate", "A rate over a fixed window skips samples once the chart's step is longer.")
RAW_COUNTER = Check("panels/raw-counter", "A counter's value depends on when it was last reset, and so says nothing.")
UNKNOWN_VARIABLE = Check(
    "panels/unknown-variable", "Grafana leaves an unknown variable as text, which matches nothing."
)


def problems(plan: Plan) -> Iterator[Problem]:
    checker = _Checker(plan)
    found = (problem for dashboard in plan.dashboards for problem in checker.problems(dashboard))
    yield from dict.fromkeys(found)  # a panel may be on several dashboards, and a table repeats its first query


@dataclass(frozen=True)
class _Reader:
    """The panel, variable or annotations that a query belongs to."""

    dashboard: PlannedDashboard
    name: str
    tier: Tier
    at: Position | None = None


@dataclass(frozen=True)
class _Checker:
    plan: Plan

    @cached_property
    def _store(self) -> RuleSet:
        """The metrics that dashboards can read. ALERTS is not checked: it has whatever labels the alerts have."""
        metrics = {name: stored for name, stored in self.plan.hub.metrics.items() if name != "ALERTS"}
        if replicas := frozenset(thanos_replica_labels(self.plan.fleet)):  # Thanos lets a selector choose a replica
            metrics = {name: replace(stored, labels=stored.labels | replicas) for name, stored in metrics.items()}
        return replace(self.plan.hub, metrics=metrics, absent=self.plan.hub.absent | {"ALERTS"})

    @cached_property
    def _stores(self) -> dict[frozenset[str], RuleSet]:
        """The store as each dashboard sees it, by the metrics that the dashboard goes without."""
        absent_sets = {dashboard.absent for dashboard in self.plan.dashboards}
        return {absent: replace(self._store, absent=self._store.absent | absent) for absent in absent_sets}

    @cached_property
    def _kept(self) -> set[tuple[Tier, str]]:
        """Each long-term tier with each rollup that it keeps."""
        with_rollups = [
            m.name for m in self._store.metrics.values() if isinstance(m.declared, Record) and m.declared.rollup
        ]
        return {(tier, rollup) for tier in LONG_TIERS for name in with_rollups for rollup in rollups_in(tier, name)}

    @cached_property
    def _lacks_rollups(self) -> bool:
        """Whether the live store is a tier server, to which the clusters send only records."""
        return bool(stores(self.plan.fleet).live.server) and RETENTION.of(self.plan.fleet).backend != "thanos"

    def problems(self, dashboard: PlannedDashboard) -> Iterator[Problem]:
        for panel in dashboard.panels:
            declared = panel.declared
            reader = _Reader(dashboard, f"the panel `{declared.title}`", declared.tier, declared.at)
            for series in panel.series:
                yield from self._query(reader, series.query, series.labels)
        for declared in (panel.declared for panel in dashboard.dropped if panel.declared.custom):
            cause = f"the panel `{declared.title}` is left out, because no cluster has the metrics that it reads"
            yield NO_DATA(
                declared.at, cause, "Remove it, or give the spec the prices, sources or fields that it needs."
            )
        for variable, query in dashboard.variables:
            reader = _Reader(dashboard, f"the variable `{variable.name}`", variable.tier)
            yield from self._query(reader, query, [variable.label])
        if dashboard.annotations:
            yield from self._query(_Reader(dashboard, "the annotations", "live"), dashboard.annotations, [])

    def _query(self, reader: _Reader, panel_query: PanelQuery, wanted: list[str]) -> Iterator[Problem]:
        query = panel_query.parsed
        if query.can_answer(lambda name: name not in reader.dashboard.absent):
            store = self._stores[reader.dashboard.absent]
            labels = [] if "ALERTS" in query.metrics else wanted
            yield from query_problems(query, reader.name, reader.at, store, labels, reader.tier)
        for selector in dict.fromkeys(query.selectors):
            yield from _filter_problems(reader, panel_query, selector)
            if selector.metric in self._store.metrics:
                yield from self._reading_problems(reader, panel_query, selector)

    def _reading_problems(self, reader: _Reader, panel_query: PanelQuery, selector: Select) -> Iterator[Problem]:
        name, stored = selector.metric, self._store.metrics[selector.metric]
        if reader.tier != "live" and (reader.tier, name) not in self._kept:
            cause = f"{reader.name} reads {name}, which the {reader.tier} tier does not keep"
            yield NOT_IN_STORE(reader.at, cause, "Read one of that tier's rollups.")
        if reader.tier == "live" and self._lacks_rollups and any((tier, name) in self._kept for tier in LONG_TIERS):
            cause = f"{reader.name} reads {name} from the hub's live server, which gets no cluster's rollups"
            fix = "A panel reads a long-term tier if that tier keeps all that it reads. Split it into such panels."
            if names.level_of(name) != "fleet":  # the hub records those itself
                yield replace(NOT_IN_STORE(reader.at, cause, fix), warning=True)
        if HUB.of(self.plan.fleet) and not isinstance(stored.declared, Record):
            cause = f"{reader.name} reads {name}, which stays in its cluster"
            yield NOT_IN_STORE(reader.at, cause, "Record what it needs under `custom.records`, and read that.")
        if selector.function in ("rate", "irate") and selector in panel_query.fixed_window:
            yield FIXED_RATE(
                reader.at, f"{reader.name} takes a rate of {name} over a window of its own", "Use `[$__rate_interval]`."
            )
        if stored.kind == "counter" and selector.function not in RATES:
            yield RAW_COUNTER(
                reader.at, f"{reader.name} shows the counter {name} as it is", "Take its rate() or increase()."
            )


def _filter_problems(reader: _Reader, panel_query: PanelQuery, selector: Select) -> Iterator[Problem]:
    declared = reader.dashboard.declared
    if declared.per_team and selector in panel_query.without_team:
        cause = f"{reader.name} is on every team's dashboard, and reads {selector.metric} without `$team`"
        yield OTHER_TEAMS(reader.at, cause, f"Write `{selector.metric}{{$team}}`, on a record that has a `team` label.")
    variables = [variable.name for variable in declared.variables]
    for name in (name for m in selector.matchers for name in re.findall(r"\$\{?([A-Za-z]\w*)", m.value)):
        if name not in variables:
            cause = f"{reader.name} uses `${name}`, and the dashboard `{declared.name}` has no such variable"
            yield UNKNOWN_VARIABLE(reader.at, cause, f"It has {', '.join(variables)}.")
