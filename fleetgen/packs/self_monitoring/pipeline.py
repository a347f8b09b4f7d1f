"""Each cluster's Prometheus: whether it scrapes the GPU exporters, evaluates the rules, and has room for the series."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen import names
from fleetgen.durations import MINUTE
from fleetgen.model import Alert, AlertTest, Metric, Pack, Record, Remedy, Runbook, Source, TestContext, Threshold
from fleetgen.model.exporters import EXPORTER
from fleetgen.model.metrics import Kind
from fleetgen.packs.self_monitoring.common import DASHBOARD_GROUP, OUR_GROUPS, server_metric
from fleetgen.promql.text import quote
from fleetgen.spec.sections.budgets import BUDGETS

# Prometheus adds these series to each target itself. Most targets are GPU exporters, so they share their budget line.
_EVERY_TARGET = Source(EXPORTER, lambda context: "", per_node=True, simulate=lambda context, sim: (), core=True)
_TEST_GROUP = names.group_name("ledger")
_TEST_SELECTOR = f'{{rule_group="rules.yaml;{_TEST_GROUP}"}}'
_DURATION_OF_INTERVAL = (
    f"prometheus_rule_group_last_duration_seconds{{{OUR_GROUPS}}} / prometheus_rule_group_interval_seconds"
)
_PORT_FORWARD = """\
```sh
kubectl get service -A -l app=kube-prometheus-stack-prometheus
kubectl port-forward -n STACK_NAMESPACE service/SERVICE 9090
```"""


def _of_every_target(name: str) -> Metric:
    return Metric(name, _EVERY_TARGET, (), lambda context: context.measured_nodes, lambda target: (), basis="exact")


def _of_rule_groups(name: str, kind: Kind) -> Metric:
    return server_metric(name, kind, "rule_group", series=50)


def _dashboard_record(name: str, doc: str, expr: str) -> Record:
    return Record(name, doc, expr, lambda context: 1, group=DASHBOARD_GROUP)


def _by_group(expr: str) -> str:
    return f'max by (group) (\n  label_replace(\n    {expr},\n    "group", "$1", "rule_group", ".*;(.+)"\n  )\n)'


def _limit_cases(series: str, limit: float, above: str, below: str, **labels: str) -> Iterator[AlertTest]:
    yield AlertTest(above, True, given={series: (limit / 2, limit * 1.01)}, labels=labels)
    yield AlertTest(below, False, given={series: (limit / 2, limit * 0.99)})


def _slow_cases(test: TestContext) -> Iterator[AlertTest]:
    for name, fires, factor in (
        ("the group nearly overruns its interval", True, 1.01),
        ("the group has time to spare", False, 0.99),
    ):
        given = {
            f"prometheus_rule_group_last_duration_seconds{_TEST_SELECTOR}": (0, 30 * test["share"] * factor),
            f"prometheus_rule_group_interval_seconds{_TEST_SELECTOR}": (30, 30),
        }
        yield AlertTest(name, fires, given=given, labels={"group": _TEST_GROUP})


def _scrape_cases(test: TestContext) -> Iterator[AlertTest]:
    job = test.context.exporters[0].job(test.context)
    series = f'scrape_samples_post_metric_relabeling{{job={quote(job)}, node="gpu-node-0"}}'
    return _limit_cases(
        series,
        test["share"] * test["sample_limit"],
        "the scrape is near the limit",
        "the scrape has room",
        node="gpu-node-0",
    )


def _budget_cases(test: TestContext) -> Iterator[AlertTest]:
    limit = test["share"] * (BUDGETS.of(test.context.fleet).series or 0)
    return _limit_cases(
        "prometheus_tsdb_head_series", limit, "the series are near the budget", "the series are within the budget"
    )


PACK = Pack(
    "pipeline",
    (
        _of_every_target("up"),
        _of_every_target("scrape_samples_post_metric_relabeling"),
        _of_rule_groups("prometheus_rule_evaluation_failures_total", "counter"),
        _of_rule_groups("prometheus_rule_group_last_duration_seconds", "gauge"),
        _of_rule_groups("prometheus_rule_group_interval_seconds", "gauge"),
        server_metric("prometheus_tsdb_head_series", "gauge", series=1),
        Record(
            "node:gpu_exporter_up:bool",
            "1 if the node's GPU exporter answers, and 0 if it does not. A node without a scrape target has no series.",
            "max by (node) (up{$exporter})",
            lambda context: context.measured_nodes,
            group=DASHBOARD_GROUP,
        ),
        _dashboard_record(
            "cluster:gpu_scrape_of_limit:ratio",
            "The samples in the largest scrape of a GPU exporter, as a share of the scrape's sample limit.",
            "max(scrape_samples_post_metric_relabeling{$exporter}) / $sample_limit",
        ),
        _dashboard_record(
            "cluster:rule_duration_of_interval:ratio",
            "The time that fleetgen's slowest rule group takes to evaluate, as a share of its interval.",
            f"max({_DURATION_OF_INTERVAL})",
        ),
        _dashboard_record(
            "cluster:rule_failures:rate",
            "Failed evaluations of fleetgen's rules, each second.",
            f"sum(rate(prometheus_rule_evaluation_failures_total{{{OUR_GROUPS}}}[$window]))",
        ),
        _dashboard_record(
            "cluster:head_series:max", "The series in Prometheus' head block.", "max(prometheus_tsdb_head_series)"
        ),
        Record(
            "cluster:series_budget:max",
            "The most series that the spec allows the cluster's Prometheus: `budgets.series`.",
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
            description="A rule in {{ $labels.group }} gives an error, so its records have gaps or its "
            "alerts cannot fire.",
            runbook=Runbook(
                means="A rule's query fails each time that it runs: its input has duplicate series, or it is over a "
                "limit or times out.",
                affects="Whatever reads the group's records, which then looks empty rather than broken.",
                confirm=f"<http://localhost:9090/rules> shows the rule and its error.\n\n{_PORT_FORWARD}",
                act="For duplicate series, look for a second scrape of the exporter or a second copy of these rules: "
                "`kubectl get servicemonitor,prometheusrule -A`. For a limit, bring the spec's pools up to date.",
            ),
            cases=lambda test: (
                AlertTest(
                    name,
                    fires,
                    given={f"prometheus_rule_evaluation_failures_total{series}": (0, 0.03)},
                    labels={"group": _TEST_GROUP},
                )
                for name, fires, series in (
                    ("a rule keeps failing", True, _TEST_SELECTOR),
                    ("someone else's rule fails", False, '{rule_group="rules.yaml;other"}'),
                )
            ),
            dashboard="pipeline",
        ),
        Alert(
            "GPURuleGroupSlow",
            "One of fleetgen's rule groups takes most of its interval to evaluate.",
            "warning",
            15 * MINUTE,
            _by_group(_DURATION_OF_INTERVAL) + " > $share",
            thresholds={
                "share": Threshold(0.8, "The share of its interval that the group takes to evaluate.", 0.01, 10)
            },
            labels=("group",),
            summary="Rules in {{ $labels.group }} are slow.",
            description="{{ $labels.group }} takes {{ $value | humanizePercentage }} of its interval.",
            runbook=Runbook(
                means="A group that overruns its interval skips evaluations.",
                affects="GPU-hours are undercounted by each skipped evaluation, and alerts are late.",
                confirm=f"<http://localhost:9090/rules> shows each rule's time.\n\n{_PORT_FORWARD}",
                act="Give Prometheus more CPU, or raise `collection.interval`. "
                '`rate(process_cpu_seconds_total{container="prometheus"}[5m])` shows the cores that it uses.',
            ),
            cases=_slow_cases,
            dashboard="pipeline",
        ),
        Alert(
            "GPUScrapeNearLimit",
            "The samples in a GPU exporter's scrape are near the scrape's sample limit.",
            "warning",
            15 * MINUTE,
            "max by (node) (scrape_samples_post_metric_relabeling{$exporter}) / $sample_limit > $share",
            thresholds={"share": Threshold(0.8, "The scrape's samples, as a share of the limit.", 0.01, 1)},
            labels=("node",),
            summary="The exporter on {{ $labels.node }} nears its sample limit.",
            description="The exporter returns {{ $value | humanizePercentage }} of the samples that a scrape may have.",
            runbook=Runbook(
                means="The node has more cards, partitions or shared replicas than any pool of the spec allows for.",
                affects="Nobody yet. One sample over the limit discards the whole scrape.",
                confirm='`count by (__name__) ({instance="NODE"})` shows which of the node\'s metrics have the most '
                "series. This shows the GPU resources that the node advertises:\n\n```sh\n"
                "kubectl get node NODE -o jsonpath='{.status.capacity}'\n```",
                act="Describe the node's hardware and sharing in a pool, and build again: the limit follows the spec.",
            ),
            remedy=Remedy("configure"),
            cases=_scrape_cases,
            dashboard="pipeline",
        ),
        Alert(
            "GPUSeriesNearBudget",
            "The series in Prometheus are near the spec's `budgets.series`.",
            "warning",
            30 * MINUTE,
            "max(prometheus_tsdb_head_series) / on () cluster:series_budget:max > $share",
            thresholds={
                "share": Threshold(0.9, "The series in Prometheus' head block, as a share of the budget.", 0.01, 10)
            },
            labels=(),
            summary="Prometheus nears its series budget.",
            description="Prometheus holds {{ $value | humanizePercentage }} of its series budget, counting series that "
            "ended in the last hours.",
            runbook=Runbook(
                means="The cluster has more series than was planned: more nodes or pod turnover, "
                "or a new label or target.",
                affects="Everyone, if Prometheus runs out of memory.",
                confirm=f"Compare <http://localhost:9090/tsdb-status> with `budget.json`.\n\n{_PORT_FORWARD}",
                act="Drop the label or target that grew, or raise the budget together with Prometheus' memory.",
            ),
            cases=_budget_cases,
            dashboard="pipeline",
        ),
    ),
)
