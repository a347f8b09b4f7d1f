"""The pipeline dashboard: the health of the telemetry, from the exporters through Prometheus to the stores."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from fleetgen.model import Pack
from fleetgen.model.dashboards import (
    CLUSTER,
    CRITICAL,
    GOOD,
    NODE,
    WARNING,
    AlertLimit,
    Dashboard,
    Limit,
    Panel,
    Series,
)
from fleetgen.packs.dashboards.common import ANY_IS_BAD, SEVERITIES, alert_table, severity_of
from fleetgen.promql.text import first_of, substitute

_GOOD, _TARGET = "cluster:gpu_telemetry_good:ratio{$cluster}", "cluster:gpu_telemetry_target:ratio{$cluster}"
_NODES = "$cluster, $node"

_panel = partial(Panel, dashboard="pipeline")
_chart = partial(_panel, kind="timeseries", width=8)

_INSTALLED, _REPORTING = (f"node:gpus_{quantity}:sum{{{_NODES}}}" for quantity in ("installed", "reporting"))
_FROZEN = f"count(gpu:frozen:info{{{_NODES}}}) or 0 * group(gpu:reporting:info{{{_NODES}}})"
_NOW = _panel(
    "What is unseen now",
    kind="stat",
    unit="short",
    queries={
        "Cards installed": f"sum({_INSTALLED})",
        "Without telemetry": Series(f"sum(clamp_min({_INSTALLED} - {_REPORTING}, 0))", limits=ANY_IS_BAD),
        "Frozen": Series(_FROZEN, limits=ANY_IS_BAD),
        "Held and unmeasured": Series(f"sum(node:gpus_unmeasured:sum{{{_NODES}}})", limits=ANY_IS_BAD),
        "Exporters down": Series(f"sum(1 - node:gpu_exporter_up:bool{{{_NODES}}})", limits=ANY_IS_BAD),
    },
    shows="The cards that the other dashboards cannot see. A node needs some minutes to report after it joins.",
    good="Zero, but for the cards installed.",
    when_bad="The row Exporters names the nodes. `fleetgen doctor` finds the layer that is quiet.",
    no_data="Nothing is known of the GPUs. Run fleetgen doctor",
    width=24,
    height=3,
)
_OBJECTIVES = (
    _panel(
        "Objectives",
        kind="table",
        unit="percentunit",
        queries={
            "Budget left": Series(
                f"clamp_min(1 - (1 - avg_over_time({_GOOD}[$__range])) / (1 - {_TARGET}), 0)",
                limits=(Limit(0, WARNING), Limit(0.001, GOOD)),
            ),
            "In the range": f"avg_over_time({_GOOD}[$__range])",
            "Now": _GOOD,
            "Target": _TARGET,
        },
        shows="Completeness is the share of installed cards that report. Freshness is the share of reporting cards "
        "that are not frozen. Continuity is the share of expected scrapes that succeed. "
        "The budget is the error that the target allows over the time range.",
        good="Each objective has budget left.",
        when_bad="Find the faulty layer below. Until it is fixed, expect unmeasured GPUs and unseen hardware faults.",
        columns={"cluster": "Cluster", "slo": "Objective"},
        lowest_first=True,
        decimals=1,
        height=7,
    ),
    _chart(
        "Burn rate",
        unit="short",
        queries={"{{cluster}}: {{slo}}": f"(1 - avg_over_time({_GOOD}[1h])) / (1 - {_TARGET})"},
        shows="How fast each objective's error budget was used in the hour before. At 1, the objective is just met.",
        good="Below 1.",
        when_bad="Follow the runbook of GPUTelemetryBudgetFastBurn.",
        limits=AlertLimit("GPUTelemetryBudgetFastBurn", "burn_rate"),
        width=12,
        height=7,
    ),
)
# A fault of a whole cluster's pipeline is also one of the chosen node's.
_ALERTS = replace(
    alert_table("pipeline", "", {"cluster": "Cluster", "node": "Node"}),
    queries={
        "Severity": Series(
            first_of([severity_of(f"$own, {_NODES}"), severity_of('$own, $cluster, node=""')]), states=SEVERITIES
        )
    },
    height=5,
)
_EXPORTERS = (
    _chart(
        "Exporters",
        unit="short",
        queries={
            "GPU nodes": f"count(group by (cluster, node) (node:gpus_installed:sum{{{_NODES}}}))",
            "Scrape targets": f"count(node:gpu_exporter_up:bool{{{_NODES}}})",
            "Answering": f"sum(node:gpu_exporter_up:bool{{{_NODES}}})",
        },
        shows="The GPU nodes that Kubernetes lists, those on which Prometheus finds an exporter, and those whose "
        "exporter answers.",
        good="The three lines lie on each other.",
        when_bad="If there are no GPU nodes, follow the runbook of GPUInventoryAbsent. If there are too few targets, "
        "follow the runbook of GPUExporterAbsent. If too few answer, follow the runbook of GPUExporterDown.",
        section="Exporters",
    ),
    _chart(
        "Cards",
        unit="short",
        queries={
            "Installed": f"sum({_INSTALLED})",
            "Reporting": f"sum({_REPORTING})",
            "Frozen": _FROZEN,
            "Held and unmeasured": f"sum(node:gpus_unmeasured:sum{{{_NODES}}})",
        },
        shows="The cards that have telemetry, and the held ones whose use is unknown.",
        good="Every card reports, and none is frozen or unmeasured.",
        when_bad="Follow the runbook of GPUMissing or GPUTelemetryStale. If cards report and are unmeasured, "
        "the exporter cannot see their pods: run `fleetgen doctor`.",
        section="Exporters",
    ),
    _chart(
        "Fullest scrape",
        unit="percentunit",
        queries={"{{cluster}}": "cluster:gpu_scrape_of_limit:ratio{$cluster}"},
        shows="The largest scrape of a GPU exporter, as a share of the sample limit. "
        "Prometheus discards a whole scrape that is over the limit.",
        good="Under half.",
        when_bad="Follow the runbook of GPUScrapeNearLimit.",
        limits=AlertLimit("GPUScrapeNearLimit", "share"),
        section="Exporters",
    ),
    _panel(
        "Nodes, worst first",
        kind="table",
        unit="short",
        queries={
            "Cards silent or frozen": Series(
                substitute(
                    """
                    sum by (cluster, node) (
                      clamp_min(node:gpus_installed:sum{$nodes} - node:gpus_reporting:sum{$nodes}, 0)
                      or gpu:frozen:info{$nodes}
                    )
                    """,
                    nodes=_NODES,
                ),
                limits=ANY_IS_BAD,
            ),
            "Exporter": Series(
                f"node:gpu_exporter_up:bool{{{_NODES}}} or on (cluster, node) 0 * "
                f"node:gpus_installed:sum{{{_NODES}}} - 1",
                states={-1: ("Absent", CRITICAL), 0: ("Down", CRITICAL), 1: ("Answers", GOOD)},
            ),
            "Unmeasured": f"node:gpus_unmeasured:sum{{{_NODES}}}",
        },
        shows="The 50 nodes with the most silent or frozen cards, now. A node needs some minutes to report "
        "after it joins.",
        good="Zero on every row.",
        when_bad="Read the log of the node's exporter pod, or run `fleetgen doctor`.",
        columns={"cluster": "Cluster", "node": "Node"},
        rows=50,
        section="Exporters",
        width=24,
    ),
)
_PROMETHEUS = (
    _chart(
        "Slowest rule group",
        unit="percentunit",
        queries={"{{cluster}}": "cluster:rule_duration_of_interval:ratio{$cluster}"},
        shows="How much of its interval the slowest of fleetgen's rule groups takes. At 100% it skips evaluations, "
        "and GPU-hours are lost.",
        good="Under a quarter.",
        when_bad="Follow the runbook of GPURuleGroupSlow.",
        limits=AlertLimit("GPURuleGroupSlow", "share"),
        section="Prometheus",
        width=12,
    ),
    _chart(
        "Failed rule evaluations a second",
        unit="short",
        queries={"{{cluster}}": "cluster:rule_failures:rate{$cluster}"},
        shows="Evaluations of fleetgen's rules that ended in an error.",
        good="Zero.",
        when_bad="Follow the runbook of GPURuleGroupFailing.",
        section="Prometheus",
        width=12,
    ),
    _chart(
        "Series",
        unit="short",
        queries={
            "{{cluster}}": "cluster:head_series:max{$cluster}",
            "{{cluster}}: budget": "cluster:series_budget:max{$cluster}",
        },
        shows="The series in each Prometheus' memory, counting those that ended in the last hours.",
        good="Steady, with a saw-tooth every two hours.",
        when_bad="Prometheus' TSDB Status page names the metrics and labels that grew.",
        section="Prometheus",
        width=12,
    ),
    _chart(
        "Series, of the budget",
        unit="percentunit",
        queries={"{{cluster}}": "cluster:head_series:max{$cluster} / cluster:series_budget:max{$cluster}"},
        shows="The series in each Prometheus' memory, as a share of the spec's `budgets.series`.",
        good="Under the line.",
        when_bad="Follow the runbook of GPUSeriesNearBudget.",
        limits=AlertLimit("GPUSeriesNearBudget", "share"),
        section="Prometheus",
        width=12,
    ),
)
_TIERS = (
    _chart(
        "Age of the newest sample sent",
        unit="s",
        queries={"{{cluster}} to {{remote_name}}": "cluster:remote_write_lag_seconds:max{$cluster}"},
        shows="How far each cluster is behind in writing to the hub and the long-term tiers. "
        "A cluster that cannot reach the hub has no line.",
        good="Under a minute for the hub, and a saw-tooth up to five for a tier.",
        when_bad="Follow the runbook of GPURemoteWriteBehind, or GPUClusterSilent if a line ends.",
        limits=AlertLimit("GPURemoteWriteBehind", "seconds"),
        section="Tiers",
        width=12,
    ),
    _panel(
        "Stores",
        kind="timeline",
        unit="none",
        queries={"{{store}}": "min by (store) (cluster:store_up:bool{$cluster})"},
        shows="Whether each long-term store that fleetgen runs answers.",
        good="Each store is up.",
        when_bad="`kubectl get pods,pvc` in the stack's namespace shows why. If the store is back within two hours, "
        "nothing is lost.",
        states={0: ("Down", CRITICAL), 1: ("Up", GOOD)},
        section="Tiers",
    ),
)

PACK = Pack(
    "pipeline-dashboard",
    (
        Dashboard(
            "pipeline",
            "GPU pipeline",
            "Can I trust these numbers?",
            variables=(CLUSTER, NODE),
            sections=("Exporters", "Prometheus", "Tiers"),
            open_sections=(),
            time_range="24h",
        ),
        *(_NOW, *_OBJECTIVES),
        _ALERTS,
        *(*_EXPORTERS, *_PROMETHEUS, *_TIERS),
    ),
)
