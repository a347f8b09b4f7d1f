"""The Alloy collectors of a cluster that has no Prometheus: whether they run, and whether what they send arrives.

The store evaluates these rules, so they still run when the cluster sends nothing.
"""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.durations import MINUTE, WEEK
from fleetgen.model import (
    Alert,
    AlertTest,
    ClusterContext,
    Fault,
    Metric,
    Pack,
    Record,
    Runbook,
    SimTarget,
    TestContext,
    Threshold,
)
from fleetgen.model.inhibitions import Inhibit
from fleetgen.model.metrics import Kind
from fleetgen.packs.self_monitoring.collectors import COLLECTORS, OURS, collector_logs, is_alloy
from fleetgen.packs.self_monitoring.common import DASHBOARD_GROUP, SENT
from fleetgen.promql.text import quote
from fleetgen.spec.sections.alloy import COLLECTOR, DESTINATION, DESTINATION_NAME, OTLP, collector_replicas
from fleetgen.spec.sections.budgets import BUDGETS

# The user's values may give the collector other destinations, which are theirs to watch.
_WRITER = f"{OURS}, component_id={quote(f'prometheus.remote_write.{DESTINATION_NAME}')}"
_EXPORTER = f"{OURS}, component_id={quote(f'otelcol.exporter.otlphttp.{DESTINATION_NAME}')}"
_WRITTEN, _WRITE_FAILED = (f"prometheus_remote_storage_samples{part}_total" for part in ("", "_failed"))
_EXPORTED, _EXPORT_FAILED, _QUEUE_FULL = (
    f"otelcol_exporter_{outcome}_metric_points_total" for outcome in ("sent", "send_failed", "enqueue_failed")
)
_COMPONENTS, _LOADED = "alloy_component_controller_running_components", "alloy_config_last_load_successful"
_UP = f"up{{{OURS}}}"
_PEERS = f'cluster_node_peers{{{OURS}, state="participant"}}'
_POINTS = "cluster:points_sent_per_minute:sum"
_LOGS = collector_logs(COLLECTOR)
_ONLY_LATER = "The store's rules do not go back over samples that come late, so GPU-hours and costs keep a gap."

GONE = Fault("collector-absent", "cluster", {COLLECTORS.name: "absent"}, "No collector reports on itself.")
REFUSED = Fault("collector-refused", "cluster", {"refused_points": 5}, "The hosted store refuses some samples.")
UNHEALTHY = Fault("collector-unhealthy", "cluster", {"unhealthy_components": 1}, "A part of the collector fails.")


def _by_otlp(context: ClusterContext) -> bool:
    return (destination := DESTINATION.of(context.cluster)) is not None and destination.protocol == OTLP


def _replicas(context: ClusterContext) -> int:
    return collector_replicas(context.cluster)


def _of_sending(name: str, kind: Kind, otlp: bool, healthy: float = 0, state: str = "") -> Metric:
    """A metric of the component that sends by one of the two protocols. `state` is the key by which a fault sets it."""
    component = f"{'otelcol.exporter.otlphttp' if otlp else 'prometheus.remote_write'}.{DESTINATION_NAME}"

    def value(target: SimTarget) -> float:
        if name == SENT:
            return target.now
        return float(target.node.state.get(state, healthy)) if state else healthy

    return Metric(
        name,
        COLLECTORS,
        ("component_id",),
        _replicas,
        lambda target: [({"component_id": component}, value(target))],
        kind,
        clock=name == SENT,
        exists=lambda context: _by_otlp(context) is otlp,
    )


