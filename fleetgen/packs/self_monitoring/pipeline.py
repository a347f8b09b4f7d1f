"""Prometheus itself: whether it evaluates the rules, and has room for the series."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen import names
from fleetgen.durations import MINUTE
from fleetgen.model import Alert, AlertTest, Metric, Pack, Record, Runbook, Source, TestContext, Threshold
from fleetgen.model.exporters import EXPORTER
from fleetgen.model.queries import PROMETHEUS
from fleetgen.packs.self_monitoring.common import OUR_GROUPS
from fleetgen.promql.text import quote
from fleetgen.spec.sections.budgets import BUDGETS

# Prometheus adds these series to each target itself. Most targets are GPU exporters, so they share their budget line.
_EVERY_TARGET = Source(EXPORTER, lambda context: "", per_node=True, simulate=lambda context, sim: (), core=True)
_GROUP = names.group_name("ledger")
_SAMPLE_GROUP = f'{{rule_group="rules.yaml;{_GROUP}"}}'
_PORT_FORWARD = """\
```sh
kubectl get service -n STACK_NAMESPACE -l app=kube-prometheus-stack-prometheus
kubectl port-forward -n STACK_NAMESPACE service/SERVICE 9090
```"""


def _own(name: str, *labels: str, counter: bool = False) -> Metric:
    """A metric that Prometheus makes itself, so the simulator publishes none."""
    return Metric(
        name,
        PROMETHEUS,
        labels,
        lambda context: 50 if labels else 1,
        lambda target: (),
        "counter" if counter else "gauge",
    )


def _by_group(expr: str) -> str:
    return f'max by (group) (\n  label_replace(\n    {expr},\n    "group", "$1", "rule_group", ".*;(.+)"\n  )\n)'


def _around(series: str, limit: float, above: str, below: str, **labels: str) -> Iterator[AlertTest]:
    yield AlertTest(above, True, given={series: (limit / 2, limit * 1.01)}, labels=labels)
    yield AlertTest(below, False, given={series: (limit / 2, limit * 0.99)})


def _slow_cases(test: TestContext) -> Iterator[AlertTest]:
    for name, fires, factor in (("it nearly overruns", True, 1.01), ("it has time to spare", False, 0.99)):
        given = {
            f"prometheus_rule_group_last_duration_seconds{_SAMPLE_GROUP}": (0, 30 * test["share"] * factor),
            f"prometheus_rule_group_interval_seconds{_SAMPLE_GROUP}": (30, 30),
        }
        yield AlertTest(name, fires, given=given, labels={"group": _GROUP})


def _scrape_cases(test: TestContext) -> Iterator[AlertTest]:
    job = test.context.exporters[0].job(test.context)
    series = f'scrape_samples_post_metric_relabeling{{job={quote(job)}, node="gpu-node-0"}}'
    return _around(
        series, test["share"] * test["sample_limit"], "it is near the limit", "it has room", node="gpu-node-0"
    )


def _budget_cases(test: TestContext) -> Iterator[AlertTest]:
    limit = test["share"] * (BUDGETS.of(test.context.fleet).series or 0)
    return _around("prometheus_tsdb_head_series", limit, "they are near the budget", "they have room")


PACK = Pack(
    "pipeline",
    (
        Metric("up", _EVERY_TARGET, (), lambda context: context.nodes, lambda target: (), basis="exact"),
        Metric(
            "scrape_samples_post_metric_relabeling",
            _EVERY_TARGET,
            (),
            lambda context: context.nodes,
            lambda target: (),
            basis="exact",
        ),
        _own("prometheus_rule_evaluation_failures_total", "rule_group", counter=True),
        _own("prometheus_rule_group_last_duration_seconds", "rule_group"),
        _own("prometheus_rule_group_interval_seconds", "rule_group"),
        _own("prometheus_tsdb_head_series"),
        Record(
            "cluster:series_budget:max",
            "The spec's `budgets.series`.",
            lambda context: f"vector({budget})" if (budget := BUDGETS.of(context.fleet).series) else None,
            lambda context: 1,
        ),
        Alert(
            "GPURuleGroupFailing",
            "One of fleetgen's rule groups fails to evaluate.",
            "critical",
            15 * MINUTE,
            _by_group(f"increase(prometheus_rule_evaluation_failures_total{{{OUR_GROUPS}}}[10m])") + " > 0",
            labels=("group",),
            summary="Rules in {{ $labels.group }} fail.",
            description="A rule in {{ $labels.group }} gives an error, so its records have gaps or its alerts cannot "
            "fire.",
            runbook=Runbook(
                means="A query fails each time that it runs: its input has duplicates, or it is over a limit or "
                "times out.",
                affects="Whatever reads the group's records, which then looks empty rather than broken.",
                confirm=f"<http://localhost:9090/rules> shows the rule and its error.\n\n{_PORT_FORWARD}",
                act="For duplicates, look for a second scrape of the exporter or a second copy of these rules: "
                "`kubectl get servicemonitor,prometheusrule -A`. For a limit, bring the spec's pools up to date.",
            ),
            cases=lambda test: (
                AlertTest(
                    name,
                    fires,
                    given={f"prometheus_rule_evaluation_failures_total{series}": (0, 0.03)},
                    labels={"group": _GROUP},
                )
                for name, fires, series in (
                    ("a rule keeps failing", True, _SAMPLE_GROUP),
                    ("someone else's rule fails", False, '{rule_group="rules.yaml;other"}'),
                )
            ),
            dashboard="pipeline",
        ),
        Alert(
            "GPURuleGroupSlow",
            "One of fleetgen's rule groups takes most of its interval.",
            "warning",
            15 * MINUTE,
            _by_group(
                f"prometheus_rule_group_last_duration_seconds{{{OUR_GROUPS}}} / prometheus_rule_group_interval_seconds"
            )
            + " > $share",
            thresholds={"share": Threshold(0.8, "The share of its interval that it takes.", 0.01, 10)},
            labels=("group",),
            summary="Rules in {{ $labels.group }} are slow.",
            description="{{ $labels.group }} takes {{ $value | humanizePercentage }} of its interval.",
            runbook=Runbook(
                means="A group that overruns its interval skips evaluations.",
                affects="GPU-hours are undercounted by each skipped evaluation, and alerts are late.",
                confirm=f"<http://localhost:9090/rules> shows each rule's time.\n\n{_PORT_FORWARD}",
                act="Give Prometheus more CPU (`kubectl top pod -n STACK_NAMESPACE`), or raise `collection.interval`.",
            ),
            cases=_slow_cases,
            dashboard="pipeline",
        ),
        Alert(
            "GPUScrapeNearLimit",
            "An exporter's page nears the scrape's sample limit.",
            "warning",
            15 * MINUTE,
            "max by (node) (scrape_samples_post_metric_relabeling{$exporter}) / $sample_limit > $share",
            thresholds={"share": Threshold(0.8, "The share of the limit.", 0.01, 1)},
            labels=("node",),
            summary="The exporter on {{ $labels.node }} nears its sample limit.",
            description="Its page has {{ $value | humanizePercentage }} of the samples that a scrape may have.",
            runbook=Runbook(
                means="The node has more cards, instances or replicas than any pool of the spec allows for.",
                affects="Nobody yet. One sample over the limit discards the whole scrape.",
                confirm='`count by (__name__) ({instance="NODE"})` shows what there is most '
                "of.\n\n"
                "```sh\nkubectl get node NODE -o jsonpath='{.status.capacity}'\n```",
                act="Describe the node's hardware and sharing in a pool, and build again: the limit follows the spec.",
            ),
            cases=_scrape_cases,
            dashboard="pipeline",
        ),
        Alert(
            "GPUSeriesNearBudget",
            "Prometheus' series near the spec's `budgets.series`.",
            "warning",
            30 * MINUTE,
            "max(prometheus_tsdb_head_series) / on () cluster:series_budget:max > $share",
            thresholds={"share": Threshold(0.9, "The share of the budget.", 0.01, 10)},
            labels=(),
            summary="Prometheus nears its series budget.",
            description="It holds {{ $value | humanizePercentage }} of the budget, counting series that ended in the "
            "last hours.",
            runbook=Runbook(
                means="The cluster has more series than was planned: more nodes or pod turnover, or a new label or "
                "target.",
                affects="Everyone, if Prometheus runs out of memory.",
                confirm=f"Compare <http://localhost:9090/tsdb-status> with `budget.json`.\n\n{_PORT_FORWARD}",
                act="Drop the label or target that grew, or raise the budget together with Prometheus' memory.",
            ),
            cases=_budget_cases,
            dashboard="pipeline",
        ),
    ),
)
