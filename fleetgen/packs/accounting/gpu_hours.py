"""Writes the panel queries that turn the ledger's gauges into GPU-hours, costs and energy over a time range."""

from __future__ import annotations

from dataclasses import dataclass, replace

from fleetgen.durations import HOUR
from fleetgen.model.dashboards import CLUSTER, POOL, TEAM, Variable
from fleetgen.model.rollups import ROLLUP_STEP, Tier, rollup_name
from fleetgen.model.storage import stores
from fleetgen.spec.fleet import Fleet


@dataclass(frozen=True)
class Accounts:
    """Writes queries that sum a record over time, on one storage tier.

    Each sample counts for one `step`, so a series counts for as long as it existed, and a short job counts briefly.
    """

    tier: Tier
    step: int  # seconds between samples

    @classmethod
    def of(cls, fleet: Fleet, tier: Tier) -> Accounts:
        """The accounts on this tier or, if the fleet has no long-term tiers, on the live data."""
        return cls(tier, ROLLUP_STEP) if stores(fleet).accounting else cls("live", fleet.interval)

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
        """The sum of the record's samples in a time range, aggregated by the labels `by`."""
        aggregation = f"{operator} by ({by}) " if by else operator
        return f"{aggregation}(sum_over_time({self.stored_name(record)}{{{matchers}}}[{time_range}]))"

    def hours(self, record: str, matchers: str, by: str = "", operator: str = "sum") -> str:
        """The record's integral over the dashboard's time range, in hours: GPUs give GPU-hours, and prices a cost."""
        return f"{self.summed(record, matchers, by, '$__range', operator)} * {self.step} / {HOUR}"

    def mean(self, record: str, matchers: str, by: str = "", operator: str = "sum") -> str:
        """The record's mean over each step of a chart, so that no job falls between two points."""
        return f"{self.summed(record, matchers, by, '$__interval', operator)} * {1000 * self.step} / $__interval_ms"

    def quota_used(self) -> str:
        """Each team's GPU-hours as a share of its quota's. A quota is for the whole fleet, so only `$team` filters."""
        quota = self.hours("team:gpus_quota:max", "$team", "team", "max")
        return f"{self.hours('team:gpus_allocated:sum', '$team', 'team')}\n/ ({quota} > 0)"
