"""What a live server holds of each line of one cluster's budget."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property, partial

from fleetgen.budget import base_stack
from fleetgen.budget.hosted import ENDED, KUBERNETES, OF_FLEET
from fleetgen.budget.sizing import BASE_STACK, YOUR_MONITOR, metric_loads
from fleetgen.commands.budget.server import RULE_SAMPLES, SAMPLES, JobCount, SeriesCounter
from fleetgen.model import ClusterContext
from fleetgen.model.doctor import PrometheusApiError
from fleetgen.model.exporters import EXPORTER
from fleetgen.plan.collect import OF_EVERY_TARGET
from fleetgen.plan.model import ClusterPlan, Plan, RuleSet
from fleetgen.promapi.client import NoAnswerError

BASE_LINES = (BASE_STACK, KUBERNETES)  # a cluster has one of them, which `base_series` sets
OTHER_JOBS, OTHER_RULES = "other jobs", "the chart's and other rules"
_SCRAPED_PARTS = [part for part in base_stack.PARTS if "job=" in part.selector]  # the rest are recorded
_CHART_JOBS = "integrations/"  # the start of the jobs that k8s-monitoring filters after it has counted their samples


@dataclass(frozen=True)
class LiveCount:
    series: int | None  # None if it cannot be measured
    note: str = ""  # why not, or what to know about the figure


def metrics_of(cluster: ClusterPlan, source: str) -> list[str]:
    """The names of the metrics in one line of the budget."""
    ours = (name for name, stored in cluster.metrics.items() if not stored.in_stack)
    return [name for name, load in metric_loads(cluster, ours).items() if load.source == source]


def estimated_parts(context: ClusterContext) -> dict[str, int]:
    """The base stack's estimate, in the parts that `LiveLines.parts` measures."""
    parts = base_stack.series_by_part(context)
    scraped = {part.name: parts.pop(part.name) for part in _SCRAPED_PARTS}
    return scraped | {OTHER_RULES: sum(parts.values())}


def attempted(count: Callable[[], LiveCount]) -> LiveCount:
    """A query that the server refuses costs only its line. A server that has gone costs them all."""
    try:
        return count()
    except NoAnswerError:
        raise
    except PrometheusApiError as error:
        return LiveCount(None, error.cause)


def _down(jobs: Collection[JobCount]) -> str:
    """A note on the targets that are down, whose series the count lacks."""
    down = sum(job.down for job in jobs)
    return f"{down:,} of its {sum(job.targets for job in jobs):,} targets are down." if down else ""


