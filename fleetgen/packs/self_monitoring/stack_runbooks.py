"""The runbooks' text for the stacks that have no kube-prometheus-stack, whose names and values it would quote."""

from __future__ import annotations

from fleetgen.model import Pack
from fleetgen.model.plain import PROMETHEUS_FILE, STATE_METRICS
from fleetgen.model.rules import StackSteps
from fleetgen.packs.self_monitoring.common import SENT
from fleetgen.spec.sections.alloy import COLLECTOR

_RELOAD = f"Give Prometheus the output's `{PROMETHEUS_FILE}` and rule files again, and send it a SIGHUP."
_SENDER_LOG = "In Prometheus' log, the lines with `remote_name` have the answer."

_COLLECTOR_LOG = f"```sh\nkubectl logs -n STACK_NAMESPACE -l app.kubernetes.io/name={COLLECTOR} --tail=50\n```"
_OF_NODE_EXPORTER = ("GPUHostTelemetryAbsent", "GPUFabricTelemetryAbsent", "GPUStorageNFSTelemetryAbsent")
_CADVISOR_ON = "the stack's `kubelet.serviceMonitor.cAdvisor` is on and does not drop the metric"
_STATE_METRICS = "-l app.kubernetes.io/name=kube-state-metrics"
_EITHER_STATE_METRICS = f"-l 'app.kubernetes.io/name in ({STATE_METRICS},kube-state-metrics)'"

