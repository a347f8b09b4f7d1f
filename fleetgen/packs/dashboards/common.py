"""What several dashboards share: the ledger's colours, the table of alerts, and sums over time."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from fleetgen.durations import HOUR
from fleetgen.model.dashboards import (
    CLUSTER,
    CRITICAL,
    GOOD,
    INFO,
    POOL,
    SEVERITY_COLOURS,
    TEAM,
    WARNING,
    Limit,
    Panel,
    Series,
    Variable,
)
from fleetgen.model.rollups import ROLLUP_STEP, Tier, rollup_name
from fleetgen.model.storage import stores
from fleetgen.promql.text import first_of
from fleetgen.spec.fleet import Fleet

HELD = ("busy", "stranded", "unmeasured")
USES = (*HELD, "free", "unavailable")
USE_COLOURS = {"busy": GOOD, "stranded": WARNING, "unmeasured": "purple", "free": INFO, "unavailable": CRITICAL}
BUSY_MEANS = "Busy is SM activity, or GPU_UTIL on cards without profiling, which overstates it."
ANY_IS_BAD = (Limit(0, GOOD), Limit(0.001, WARNING))
SEVERITIES = {level: (name, SEVERITY_COLOURS[name]) for level, name in enumerate(("info", "warning", "critical"), 1)}
CARD_COLUMNS = {"cluster": "Cluster", "node": "Node", "gpu": "GPU", "UUID": "UUID"}
POD_COLUMNS = {"cluster": "Cluster", "namespace": "Namespace", "pod": "Pod"}


def by_use(expr: Callable[[str], str], uses: Iterable[str] = USES) -> dict[str, Series]:
    return {use.capitalize(): Series(expr(use), colour=USE_COLOURS[use]) for use in uses}


def severity_of(matchers: str) -> str:
    """Each firing alert, valued as in SEVERITIES."""
    return first_of([f'{level} * ALERTS{{{matchers}, severity="{name}"}}' for level, (name, _) in SEVERITIES.items()])


def alert_table(dashboard: str | tuple[str, ...], matchers: str, columns: dict[str, str], section: str = "") -> Panel:
    return Panel(
        "Firing alerts",
        dashboard,
        "table",
        "none",
        {"Severity": Series(severity_of(matchers), states=SEVERITIES)},
        shows="The alerts that fire at the end of the time range, the most severe first.",
        good="Empty, while the other panels have data.",
        when_bad="Follow the alert's runbook: `runbooks/<Alert>.md` in fleetgen's output.",
        columns={"alertname": "Alert", **columns},
        no_data="-",
        section=section,
        width=24,
        height=6,
    )


@dataclass(frozen=True)
class Accounts:
    """Writes sums over time on one tier. A series counts for as long as it existed, so a short job counts briefly."""

    tier: Tier
    step: int  # seconds between samples

    @classmethod
    def of(cls, fleet: Fleet, tier: Tier) -> Accounts:
        """On this tier or, if the fleet has none, on the live data."""
        return cls(tier, ROLLUP_STEP) if stores(fleet).accounting else cls("live", fleet.interval)

    def name(self, record: str) -> str:
        return record if self.tier == "live" else rollup_name(record, "avg", "5m")

    @property
    def variables(self) -> tuple[Variable, ...]:
        """From this tier's own series, which still know the teams and pools that are gone."""
        pools, teams = self.name("pool:gpus_installed:sum"), self.name("team:gpus_allocated:sum")
        among = {CLUSTER: pools, POOL: pools + "{$cluster}", TEAM: teams + "{$cluster, $pool}"}
        return tuple(replace(variable, query=series, tier=self.tier) for variable, series in among.items())

    def _summed(self, record: str, matchers: str, by: str, span: str, operator: str = "sum") -> str:
        return f"{operator} by ({by}) (sum_over_time({self.name(record)}{{{matchers}}}[{span}]))".replace(" by () ", "")

    def hours(self, record: str, matchers: str, by: str = "", operator: str = "sum") -> str:
        """The record times hours, over the chosen range."""
        return f"{self._summed(record, matchers, by, '$__range', operator)} * {self.step} / {HOUR}"

    def mean(self, record: str, matchers: str, by: str = "", operator: str = "sum") -> str:
        """The mean over each step of a chart, so that no job falls between two points."""
        return f"{self._summed(record, matchers, by, '$__interval', operator)} * {1000 * self.step} / $__interval_ms"


ANY_IS_CRITICAL = (Limit(0, GOOD), Limit(0.001, CRITICAL))


def increase_in_range(counter: str) -> str:
    return f"round(sum(increase({counter}{{$uuid}}[$__range])))"
