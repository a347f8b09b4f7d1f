"""Whether the hub hears from each of the spec's clusters."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.durations import MINUTE
from fleetgen.model import Alert, AlertTest, Pack, Record, Runbook, TestContext
from fleetgen.packs.self_monitoring.common import SENDER_LOG
from fleetgen.promql.text import bracket, constants, quote, substitute
from fleetgen.spec.fleet import Fleet
from fleetgen.spec.sections.hub import HUB

_HEARTBEAT = Record(
    "cluster:heartbeat:info", "1 while the cluster's Prometheus evaluates its rules.", "vector(1)", lambda context: 1
)


def _silent_cases(test: TestContext) -> Iterator[AlertTest]:
    sending = {f"{_HEARTBEAT.name}{{cluster={quote(cluster.name)}}}": (1, 1) for cluster in test.context.fleet.clusters}
    last = test.context.fleet.clusters[-1].name
    given = {**sending, list(sending)[-1]: (1, None)}
    yield AlertTest("a cluster stops sending", True, given=given, labels={"cluster": last}, settle=5 * MINUTE)
    yield AlertTest("every cluster sends", False, given=sending)


def _silent_alert(fleet: Fleet) -> Iterator[Alert]:
    expected = constants("cluster", {cluster.name: 1 for cluster in fleet.clusters}) or ""
    yield Alert(
        "GPUClusterSilent",
        "Nothing from one of the spec's clusters reaches the hub.",
        "critical",
        5 * MINUTE,
        substitute(
            "$expected\nunless on (cluster) (cluster:heartbeat:info or cluster:gpus_installed:sum)",
            expected=bracket(expected),
        ),
        labels=("cluster",),
        summary="The hub hears nothing from {{ $labels.cluster }}.",
        description="The fleet's figures lack what happens in {{ $labels.cluster }}, whose own alerts may be dead too.",
        runbook=Runbook(
            means="Its Prometheus is down, cannot reach the hub, or never got its values and rules.",
            affects="Fleet totals, quotas and dashboards. Its accounts keep a gap if it is silent for over two hours.",
            confirm=f"In that cluster, see whether Prometheus runs and what the hub answers it.\n\n{SENDER_LOG}",
            act="Restore its Prometheus, or its route to `hub.url`. If the cluster is gone, take it out of the spec.",
        ),
        cases=_silent_cases,
        dashboard="pipeline",
        scope="fleet",
    )


PACK = Pack("hub", (_HEARTBEAT,), from_spec=_silent_alert, enabled=lambda context: HUB.of(context.fleet) is not None)
