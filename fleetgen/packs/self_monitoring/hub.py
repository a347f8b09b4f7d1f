"""Whether the hub hears from each of the spec's clusters."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.durations import MINUTE
from fleetgen.model import Alert, AlertTest, ClusterContext, Pack, Record, Runbook, TestContext
from fleetgen.packs.self_monitoring.collectors import OURS, is_alloy
from fleetgen.packs.self_monitoring.common import SENDER_LOG
from fleetgen.promql.text import bracket, constants, quote
from fleetgen.spec.sections.hub import HUB

_HEARTBEAT = Record(
    "cluster:heartbeat:info",
    "1 while the cluster's Prometheus evaluates its rules or, with `alloy`, while its collectors send.",
    lambda context: f"group(up{{{OURS}}})" if is_alloy(context) else "vector(1)",
    lambda context: 1,
)


def _silent_cases(test: TestContext) -> Iterator[AlertTest]:
    sending = {f"{_HEARTBEAT.name}{{cluster={quote(cluster.name)}}}": (1, 1) for cluster in test.context.fleet.clusters}
    last = test.context.fleet.clusters[-1].name
    given = {**sending, list(sending)[-1]: (1, None)}
    yield AlertTest("a cluster stops sending", True, given=given, labels={"cluster": last}, settle=5 * MINUTE)
    yield AlertTest("every cluster sends", False, given=sending)


def _silent_clusters(context: ClusterContext) -> str:
    expected = constants("cluster", {cluster.name: 1 for cluster in context.fleet.clusters}) or ""
    return f"{bracket(expected)}\nunless on (cluster) (cluster:heartbeat:info or cluster:gpus_installed:sum)"


_CLUSTER_SILENT = Alert(
    "GPUClusterSilent",
    "Nothing from one of the spec's clusters reaches the hub.",
    "critical",
    5 * MINUTE,
    _silent_clusters,
    labels=("cluster",),
    summary="The hub hears nothing from {{ $labels.cluster }}.",
    description="The fleet's figures lack {{ $labels.cluster }}, and that cluster's own alerts may not work either.",
    runbook=Runbook(
        means="The cluster's Prometheus is down, cannot reach the hub, or never got its values and rules.",
        affects="Fleet totals, quotas and dashboards. The cluster's GPU-hours and costs keep a gap if it is silent "
        "for over two hours.",
        confirm=f"In that cluster, see whether Prometheus runs and what the hub answers it.\n\n{SENDER_LOG}",
        act="Restore the cluster's Prometheus, or its route to `hub.url`. If the cluster is gone, "
        "take it out of the spec.",
    ),
    cases=_silent_cases,
    dashboard="pipeline",
    scope="fleet",
)


PACK = Pack("hub", (_HEARTBEAT, _CLUSTER_SILENT), enabled=lambda context: HUB.of(context.fleet) is not None)
