"""Refuses a query that reads what nobody collects, or reads it in a way that cannot be right."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from fleetgen.durations import format_duration
from fleetgen.memo import once_for_each
from fleetgen.model import Alert, Record
from fleetgen.model.pack import declared_by
from fleetgen.model.rollups import Tier, all_rollups
from fleetgen.model.storage import local_retention, stores
from fleetgen.plan.alerts import labels_in
from fleetgen.plan.later_names import LATER_METRICS
from fleetgen.plan.model import ClusterPlan, Plan, RuleSet
from fleetgen.problems import Check, Position, Problem, suggest
from fleetgen.promql.flow import UNKNOWN, follow
from fleetgen.promql.tree import RATES, Query
from fleetgen.spec.sections.retention import RETENTION

UNKNOWN_METRIC = Check("query/unknown-metric", "A query on a metric that nobody collects is empty, and looks healthy.")
UNKNOWN_LABEL = Check("query/unknown-label", "A match or join on a label that the series lack is empty or wrong.")
RATE_OF_GAUGE = Check(
    "query/rate-of-gauge", "Some exporter fields are rates already, and `rate()` of a steady one is 0."
)
SHORT_WINDOW = Check("query/short-window", "A rate needs four samples in its window to survive a missed scrape.")
LONG_WINDOW = Check("query/long-window", "A query cannot look further back than its Prometheus keeps.")


def problems(plan: Plan) -> Iterator[Problem]:
    for rule_set in (*plan.clusters, plan.hub):
        for rule in rule_set.rules:
            at, wanted = rule.declared.at, []
            if isinstance(rule.declared, Alert):
                wanted = [*rule.declared.labels, *labels_in(*rule.annotations.values())]
            found = query_problems(rule.query, rule.name, at, rule_set, wanted)
            # A spec that an earlier release built must still build, and that release left such a rule out unchecked.
            if rule.declared.custom and not rule.query.can_answer(rule_set.can_have, by_absence=False):
                found = (replace(problem, warning=True) for problem in found)
            yield from found
    for rule in plan.hub.rules:
        for name in rule.query.metrics:
            if name in plan.hub.metrics and not isinstance(plan.hub.metrics[name].declared, Record):
                cause = f"{rule.name} reads {name}, which stays in its cluster"
                yield UNKNOWN_METRIC(rule.declared.at, cause, "Read a record.")


def _unknown_metric_fix(name: str, rule_set: RuleSet) -> str:
    if name in all_rollups(record.name for record in declared_by(rule_set.context.packs, Record) if record.rollup):
        return "Add `retention` with a long-term tier or a `retention.backend`: rollups are recorded only for those."
    collectable = (field for exporter in rule_set.context.exporters for field in exporter.catalogue())
    return suggest(name, [*rule_set.metrics, *collectable], "Declare it under `custom.metrics`.")


@once_for_each
def _raw_retention(rule_set: RuleSet) -> int:
    """How far back a query on live data may look. An existing stack that keeps too little has a warning of its own."""
    fleet, cluster = rule_set.context.fleet, rule_set.context.cluster
    kept = local_retention(fleet, cluster) if isinstance(rule_set, ClusterPlan) else stores(fleet).live.retention
    return max(RETENTION.of(fleet).raw, kept)


def query_problems(
    query: Query, owner: str, at: Position | None, rule_set: RuleSet, wanted: list[str], tier: Tier = "live"
) -> Iterator[Problem]:
    """Checks a query's metrics, labels and ranges. `wanted` are the labels that its result must have."""
    metrics, fleet = rule_set.metrics, rule_set.context.fleet
    unknown = [name for name in query.metrics if name not in metrics and name not in rule_set.absent]
    for name in unknown:
        cause = f"{owner} reads {name}, which nothing collects or records"
        yield UNKNOWN_METRIC(at, cause, _unknown_metric_fix(name, rule_set))
    flow = follow(query, lambda name: metrics[name].labels if name in metrics else None)
    lost = [(label, "its result") for label in wanted if flow.labels.isdisjoint((label, UNKNOWN)) and not unknown]
    for label, place in (*flow.missing, *lost):
        available = {label for name in query.metrics if name in metrics for label in metrics[name].labels} - {label}
        fix = suggest(label, available, "Use a label that the series have, and keep it through each `by` and `on`.")
        yield UNKNOWN_LABEL(at, f"{owner} needs the label `{label}`, which is not there in {place}", fix)
    kept, samples, key = _raw_retention(rule_set), "raw samples are", "raw"
    if tier != "live":
        kept, samples, key = RETENTION.of(fleet).kept[tier], f"the {tier} tier is", tier
    # No range is too long or too short for a metric that the cluster does not have.
    for selector in (selector for selector in query.selectors if selector.metric not in rule_set.absent):
        if selector.function in RATES and selector.window:
            if selector.metric in metrics and metrics[selector.metric].kind != "counter":
                cause = f"{owner} takes {selector.function}() of {selector.metric}, which is a gauge"
                fix = "Read it as it is, or use delta(). If it does count up, declare it so."
                yield replace(RATE_OF_GAUGE(at, cause, fix), warning=selector.metric in LATER_METRICS)
            if selector.window < 4 * fleet.interval:
                cause = (
                    f"{owner} takes a rate over {format_duration(selector.window)}, with samples "
                    f"{format_duration(fleet.interval)} apart"
                )
                yield SHORT_WINDOW(at, cause, "Use `[$window]`, which follows the interval.")
        if selector.lookback > kept:
            cause = (
                f"{owner} looks back {format_duration(selector.lookback)}, and {samples} kept for "
                f"{format_duration(kept)}"
            )
            yield LONG_WINDOW(at or RETENTION.of(fleet).at, cause, f"Raise `retention.{key}`, or shorten the range.")
