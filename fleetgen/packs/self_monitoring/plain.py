"""The runbooks' text for a cluster whose Prometheus runs without the operator, in pods that fleetgen cannot name."""

from __future__ import annotations

from fleetgen.model import Pack
from fleetgen.model.plain import PROMETHEUS_FILE, STATE_METRICS
from fleetgen.model.rules import StackSteps
from fleetgen.packs.self_monitoring.common import SENT

_RELOAD = f"Give Prometheus the output's `{PROMETHEUS_FILE}` and rule files again, and send it a SIGHUP."
_SENDER_LOG = "In Prometheus' log, the lines with `remote_name` have the answer."

PACK = Pack(
    "plain-runbooks",
    (
        StackSteps(
            "plain",
            ("GPURuleGroupFailing",),
            confirm="Prometheus' page `/rules` shows the rule and its error.",
            act="For duplicate series, look for a second scrape of the exporter or a second copy of these rules, on "
            "Prometheus' pages `/targets` and `/rules`. For a limit, bring the spec's pools up to date.",
        ),
        StackSteps(
            "plain",
            ("GPURuleGroupSlow",),
            confirm="Prometheus' page `/rules` shows each rule's time.",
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
            confirm="Query `kube_node_status_capacity` and `kube_node_labels` to see which is missing, and check the "
            "pod:\n\n```sh\n"
            f"kubectl get pods -A -l 'app.kubernetes.io/name in ({STATE_METRICS},kube-state-metrics)'\n"
            "kubectl logs -n NAMESPACE POD --tail=50\n```",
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
            ("GPUClusterSilent",),
            means=f"The cluster's Prometheus is down, cannot reach the hub, or never got its `{PROMETHEUS_FILE}`.",
            confirm=f"In that cluster, see whether Prometheus runs and what the hub answers it. {_SENDER_LOG}",
        ),
    ),
    enabled=lambda context: context.cluster.stack.mode == "plain",
)
