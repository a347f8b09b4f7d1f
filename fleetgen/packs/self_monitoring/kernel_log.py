"""The GPU nodes' kernel log, which Alloy sends to Loki: the node dashboard's link to it, and whether it arrives."""

from __future__ import annotations

import json
import urllib.parse
from collections.abc import Iterator

from fleetgen.durations import MINUTE
from fleetgen.model import Alert, AlertTest, Fault, Metric, Pack, Runbook
from fleetgen.model.dashboards import Text
from fleetgen.model.queries import GPU_NODES
from fleetgen.packs.self_monitoring.collectors import LINES_DROPPED, LOG_COLLECTORS, collector_logs
from fleetgen.promql.text import one_of, quote
from fleetgen.spec.fleet import Fleet
from fleetgen.spec.sections.alloy import COLLECTOR, KERNEL_LOG, LOG_COLLECTOR, kernel_log_selector

_LINES_READ = "loki_source_journal_target_lines_total"
_LOGS = collector_logs(LOG_COLLECTOR)
_AFFECTS = "No figure or alert. Whoever looks into a fault lacks the driver's own account of it."

GONE = Fault("kernel-log-absent", "node", {LOG_COLLECTORS.name: "absent"}, "The node's log collector does not run.")
REFUSED = Fault("kernel-log-refused", "node", {"refused_lines": 1}, "Loki refuses the node's kernel log.")


def _explore_url(cluster: str, datasource: str) -> str:
    """Grafana's Explore on the log of the dashboard's node, over the dashboard's time range."""
    node, start, end = variables = ("${node:percentencode}", "${__from}", "${__to}")
    source = {"uid": datasource, "type": "loki"}
    query = {"refId": "A", "datasource": source, "expr": kernel_log_selector(cluster, node)}
    pane = {"datasource": datasource, "queries": [query], "range": {"from": start, "to": end}}
    panes = urllib.parse.quote(json.dumps({"log": pane}, separators=(",", ":")), safe="")
    for variable in variables:
        panes = panes.replace(urllib.parse.quote(variable, safe=""), variable)
    return f"/explore?schemaVersion=1&panes={panes}"


def _link(fleet: Fleet) -> Iterator[Text]:
    """Each cluster has a link of its own, since it may have a Loki of its own."""
    links = [
        f"[its kernel log in `{cluster.name}`]({_explore_url(cluster.name, log.datasource)})"
        for cluster in fleet.clusters
        if (log := KERNEL_LOG.of(cluster))
    ]
    if links:
        yield Text("Kernel log", "node", f"For the GPU driver's own account of this node, open {' or '.join(links)}.")


PACK = Pack(
    "kernel-log",
    (
        *(GONE, REFUSED),
        Metric(_LINES_READ, LOG_COLLECTORS, (), lambda context: context.nodes, lambda target: [({}, 0.01)], "counter"),
        Metric(
            LINES_DROPPED,
            LOG_COLLECTORS,
            ("reason",),
            lambda context: 4 * context.nodes,
            lambda target: [({"reason": "ingester_error"}, target.node.state.get("refused_lines", 0))],
            "counter",
        ),
        Alert(
            "GPUKernelLogMissing",
            "A GPU node that is Ready has no collector that reads its kernel log.",
            "warning",
            30 * MINUTE,
            f"""
            count(
              {GPU_NODES}
              and on (node) kube_node_status_condition{{condition="Ready", status="true"}} > 0
              unless on (node) {_LINES_READ}{{job={quote(LOG_COLLECTOR)}}}
            )
            """,
            labels=(),
            summary="The kernel log of some GPU nodes is not collected.",
            description="No collector reads the kernel log on {{ $value }} of the GPU nodes.",
            runbook=Runbook(
                means="The collector's pod is not on the node, or fails there.",
                affects=_AFFECTS,
                confirm=f"`{GPU_NODES} unless on (node) {_LINES_READ}` lists the nodes.\n\n{_LOGS}",
                act="If there is no pod, put the node in a pool, or add its `NoExecute` taint to "
                "`deploy.tolerations`. If the node has no `/var/log/journal`, set `Storage=persistent` for journald.",
            ),
            cases=lambda test: (
                AlertTest("a node's collector is gone", True, (GONE,), settle=5 * MINUTE),
                AlertTest("every node has a collector", False),
            ),
            dashboard="pipeline",
        ),
        Alert(
            "GPUKernelLogDropped",
            "A collector has given up sending lines of the kernel log.",
            "warning",
            5 * MINUTE,
            f"sum(increase({LINES_DROPPED}{{{one_of('job', (COLLECTOR, LOG_COLLECTOR))}}}[1h])) > 0",
            labels=(),
            summary="Lines of the kernel log do not reach Loki.",
            description="{{ $value | humanize }} lines were dropped in the last hour.",
            runbook=Runbook(
                means="Loki refuses the lines, or was out of reach for longer than the collector retries.",
                affects=_AFFECTS,
                confirm=f"The log has Loki's answer. With a gateway, so has that of `{COLLECTOR}`.\n\n{_LOGS}",
                act="For 401 or 403, mend the Secret: on Grafana Cloud, logs have a user name of their own, and the "
                "token must allow writing them. For 404, mend `stack.kernel_log.url`.",
            ),
            cases=lambda test: (
                AlertTest("Loki refuses lines", True, (REFUSED,)),
                AlertTest("Loki takes every line", False),
            ),
            dashboard="pipeline",
        ),
    ),
    group="pipeline",
    from_spec=_link,
    enabled=lambda context: KERNEL_LOG.of(context.cluster) is not None,
)