_PLAIN = (
    StackSteps(
        "plain",
        ("GPURuleGroupFailing",),
        confirm="Prometheus' page `/rules` shows the rule and its error. From its URL, this lists the groups:\n\n"
        "```sh\npromtool query instant URL 'increase(prometheus_rule_evaluation_failures_total[10m]) > 0'\n```",
        act="For duplicate series, look for a second scrape of the exporter or a second copy of these rules, on "
        "Prometheus' pages `/targets` and `/rules`. For a limit, bring the spec's pools up to date.",
    ),
    StackSteps(
        "plain",
        ("GPURuleGroupSlow",),
        confirm="Prometheus' page `/rules` shows each rule's time. From its URL, this lists the slowest groups:\n\n"
        "```sh\npromtool query instant URL 'topk(5, prometheus_rule_group_last_duration_seconds)'\n```",
        act="Give Prometheus more CPU, or raise `collection.interval`. "
        '`rate(process_cpu_seconds_total{job="prometheus"}[5m])` shows the cores that it uses.',
    ),
    StackSteps(
        "plain", ("GPUSeriesNearBudget",), confirm="Compare Prometheus' page `/tsdb-status` with `budget.json`."
    ),
    StackSteps(
        "plain",
        ("GPURollupsAbsent",),
        confirm="Prometheus' page `/rules` lists the groups that it has loaded.",
        act=f"{_RELOAD} Its log says why it refuses a file.",
    ),
    StackSteps(
        "plain",
        ("GPUExporterAbsent",),
        means="Prometheus does not try to scrape a GPU exporter on this node. Either no exporter pod runs on it "
        "or, if every GPU node alerts, Prometheus does not discover the exporter's Service.",
        confirm="Prometheus' page `/service-discovery` shows what the exporter's job finds and drops. If it finds "
        "nothing, Prometheus' log says whether the API server refuses it.",
        act="If every GPU node alerts, apply the output's manifests, which give Prometheus its rights, and make "
        "`stack.plain.service_account` and the exporter's namespace in the spec match the cluster. If only some "
        "do, find out why they run no exporter pod.",
    ),
    StackSteps(
        "plain",
        ("GPUInventoryAbsent",),
        act="If only `kube_node_labels` is missing, kube-state-metrics lacks the `--metric-labels-allowlist` that "
        "the output gives. If it runs and is no target, Prometheus' log says whether the API server refuses its "
        "discovery. If the pod was OOMKilled, raise its memory limit.",
    ),
    StackSteps(
        "plain",
        ("GPURemoteWriteBehind",),
        confirm=f"`time() - max by (remote_name) ({SENT})` shows which write is behind. {_SENDER_LOG}",
    ),
    StackSteps("plain", ("GPURemoteWriteRejected",), confirm=_SENDER_LOG),
    StackSteps(
        "plain",
        ("GPUAlertmanagerAbsent",),
        means="Prometheus' configuration names no Alertmanager, or its discovery finds none.",
        confirm="Prometheus' page `/alertmanager-discovery` lists those that it knows. From its URL, this counts "
        "them:\n\n```sh\npromtool query instant URL prometheus_notifications_alertmanagers_discovered\n```",
        act="Run Alertmanager as the output's README says, or put its address in `stack.plain.alertmanagers`.",
    ),
    StackSteps(
        "plain",
        ("GPUClusterSilent",),
        means=f"The cluster's Prometheus is down, cannot reach the hub, or never got its `{PROMETHEUS_FILE}`.",
        confirm=f"In that cluster, see whether Prometheus runs and what the hub answers it. {_SENDER_LOG}",
    ),
    StackSteps(
        "plain",
        ("GPUInventoryAbsent", "GPUInventoryStale", "GPUJobLabelsAbsent"),
        phrases={_STATE_METRICS: _EITHER_STATE_METRICS, "`metricLabelsAllowlist`": "`--metric-labels-allowlist`"},
    ),
    StackSteps(
        "plain",
        _OF_NODE_EXPORTER,
        phrases={
            "STACK_NAMESPACE": "EXPORTER_NAMESPACE",
            _CADVISOR_ON: "the output's manifests are applied, which let Prometheus read `nodes/metrics`",
            "its `extraArgs`": "its arguments",
        },
    ),
    StackSteps(
        "plain",
        ("GPUStorageArrayTelemetryAbsent",),
        confirm="The target `fleetgen-vast` on Prometheus' page `/targets` shows the error.",
    ),
    StackSteps(
        "plain",
        ("GPUClaimInventoryAbsent",),
        phrases={"its PodMonitor is not selected": "Prometheus may not discover it"},
    ),
)
_ALLOY = (
    StackSteps(
        "alloy",
        ("GPUExporterAbsent",),
        means="Alloy does not try to scrape a GPU exporter on this node. Either no exporter pod runs on it or, if "
        "every GPU node alerts, the exporter's ServiceMonitor is missing or finds no Service.",
        phrases={
            "that Prometheus selects": "that the output gives it",
            "make `stack.release` and the": "apply the output's manifests, and make the",
        },
    ),
    StackSteps(
        "alloy",
        ("GPURollupsAbsent",),
        confirm="`mimirtool rules list` shows the groups that the ruler has.",
        act="Load the output's rules again, as its README says.",
    ),
    StackSteps(
        "alloy",
        ("GPUClusterSilent",),
        means="The cluster's collectors are down, cannot reach the hosted store, or never got their values.",
        confirm=f"In that cluster, see whether they run and what the store answers them.\n\n{_COLLECTOR_LOG}",
        act="Restore the collectors, or their route to the store. If the cluster is gone, take it out of the spec.",
    ),
    StackSteps(
        "alloy",
        _OF_NODE_EXPORTER,
        phrases={
            '`up{metrics_path="/metrics/cadvisor", node="NODE"}`': '`up{job=~".*cadvisor", node="NODE"}`',
            _CADVISOR_ON: "the chart's `clusterMetrics.cadvisor` is on and keeps the metric",
        },
    ),
    StackSteps(
        "alloy",
        ("GPUStorageArrayTelemetryAbsent",),
        confirm="While this command runs, the component that scrapes the array shows the error at "
        f"<http://localhost:12345>.\n\n```sh\nkubectl port-forward -n STACK_NAMESPACE service/{COLLECTOR} 12345\n```",
    ),
)

PACK = Pack("stack-runbooks", (*_PLAIN, *_ALLOY))