_METRICS = (
    _of_sending(SENT, "gauge", otlp=False),
    _of_sending(_WRITTEN, "counter", otlp=False, healthy=10),
    _of_sending(_WRITE_FAILED, "counter", otlp=False, state="refused_points"),
    _of_sending(_EXPORTED, "counter", otlp=True, healthy=10),
    _of_sending(_EXPORT_FAILED, "counter", otlp=True, state="refused_points"),
    _of_sending(_QUEUE_FULL, "counter", otlp=True),
    Metric(_LOADED, COLLECTORS, (), _replicas, lambda target: [({}, 1)]),
    Metric(
        _COMPONENTS,
        COLLECTORS,
        ("health_type",),
        lambda context: 3 * _replicas(context),  # one for the top level, and one for each of the chart's features
        lambda target: [
            ({"health_type": "healthy"}, 10),
            *([({"health_type": "unhealthy"}, n)] if (n := target.node.state.get("unhealthy_components")) else []),
        ],
    ),
    Metric(
        "cluster_node_peers",
        COLLECTORS,
        ("state",),
        lambda context: 3 * _replicas(context),
        lambda target: [({"state": "participant"}, _replicas(target.context))],
        exists=lambda context: _replicas(context) > 1,
    ),
)


def _replica(metric: str, index: int, *matchers: str) -> str:
    labels = ", ".join((OURS, f'instance="replica-{index}"', *matchers))
    return f"{metric}{{{labels}}}"


def _down_cases(test: TestContext) -> Iterator[AlertTest]:
    answering = {_replica("up", index): (1.0, 1.0) for index in range(_replicas(test.context))}
    yield AlertTest("a collector stops answering", True, given={**answering, _replica("up", 0): (1, 0)})
    if len(answering) > 1:
        gone = {**answering, _replica("up", 0): (1, None)}
        yield AlertTest("one replica sends nothing", True, given=gone, settle=5 * MINUTE)
    yield AlertTest("every collector answers", False, given=answering)


def _split_cases(test: TestContext) -> Iterator[AlertTest]:
    count = _replicas(test.context)
    peers = [_replica("cluster_node_peers", index, 'state="participant"') for index in range(count)]
    together = dict.fromkeys(peers, (float(count), float(count)))
    yield AlertTest("a replica loses the others", True, given={**together, peers[0]: (count, 1)})
    yield AlertTest("a replica has left", False, given=dict.fromkeys(peers[1:], (count - 1.0, count - 1.0)))
    yield AlertTest("every replica sees the others", False, given=together)


def _behind_cases(test: TestContext) -> Iterator[AlertTest]:
    """A test's clock starts at 0, so a last-sent time of 0 is a stuck queue, and a week is healthy."""
    series, lead = f"{SENT}{{{_WRITER}}}", int(test["seconds"])
    yield AlertTest("the queue falls behind", True, given={series: (WEEK, 0)}, lead=lead)
    yield AlertTest("the queue keeps up", False, given={series: (WEEK, WEEK)}, lead=lead)


def _budget_cases(test: TestContext) -> Iterator[AlertTest]:
    limit = test["share"] * (BUDGETS.of(test.context.fleet).series or 0) * MINUTE / test.context.fleet.interval
    yield AlertTest("the points are near the budget", True, given={_POINTS: (limit / 2, limit * 1.01)})
    yield AlertTest("the points are within the budget", False, given={_POINTS: (limit / 2, limit * 0.99)})


def _points_sent(context: ClusterContext) -> str:
    sent = f"{_EXPORTED}{{{_EXPORTER}}}" if _by_otlp(context) else f"{_WRITTEN}{{{_WRITER}}}"
    return f"{MINUTE} * sum(rate({sent}[$window]))"


def _points_lost(context: ClusterContext) -> str:
    names, matchers = ((_EXPORT_FAILED, _QUEUE_FULL), _EXPORTER) if _by_otlp(context) else ((_WRITE_FAILED,), _WRITER)
    return "\nor\n".join(f"sum(increase({name}{{{matchers}}}[10m])) > 0" for name in names)


