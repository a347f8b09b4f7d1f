"""Counts one cluster's series on a live server, with queries that stay small however many series it holds.

A scraped job's series are summed from the count that Prometheus keeps for each target. Only what the plan itself bounds
is counted series by series, one part at a time.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from fleetgen import names
from fleetgen.durations import HOUR, MINUTE, format_duration
from fleetgen.model.doctor import PrometheusApiError, Row
from fleetgen.model.storage import STORE_JOB
from fleetgen.plan.collect import OF_EVERY_TARGET
from fleetgen.plan.model import RuleSet
from fleetgen.promapi import answers
from fleetgen.promapi.client import Client
from fleetgen.promql.text import escape_regex, one_of, quote

SAMPLES = "scrape_samples_post_metric_relabeling"
RULE_SAMPLES = "prometheus_rule_group_last_evaluation_samples"
POOLS, PODS = "node:gpu_pool:info", "pod:gpus_allocated:sum"
_SERIES_A_QUERY, _NAMES_A_QUERY, _SAMPLES_A_QUERY = 50_000, 60, 2_000_000
_LARGEST_COUNT = 10**10  # no server holds as many series
_ARRIVED = 3 * MINUTE  # by then a rule's result can be read, even from a hosted ruler
_NOT_A_STORE = f"job!={quote(STORE_JOB)}"


class JobCount(NamedTuple):
    targets: int
    down: int
    series: int | None  # None if the server does not keep its targets' counts


class PodTurnover(NamedTuple):
    window: int  # seconds
    ended: int
    pod_seconds: float


@dataclass(frozen=True)
class SeriesCounter:
    """Each method raises PrometheusApiError if it gets no usable answer."""

    client: Client
    now: float  # the instant of every query
    cluster: str | None  # set where the server may hold other clusters too

    def _selector(self, *matchers: str) -> str:
        return "{" + ", ".join([*matchers, *([f"cluster={quote(self.cluster)}"] if self.cluster else [])]) + "}"

    def _rows(self, query: str) -> list[Row]:
        """The rows of a query whose values are counts."""
        rows = [row for row in self.client.query(query, self.now) if math.isfinite(row.value)]
        if wrong := next((row for row in rows if not 0 <= row.value <= _LARGEST_COUNT), None):
            cause = f"The server answered {wrong.value:g} where a count was asked for."
            raise PrometheusApiError(cause, f"Run the query yourself, to see which series is wrong: {query}")
        return rows

    def _by(self, label: str, query: str) -> dict[str, int]:
        return {row.labels.get(label, ""): round(row.value) for row in self._rows(query)}

    def _sum(self, query: str) -> int | None:
        return round(sum(row.value for row in rows)) if (rows := self._rows(query)) else None

    def _per_target(self, *matchers: str) -> str:
        """The series of each target. A failed scrape stores none of the samples that it counts."""
        samples, up = (self._selector(f"__name__={quote(name)}", *matchers) for name in (SAMPLES, "up"))
        return f"{samples} * {up} + {len(OF_EVERY_TARGET)}"

    @cached_property
    def jobs(self) -> Mapping[str, JobCount]:
        up = f"up{self._selector()}"
        targets, down = self._by("job", f"count by (job) ({up})"), self._by("job", f"count by (job) ({up} == 0)")
        series = self._by("job", f"sum by (job) ({self._per_target()})")
        return {job: JobCount(count, down.get(job, 0), series.get(job)) for job, count in targets.items()}

    def of_targets(self, selector: str) -> int | None:
        """The series of the targets that a selector's labels match, or None if there are none."""
        return self._sum(f"sum({self._per_target(selector.strip('{}'))})")

    def of_job(self, job: str) -> int:
        """Counts a job's series one by one, so it is only for a job that keeps no more than is read."""
        return self._sum("count(" + self._selector(f"job={quote(job)}", '__name__!~".+:.+"') + ")") or 0

    def jobs_with(self, metric: str) -> set[str]:
        return set(self._by("job", f"group by (job) ({metric}{self._selector()})"))

    def has(self, metric: str, *matchers: str) -> bool:
        return bool(self._rows(f"group({metric}{self._selector(*matchers)})"))

    def of_metrics(self, rule_set: RuleSet, metrics: Iterable[str]) -> int:
        """The series that have these names. A slow group's latest results may be too old for a plain selector."""
        steps = {rule.name: group.interval for group in rule_set.groups for rule in group.rules}
        by_step: dict[int, list[str]] = {}
        for name in metrics:
            by_step.setdefault(steps[name] if steps.get(name, 0) > 2 * MINUTE else 0, []).append(name)
        series = 0
        for step, alike in by_step.items():
            for batch in _batches(rule_set, alike):
                query = self._selector(one_of("__name__", batch))
                query = f"last_over_time({query}[{format_duration(step + _ARRIVED)}])" if step else query
                series += self._sum(f"count({query})") or 0
        return series

    def of_other_rules(self) -> int | None:
        """What the rule groups that are not fleetgen's last wrote, or None if the server's own metrics do not say."""
        ours = quote(f".*;{escape_regex(names.group_name(''))}.+")
        groups = RULE_SAMPLES + self._selector(_NOT_A_STORE, f"rule_group!~{ours}")
        series = self._sum(f"sum(max by (rule_group) ({groups}))")
        return 0 if series is None and self.has(RULE_SAMPLES, _NOT_A_STORE) else series

    def nodes_by_pool(self) -> dict[str, int]:
        return self._by("pool", f"count by (pool) ({POOLS}{self._selector()})")

    def head_series(self) -> int | None:
        """All series in memory, those that ended lately too. None if neither its own metrics nor its API says."""
        series = self._sum(f"max(prometheus_tsdb_head_series{self._selector(_NOT_A_STORE)})")
        if series is not None or self.cluster:  # the API would count the other clusters too
            return series
        try:
            return answers.head_series(self.client.api("status/tsdb", limit=1))
        except PrometheusApiError:
            return None

    def pod_turnover(self, rule_set: RuleSet) -> PodTurnover | None:
        """How many GPU pods ended lately, and how long all of them ran. The more pods, the shorter the window."""
        step = next((g.interval for g in rule_set.groups for rule in g.rules if rule.name == PODS), None)
        if not step:
            return None
        minutes = _SAMPLES_A_QUERY * step // max(1, rule_set.metrics[PODS].series) // MINUTE
        window, pods = min(12 * HOUR, max(15, minutes) * MINUTE), PODS + self._selector()
        samples = f"count_over_time({pods}[{format_duration(window)}])"
        ended = self._sum(f"count({samples} unless {pods})") or 0
        return PodTurnover(window, ended, step * (self._sum(f"sum({samples})") or 0))


def _batches(rule_set: RuleSet, metrics: Iterable[str]) -> Iterator[list[str]]:
    """Names that together have few series by the plan, and are few enough for a GET."""
    batch: list[str] = []
    series = 0
    for name in metrics:
        series += rule_set.metrics[name].series
        if batch and (series > _SERIES_A_QUERY or len(batch) == _NAMES_A_QUERY):
            yield batch
            batch, series = [], rule_set.metrics[name].series
        batch.append(name)
    yield batch