@dataclass(frozen=True)
class LiveLines:
    plan: Plan
    cluster: ClusterPlan
    sources: tuple[str, ...]  # the budget's lines
    counter: SeriesCounter

    @cached_property
    def counts(self) -> dict[str, LiveCount]:
        """Each line's count. The base is what the other lines leave."""
        ours = {source: attempted(partial(self._line, source)) for source in self.sources if source not in BASE_LINES}
        base = {source: attempted(partial(self._base, ours)) for source in self.sources if source in BASE_LINES}
        return base | self._as_budgeted(ours)

    def _as_budgeted(self, counts: dict[str, LiveCount]) -> dict[str, LiveCount]:
        """The budget has `up` and its like in the exporter's line, those of the optional sources' targets too."""
        read, moved = sum(name in self.cluster.metrics for name in OF_EVERY_TARGET), Counter[str]()
        for source in (scrape.source for scrape in self.cluster.scrapes if not scrape.source.core):
            if source.name in counts and counts[source.name].series is not None:
                series = read * self.counter.jobs[source.job(self.cluster.context)].targets
                moved.update({source.name: -series, EXPORTER: series})
        return {
            line: count if count.series is None else replace(count, series=max(0, count.series + moved[line]))
            for line, count in counts.items()
        }

    @cached_property
    def parts(self) -> dict[str, LiveCount]:
        """The parts of kube-prometheus-stack's own series, if those were measured."""
        if not self.cluster.context.cluster.stack.kube_prometheus or self.counts.get(BASE_STACK) is None:
            return {}
        if (whole := self.counts[BASE_STACK].series) is None:
            return {}
        parts = {part.name: attempted(partial(self._part, part)) for part in _SCRAPED_PARTS}
        parts[OTHER_RULES] = self._other_rules
        return parts | {OTHER_JOBS: LiveCount(max(0, whole - sum(part.series or 0 for part in parts.values())))}

    def has_base_stack(self) -> bool:
        """Whether the server watches a real cluster. A simulated one has no API server and nothing in kube-system."""
        return "apiserver" in self.counter.jobs or self.counter.has("kube_pod_status_phase", 'namespace="kube-system"')

    @property
    def _hosted(self) -> bool:
        return self.cluster.name in self.plan.hosted

    @cached_property
    def _jobs_of(self) -> dict[str, set[str]]:
        """The jobs of each line that is scraped. Two vendors' exporters share one line."""
        context, jobs = self.cluster.context, dict[str, set[str]]()
        for scrape in self.cluster.scrapes:
            jobs.setdefault(scrape.source.name, set()).add(scrape.source.job(context))
        if YOUR_MONITOR in self.sources:
            found = (self.counter.jobs_with(exporter.default_metric) for exporter in context.exporters)
            jobs[YOUR_MONITOR] = set[str]().union(*found).difference(*jobs.values())
        return jobs

    def _line(self, source: str) -> LiveCount:
        if source == ENDED:
            return LiveCount(None, "Only the host's own usage figures count these.")
        if source == OF_FLEET:  # they are of no one cluster
            return self._named(replace(self.counter, cluster=None), self.plan.hub, list(self.plan.hub.records))
        if source in self._jobs_of:
            return self._scraped(self._jobs_of[source])
        return self._named(self.counter, self.cluster, metrics_of(self.cluster, source))

    def _named(self, counter: SeriesCounter, rule_set: RuleSet, metrics: list[str]) -> LiveCount:
        series = counter.of_metrics(rule_set, metrics)
        return LiveCount(series) if series else LiveCount(None, "The server has none of its metrics.")

    def _scraped(self, wanted: set[str]) -> LiveCount:
        jobs = {job: self.counter.jobs[job] for job in sorted(wanted) if job in self.counter.jobs}
        targets, down = sum(job.targets for job in jobs.values()), sum(job.down for job in jobs.values())
        if targets == down:
            return LiveCount(None, "Its targets are all down." if targets else "The server has no target of it.")
        # Alloy may drop samples after it has counted them.
        series = (
            self.counter.of_job(name) if self._hosted or job.series is None else job.series
            for name, job in jobs.items()
        )
        return LiveCount(sum(series), _down(jobs.values()))

    def _base(self, ours: dict[str, LiveCount]) -> LiveCount:
        taken = set[str]().union(*self._jobs_of.values())
        jobs = {name: job.series for name, job in self.counter.jobs.items() if name not in taken}
        if not jobs:
            return LiveCount(None, "The server has no target but fleetgen's own.")
        if self._hosted:
            filtered = [name for name, series in jobs.items() if series is None or name.startswith(_CHART_JOBS)]
            jobs |= {name: self.counter.of_job(name) for name in filtered}
        if None in jobs.values():
            return LiveCount(None, f"The server lacks `{SAMPLES}`, and counting these series would be a heavy query.")
        # The spec's own metrics come from jobs of the user's, and have their line.
        unscraped = {m.source.name for m in self.cluster.scraped if not m.source.in_stack} - self._jobs_of.keys()
        series = sum(filter(None, jobs.values())) - sum(ours[name].series or 0 for name in unscraped & ours.keys())
        recorded = 0 if self._hosted else self._other_rules.series or 0
        return LiveCount(max(0, series) + recorded, _down([self.counter.jobs[name] for name in jobs]))

    @cached_property
    def _other_rules(self) -> LiveCount:
        def count() -> LiveCount:
            series = self.counter.of_other_rules()
            return LiveCount(series, f"The server lacks `{RULE_SAMPLES}`." if series is None else "")

        return attempted(count)

    def _part(self, part: base_stack.Part) -> LiveCount:
        series = self.counter.of_targets(part.selector)
        return LiveCount(series, "No target has the chart's job name for it." if series is None else "")