_SILENT = Alert(
    "GPUCollectorSilent",
    "Nothing from the cluster's Alloy collectors reaches the hosted store.",
    "critical",
    3 * MINUTE,  # so that it fires before the alerts that it inhibits
    f"absent(group({_UP}))",
    labels=(),
    summary="The cluster's collectors send nothing.",
    description="No GPU of the cluster is watched or accounted for until samples arrive again.",
    runbook=Runbook(
        means="The collectors do not run, cannot reach the store, or are refused by it. If other series of the "
        "cluster do arrive, the collectors' own PodMonitor is missing.",
        affects=f"Every figure and alert of the cluster. {_ONLY_LATER}",
        confirm=f"The log has the store's answer.\n\n{_LOGS}",
        act="If a pod fails at its start, create the Secret that its log names. For 401 or 403, mend the Secret: the "
        "collector reads it again within a minute. For 404, mend `stack.destination.url`. For 429, have the "
        "tenant's limit raised. If the cluster is gone, take it out of the spec.",
    ),
    cases=lambda test: (
        AlertTest("the cluster stops sending", True, given={_UP: (1, None)}, settle=5 * MINUTE),
        AlertTest("the cluster sends", False, given={_UP: (1, 1)}),
    ),
    dashboard="pipeline",
)
_DOWN = Alert(
    "GPUCollectorDown",
    "Fewer Alloy collectors answer than the spec asks for. If none sends at all, GPUCollectorSilent fires.",
    "warning",
    15 * MINUTE,
    lambda context: f"sum({_UP}) < {_replicas(context)}",
    labels=(),
    summary="A collector is down, or cannot send.",
    description="Only {{ $value }} of the cluster's collectors are seen to answer.",
    runbook=Runbook(
        means="A replica does not run or does not answer. Or it runs and cannot send, so that what it scrapes is lost.",
        affects="Nothing if the replica is gone, since the others take over its targets. If it runs and cannot send, "
        "its share of the nodes is missing.",
        confirm=_LOGS,
        act="If a pod is Pending, give it room or mend `deploy.node_selector`. If it was OOMKilled, raise "
        f"`collectors.{COLLECTOR}.alloy.resources` in `stack.values`. If its node cannot reach the store, mend that.",
    ),
    cases=_down_cases,
    dashboard="pipeline",
)
_FAILING = Alert(
    "GPUCollectorUnhealthy",
    "A component of an Alloy collector is unhealthy, or the collector could not load its newest configuration.",
    "warning",
    15 * MINUTE,
    f'count({_COMPONENTS}{{{OURS}, health_type=~"unhealthy|exited"}} > 0 or {_LOADED}{{{OURS}}} == 0)',
    labels=(),
    summary="A part of the collector fails.",
    description="The collector runs without that part, or with its earlier configuration.",
    runbook=Runbook(
        means="A Secret or one of its keys is missing, Kubernetes refuses a discovery, or the values have Alloy "
        "configuration that is not valid.",
        affects="The sources behind that component. After a failed load, whatever the last update changed.",
        confirm="<http://localhost:12345> shows each component's health and error.\n\n```sh\n"
        f"kubectl port-forward -n STACK_NAMESPACE service/{COLLECTOR} 12345\n```",
        act="Mend what the error names. The collector loads a changed configuration by itself.",
    ),
    cases=lambda test: (
        AlertTest("a component fails", True, (UNHEALTHY,)),
        AlertTest("a new configuration is refused", True, given={_replica(_LOADED, 0): (1, 0)}),
        AlertTest("nothing is wrong", False),
    ),
    dashboard="pipeline",
)
_SPLIT = Alert(
    "GPUCollectorsSplit",
    "A replica of the gateway sees fewer replicas than there are.",
    "warning",
    15 * MINUTE,
    f"min({_PEERS}) < count({_PEERS})",
    labels=(),
    summary="The gateway's replicas do not see each other.",
    description="Several replicas scrape the same targets, which raises the bill.",
    runbook=Runbook(
        means="The replicas share the targets by talking to each other on port 12345, and one cannot reach the rest.",
        affects="The bill, which counts points a minute. The store may also refuse the second sender's samples.",
        confirm="<http://localhost:12345/clustering> shows the peers of one replica.\n\n```sh\n"
        f"kubectl port-forward -n STACK_NAMESPACE service/{COLLECTOR} 12345\n```",
        act=f"Let the pods reach each other on that port, and resolve the Service `{COLLECTOR}-cluster`.",
    ),
    cases=_split_cases,
    dashboard="pipeline",
)
_LOSING = Alert(
    "GPUCollectorLosesSamples",
    "The hosted store refuses samples or, with OTLP, the collector's queue is full.",
    "warning",
    15 * MINUTE,
    _points_lost,
    labels=(),
    summary="The hosted store does not get all samples.",
    description="{{ $value | humanize }} samples were in writes that failed in 10 minutes, and are not sent again.",
    runbook=Runbook(
        means="The tenant is at a limit on series or labels, two collectors send the same series, or the store was "
        "away for longer than the collector retries.",
        affects="Any figure may be too low. At the limit on series it is the new ones that are refused, so new pods "
        "and nodes are missing.",
        confirm=f"The log has the store's answer.\n\n{_LOGS}",
        act="For a limit, have it raised and put it in `stack.destination`. For duplicate or out-of-order samples, "
        "see that no two clusters were installed from one folder.",
    ),
    cases=lambda test: (
        AlertTest("the store refuses samples", True, (REFUSED,)),
        AlertTest("the store takes every sample", False),
    ),
    dashboard="pipeline",
)
_BEHIND = Alert(
    "GPUCollectorBehind",
    "A collector's remote write is minutes behind. At five minutes nothing is seen, and GPUCollectorSilent fires.",
    "warning",
    15 * MINUTE,
    f"max(timestamp({SENT}{{{_WRITER}}}) - {SENT}{{{_WRITER}}}) > $seconds",
    thresholds={
        "seconds": Threshold(
            150, "The age of the newest sample sent, in seconds. Up to one interval is normal.", 130, 290
        )
    },
    labels=(),
    summary="Samples reach the hosted store late.",
    description="The newest sample that a collector has sent is {{ $value | humanizeDuration }} old.",
    runbook=Runbook(
        means="The store limits the rate of writes or is slow, or the collector lacks CPU or bandwidth.",
        affects=f"The rules read old samples, so alerts come late. {_ONLY_LATER}",
        confirm=f"The log has the store's answer.\n\n{_LOGS}",
        act="For 429, have the tenant's ingestion rate raised. Otherwise give the collector more CPU, or more "
        "replicas with `stack.gateway`.",
    ),
    cases=_behind_cases,
    dashboard="pipeline",
)
_NEAR_BUDGET = Alert(
    "GPUCollectorNearBudget",
    "The series that the collectors send are near the spec's `budgets.series`. Records are not counted.",
    "warning",
    30 * MINUTE,
    lambda context: f"max({_POINTS}) * {context.fleet.interval} / {MINUTE} / on () cluster:series_budget:max > $share",
    thresholds={"share": Threshold(0.9, "The points sent in one interval, as a share of the budget.", 0.01, 10)},
    labels=(),
    summary="The cluster nears its series budget.",
    description="The collectors send {{ $value | humanizePercentage }} of the series that the budget allows.",
    runbook=Runbook(
        means="The cluster has more pods or nodes than was assumed, or the chart's values switch on more features.",
        affects="The bill and, at the tenant's limit, every new series.",
        confirm='Compare `count by (job) ({cluster="CLUSTER"})` with `budget.json`. These show whether the '
        "cluster has grown:\n\n```sh\nkubectl get nodes --no-headers | wc -l\n"
        "kubectl get pods -A --no-headers | wc -l\n```",
        act="Switch off what grew, or raise the budget. `budgets.assume.base_series` takes the measured number of "
        "Kubernetes' series.",
    ),
    cases=_budget_cases,
    dashboard="pipeline",
)

PACK = Pack(
    "alloy",
    (
        *(GONE, REFUSED, UNHEALTHY, *_METRICS),
        Record(
            _POINTS,
            "The points that the cluster's Alloy collectors send to the hosted store each minute.",
            _points_sent,
            lambda context: 1,
            group=DASHBOARD_GROUP,
        ),
        *(_SILENT, _DOWN, _FAILING, _SPLIT, _LOSING, _BEHIND, _NEAR_BUDGET),
        Inhibit((_SILENT.name,), ()),
    ),
    group="pipeline",
    enabled=is_alloy,
)
