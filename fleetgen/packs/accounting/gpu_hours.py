"""Writes the panel queries that turn the ledger's gauges into GPU-hours, costs and energy over a time range."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

from fleetgen.dataclass import dataclass
from fleetgen.durations import HOUR, MINUTE, format_duration
from fleetgen.model import ClusterContext
from fleetgen.model.dashboards import CLUSTER, POOL, TEAM, Variable
from fleetgen.model.rollups import ROLLUP_STEP, Tier, rollup_name
from fleetgen.model.storage import LATER_REPLICA, shares_a_store, stores, thanos_replica_labels
from fleetgen.promql.text import bracket, constants, first_of, labelled, quote
from fleetgen.spec.fleet import Fleet
from fleetgen.spec.sections.retention import RETENTION

_LIVE_STEPS = (30, MINUTE, ROLLUP_STEP)
_MOST_POINTS = 3_000_000  # of one subquery over all the live data, which Prometheus then answers in under a second
_THANOS_DELAY = "4h"  # the longest that a sample takes to reach the bucket, with an hour to spare


@dataclass(frozen=True)
class Accounts:
    """Writes queries that sum a record over time, on one storage tier.

    Each point counts for one `step`, so a series counts for as long as it existed, and a short job counts briefly.
    Nothing here depends on the spec's interval, which may have been another when the samples were taken.
    """

    fleet: Fleet
    tier: Tier

    @classmethod
    def of(cls, fleet: Fleet, tier: Tier) -> Accounts:
        """The accounts on this tier or, if the fleet has no long-term tiers, on the live data."""
        return cls(fleet, tier if stores(fleet).accounting else "live")

    @cached_property
    def step(self) -> int:
        """The seconds between points: a rollup's samples, or the finest subquery on live data that is quick."""
        if self.tier != "live":
            return ROLLUP_STEP
        series = sum(ClusterContext(self.fleet, cluster).teams * len(cluster.pools) for cluster in self.fleet.clusters)
        seconds = series * stores(self.fleet).live.retention
        return next((step for step in _LIVE_STEPS if seconds / step <= _MOST_POINTS), ROLLUP_STEP)

    @property
    def _on_thanos(self) -> bool:
        return RETENTION.of(self.fleet).backend == "thanos"

    def stored_name(self, record: str) -> str:
        """The name under which this tier stores the record: its own, or that of its five-minute mean."""
        return record if self.tier == "live" else rollup_name(record, "avg", "5m")

    @property
    def variables(self) -> tuple[Variable, ...]:
        """The cluster, pool and team filters. They read this tier, which still has past teams and pools."""
        pools, teams = self.stored_name("pool:gpus_installed:sum"), self.stored_name("team:gpus_allocated:sum")
        queries = {CLUSTER: pools, POOL: pools + "{$cluster}", TEAM: teams + "{$cluster, $pool}"}
        return tuple(replace(variable, query=query, tier=self.tier) for variable, query in queries.items())

    def summed(self, record: str, matchers: str, by: str, time_range: str, operator: str = "sum") -> str:
        """The sum of each series' points in a time range, aggregated by the labels `by`."""
        parts = self._parts(record, matchers, time_range)
        each = _side_by_side(parts) if operator == "sum" else _added(parts)
        return f"{operator} by ({by}) {bracket(each)}" if by else f"{operator}{bracket(each)}"

    def of_each_series(self, record: str, matchers: str, time_range: str) -> str:
        """The sum of each series' rollups in a short range, with the store's own choice between replicas."""
        return _added(self._rollups(record, matchers, time_range))

    def hours(self, record: str, matchers: str, by: str = "", operator: str = "sum") -> str:
        """The record's integral over the dashboard's time range, in hours: GPUs give GPU-hours, and prices a cost."""
        return f"{self.summed(record, matchers, by, '$__range', operator)} * {self.step} / {HOUR}"

    def mean(self, record: str, matchers: str, by: str = "", operator: str = "sum") -> str:
        """The record's mean over each step of a chart, so that no job falls between two points."""
        return f"{self.summed(record, matchers, by, '$__interval', operator)} * {1000 * self.step} / $__interval_ms"

    def latest(self, record: str, matchers: str) -> str:
        """The record's series at the end of the time range. On Thanos, a cluster that lags gives its last ones."""
        series = f"{self.stored_name(record)}{{{matchers}}}"
        if self.tier == "live":
            return series
        recent = f"last_over_time({series}[15m])"
        return (
            first_of([recent, f"last_over_time({series}[{_THANOS_DELAY}])"], "cluster") if self._on_thanos else recent
        )

    def quota_used(self) -> str:
        """Each team's GPU-hours as a share of its quota's. A quota is for the whole fleet, so only `$team` filters."""
        quota = self.hours("team:gpus_quota:max", "$team", "team", "max")
        return f"{self.hours('team:gpus_allocated:sum', '$team', 'team')}\n/ ({quota} > 0)"

    def coverage(self, of_team: bool = False) -> str:
        """The share of the dashboard's time range that was recorded, for each chosen cluster.

        A cluster of which the store returns nothing has 0. With `of_team`, every series read has the label `team`.
        """
        points = self._covered(of_team, "$__range", HOUR if self._on_thanos else ROLLUP_STEP)
        recorded = f"clamp_max({points} * {self.step} / $__range_s, 1)"
        if not shares_a_store(self.fleet):
            return recorded
        listed = constants("cluster", {cluster.name: 0 for cluster in self.fleet.clusters}) or ""
        # A matcher cannot filter a constant, so the filter's own pattern marks the clusters that it chooses.
        marked = f'label_replace({bracket(listed)}, "chosen", "yes", "cluster", "$cluster")'
        chosen = f"{marked}\nand on (chosen) {labelled('vector(1)', 'chosen', 'yes')}"
        return first_of([recorded, f"max by (cluster) {bracket(chosen)}"])

    def coverage_by_step(self, of_team: bool = False) -> str:
        """The share of each step of a chart that was recorded, for each chosen cluster that has any data there."""
        return f"clamp_max({self._covered(of_team, '$__interval', HOUR)} * {1000 * self.step} / $__interval_ms, 1)"

    def _covered(self, of_team: bool, time_range: str, slot: int) -> str:
        """The points that were recorded, by cluster. From before coverage was a record, any with figures count."""
        record, figures, matchers = (
            ("team:gpu_coverage:sum", "team:gpus_allocated:sum", "$cluster, $team")
            if of_team
            else ("cluster:gpu_coverage:sum", "cluster:gpus_installed:sum", "$cluster")
        )
        new, old = (f"{self.stored_name(name)}{{{matchers}}}" for name in (record, figures))
        if self.tier == "live":
            return self._resampled(f"(max by (cluster) ({new}) or group by (cluster) ({old}))", time_range)
        span = format_duration(slot)
        # On Thanos' downsampled data, `count_over_time` would count the aggregates and not the samples in them.
        count = f"max by (cluster) (sum_over_time({old}[{span}]) / (avg_over_time({old}[{span}]) > 0))"
        earlier = f"sum_over_time(({count} unless on (cluster) last_over_time({new}[{span}]))[{time_range}:{span}])"
        return f"sum by (cluster) {bracket(_side_by_side([*self._parts(record, matchers, time_range), earlier]))}"

    def _resampled(self, expr: str, time_range: str) -> str:
        # The offset keeps the points off the range's ends, both of which Prometheus 2 would count.
        return f"sum_over_time({expr}[{time_range}:{format_duration(self.step)}] offset 1s)"

    def _parts(self, record: str, matchers: str, time_range: str) -> list[str]:
        """Queries whose results add up to each series' sum over the range."""
        if self.tier == "live":
            return [self._resampled(f"{record}{{{matchers}}}", time_range)]
        if not (labels := thanos_replica_labels(self.fleet)):
            return self._rollups(record, matchers, time_range)
        # Thanos drops two samples each time that it switches between replicas, and downsampled they are two hours. So
        # this takes the first replica's, and adds what another has beyond those in each hour. Less than half of one
        # sample in twelve is only the difference between two scrapes.
        first = ", ".join([matchers, *(f"{label}!~{quote(LATER_REPLICA)}" for label in labels)])
        others = (f"{self.stored_name(record)}{{{matchers}, {label}=~{quote(LATER_REPLICA)}}}" for label in labels)
        other = bracket(first_of([f"sum_over_time({series}[1h])" for series in others]))
        own = first_of([_added(self._rollups(record, first, "1h")), f"0 * {other}"])
        beyond = bracket(f"{other}\n- {bracket(own)}\n> 0.04 * {other}")
        return [*self._rollups(record, first, time_range), f"sum_over_time({beyond}[{time_range}:1h])"]

    def _rollups(self, record: str, matchers: str, time_range: str) -> list[str]:
        names = [rollup_name(record, "avg", "5m")]
        # A store that is fed by other means may have filled one replica's gap from another already.
        if RETENTION.of(self.fleet).backend != "existing":
            names.append(rollup_name(record, "missed", "5m"))
        return [f"sum_over_time({name}{{{matchers}}}[{time_range}])" for name in names]


def _side_by_side(parts: list[str]) -> str:
    """The series of all the parts, which the label `part` tells apart."""
    first, *others = parts
    return first_of([first, *(labelled(part, "part", str(number)) for number, part in enumerate(others, 1))])


def _added(parts: list[str]) -> str:
    return parts[0] if len(parts) == 1 else f"sum without (part) {bracket(_side_by_side(parts))}"
