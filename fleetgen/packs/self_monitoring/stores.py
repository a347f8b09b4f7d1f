"""The way from a cluster's Prometheus to the hub and the long tiers, and the stores at its end."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from fleetgen import names
from fleetgen.durations import HOUR, MINUTE, WEEK
from fleetgen.model import Alert, AlertTest, ClusterContext, Metric, Pack, Record, Runbook, TestContext, Threshold
from fleetgen.model.metrics import Kind
from fleetgen.model.queries import PROMETHEUS
from fleetgen.model.storage import STORE_JOB, hub_clusters, runs_stores, stores
from fleetgen.packs.self_monitoring.common import NEWEST_BY_SENDER, OUR_WRITES, SENT
from fleetgen.promql.text import bracket, constants, quote, substitute
from fleetgen.spec.fleet import Fleet
from fleetgen.spec.sections.hub import HUB
from fleetgen.spec.sections.retention import RETENTION

_OUR_STORES = f"job={quote(STORE_JOB)}"
_WRITE, _STORE = names.object_name("5m"), names.object_name("1h")
_SENDER_LOG = (
    "```sh\nkubectl logs -n STACK_NAMESPACE -l app.kubernetes.io/name=prometheus -c prometheus --prefix --tail=200 "
    "| grep remote\n```"
)
_STORE_PODS = "```sh\nkubectl get prometheus,pods,pvc -n STACK_NAMESPACE | grep fleetgen\n```"


def _own(name: str, *labels: str, kind: Kind = "counter") -> Metric:
    """A metric that Prometheus or Thanos makes itself, so the simulator publishes none."""
    return Metric(name, PROMETHEUS, labels, lambda context: 3, lambda target: (), kind)


def _cases(
    series: str, healthy: float, broken: float | None, settle: int = 0, **labels: str
) -> Callable[[TestContext], tuple[AlertTest, AlertTest]]:
    return lambda test: (
        AlertTest("it breaks", True, given={series: (healthy, broken)}, labels=labels, settle=settle),
        AlertTest("it works", False, given={series: (healthy, healthy)}, settle=settle),
    )


def _behind_cases(test: TestContext) -> Iterator[AlertTest]:
    """A test's clock starts at 0, so a timestamp of 0 grows old and one of a week never does."""
    first, second = (f'{SENT}{{remote_name="{_WRITE}", instance="replica-{index}"}}' for index in (0, 1))
    lag = int(test["seconds"])
    yield AlertTest("nothing gets through", True, given={first: (WEEK, 0)}, labels={"remote_name": _WRITE}, lead=lag)
    yield AlertTest("the first of two replicas sends", False, given={first: (WEEK, WEEK), second: (0, 0)}, lead=lag)


SENDING = Pack(
    "remote-write",
    (
        _own(SENT, "remote_name", kind="gauge"),
        _own("prometheus_remote_storage_samples_failed_total", "remote_name"),
        Alert(
            "GPURemoteWriteBehind",
            "The newest sample that reached the hub, a tier or the remote store is old.",
            "critical",
            15 * MINUTE,
            f"time() - min by (remote_name) ({NEWEST_BY_SENDER}) > $seconds",
            thresholds={"seconds": Threshold(900, "Its age. Rollups are sent every 300 seconds.", 600, 2 * HOUR)},
            labels=("remote_name",),
            summary="Samples do not reach {{ $labels.remote_name }}.",
            description="Prometheus keeps what it could not send to {{ $labels.remote_name }} for about two hours.",
            runbook=Runbook(
                means="The receiver is down or unreachable, or the first replica of Prometheus, which alone sends, is. "
                "In the hub, the live receiver also sends: the rollups of the fleet's own records.",
                affects="The accounts, which keep a gap for whatever is not sent within about two hours.",
                confirm=f"`time() - max by (job, remote_name) ({SENT})` shows which sender is behind. "
                f"The sender's log has the receiver's answer.\n\n{_SENDER_LOG}",
                act="Mend the route or the receiver, and Prometheus catches up by itself. Do not restart the sender "
                "meanwhile: it would skip its backlog.",
            ),
            cases=_behind_cases,
            dashboard="pipeline",
        ),
        Alert(
            "GPURemoteWriteRejected",
            "The hub, a tier or the remote store refuses samples.",
            "warning",
            15 * MINUTE,
            f"sum by (remote_name) (increase(prometheus_remote_storage_samples_failed_total{{{OUR_WRITES}}}[15m])) > 0",
            labels=("remote_name",),
            summary="{{ $labels.remote_name }} refuses samples.",
            description="{{ $value | humanize }} samples were refused in 15 minutes, and are not sent again.",
            runbook=Runbook(
                means="It answers with a 4xx status: wrong credentials or path, a limit, or two senders of one series.",
                affects="Whatever reads that store, which has gaps.",
                confirm=f"The sender's log has the answer.\n\n{_SENDER_LOG}",
                act="For 401, 403 or 404, check the Secrets and the route. For a limit, have it raised and put it in "
                "the spec. For duplicate samples, see that no two clusters were installed from one folder.",
            ),
            cases=_cases(
                f'prometheus_remote_storage_samples_failed_total{{remote_name="{_WRITE}"}}', 0, 1, remote_name=_WRITE
            ),
            dashboard="pipeline",
        ),
    ),
    enabled=lambda context: bool(stores(context.fleet).tier_servers or RETENTION.of(context.fleet).remote),
)


def _rollup_cases(test: TestContext) -> Iterator[AlertTest]:
    live, rollup = "cluster:gpus_installed:sum", "cluster:gpus_installed:avg5m"
    yield AlertTest("they stop", True, given={live: (8, 8), rollup: (8, None)}, grace=10 * MINUTE, settle=5 * MINUTE)
    yield AlertTest("they are made", False, given={live: (8, 8), rollup: (8, 8)})


ROLLUPS = Pack(
    "rollup-health",
    (
        Alert(
            "GPURollupsAbsent",
            "The ledger is recorded and its rollups are not.",
            "warning",
            30 * MINUTE,
            "count(cluster:gpus_installed:sum) unless count(last_over_time(cluster:gpus_installed:avg5m[15m]))",
            labels=(),
            summary="No rollups are being made.",
            description="Nothing new reaches the long-term tiers, so the accounts have a gap.",
            runbook=Runbook(
                means="The group `fleetgen.rollups-5m` is not loaded, or it fails.",
                affects="GPU-hours and costs over long ranges.",
                confirm="```sh\nkubectl get prometheusrule -n STACK_NAMESPACE fleetgen-rollups-5m\n```",
                act="Apply the cluster's manifests again. If the object is there, look for an event on it from the "
                "Prometheus operator.",
            ),
            cases=_rollup_cases,
            dashboard="pipeline",
        ),
    ),
    enabled=lambda context: RETENTION.of(context.fleet).backend is not None,
)


def _is_home(context: ClusterContext) -> bool:
    return any(cluster is context.cluster for cluster in hub_clusters(context.fleet))


STORES = Pack(
    "stores",
    (
        _own("prometheus_tsdb_size_retentions_total"),
        Alert(
            "GPUStoreDown",
            "A receiver or a part of Thanos does not answer.",
            "critical",
            15 * MINUTE,
            f"max by (instance) (up{{{_OUR_STORES}}}) == 0",
            labels=("instance",),
            summary="{{ $labels.instance }} is down.",
            description="What {{ $labels.instance }} holds cannot be read or added to.",
            runbook=Runbook(
                means="Its pod does not answer: it is out of memory or disk, or still replays its log.",
                affects="Dashboards that read it. If it is `fleetgen-live` or the ruler, also the fleet's alerts.",
                confirm=_STORE_PODS,
                act="If it was killed for memory or its volume is full, bring the spec's pools, teams and "
                "`budgets.assume` up to date and build again. Senders catch up if it is back within two hours.",
            ),
            cases=_cases(f'up{{{_OUR_STORES}, instance="{_STORE}"}}', 1, 0, instance=_STORE),
            dashboard="pipeline",
        ),
        Alert(
            "GPUStoreFull",
            "A receiver deletes history to fit its volume.",
            "warning",
            5 * MINUTE,
            f"max by (instance) (increase(prometheus_tsdb_size_retentions_total{{{_OUR_STORES}}}[2h])) > 0",
            labels=("instance",),
            summary="{{ $labels.instance }} deletes history early.",
            description="Its volume is too small for its retention.",
            runbook=Runbook(
                means="It holds more series than `budget.json` expects, and has reached its size limit.",
                affects="The oldest accounts and trends, which are gone.",
                confirm=_STORE_PODS,
                act="Enlarge its PersistentVolumeClaim, set the same size in `budgets.volumes_gib`, and build again.",
            ),
            cases=_cases(
                f'prometheus_tsdb_size_retentions_total{{{_OUR_STORES}, instance="{_STORE}"}}', 0, 0.01, instance=_STORE
            ),
            dashboard="pipeline",
        ),
    ),
    enabled=lambda context: runs_stores(context.fleet) and _is_home(context),
)


def _has_thanos(context: ClusterContext) -> bool:
    return RETENTION.of(context.fleet).backend == "thanos"


COMPACTOR = Pack(
    "thanos-compactor",
    (
        _own("thanos_compact_halted", kind="gauge"),
        Alert(
            "GPUThanosCompactorHalted",
            "The Thanos compactor has stopped working, though it still runs.",
            "warning",
            15 * MINUTE,
            f"max(thanos_compact_halted{{{_OUR_STORES}}}) == 1",
            labels=(),
            summary="The Thanos compactor has halted.",
            description="Nothing is compacted, downsampled or deleted.",
            runbook=Runbook(
                means="It met an error that it will not retry, such as overlapping blocks or a full volume.",
                affects="The bucket grows, and the 5m and 1h tiers get nothing new.",
                confirm="```sh\nkubectl logs -n STACK_NAMESPACE fleetgen-thanos-compact-0 | grep -i halt\n```",
                act="Mend what the log names, then delete the pod. Overlaps come from two clusters with the same "
                "external labels, or from a second compactor on the bucket.",
            ),
            cases=_cases(f"thanos_compact_halted{{{_OUR_STORES}}}", 0, 1),
            dashboard="pipeline",
        ),
    ),
    enabled=lambda context: _has_thanos(context) and _is_home(context),
)
SIDECAR = Pack(
    "thanos-sidecar",
    (
        _own("thanos_shipper_upload_failures_total"),
        Alert(
            "GPUThanosUploadFailing",
            "A Thanos sidecar or the ruler cannot upload its blocks.",
            "warning",
            30 * MINUTE,
            "max by (instance) (increase(thanos_shipper_upload_failures_total[15m])) > 0",
            labels=("instance",),
            summary="Blocks do not reach the Thanos bucket.",
            description="Uploads from {{ $labels.instance }} fail.",
            runbook=Runbook(
                means="The bucket is unreachable, or refuses the credentials.",
                affects="Every tier: a block that is not uploaded within `retention.local` is lost.",
                confirm="```sh\nkubectl logs -n STACK_NAMESPACE -l app.kubernetes.io/name=prometheus -c thanos-sidecar"
                "\n```",
                act="Correct the Secret that `retention.bucket` names, or the bucket's policy, and restart the pod.",
            ),
            cases=_cases('thanos_shipper_upload_failures_total{instance="sidecar"}', 0, 0.03, instance="sidecar"),
            dashboard="pipeline",
        ),
    ),
    enabled=_has_thanos,
)

_HEARTBEAT = Record(
    "cluster:heartbeat:info", "1 while the cluster's Prometheus evaluates its rules.", "vector(1)", lambda context: 1
)


def _silent_cases(test: TestContext) -> Iterator[AlertTest]:
    every = {f"{_HEARTBEAT.name}{{cluster={quote(c.name)}}}": (1, 1) for c in test.context.fleet.clusters}
    last = test.context.fleet.clusters[-1].name
    given = {**every, list(every)[-1]: (1, None)}
    yield AlertTest("a cluster stops sending", True, given=given, labels={"cluster": last}, settle=5 * MINUTE)
    yield AlertTest("every cluster sends", False, given=every)


def _silence(fleet: Fleet) -> Iterator[Alert]:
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
            confirm=f"In that cluster, see whether Prometheus runs and what the hub answers it.\n\n{_SENDER_LOG}",
            act="Restore its Prometheus, or its route to `hub.url`. If the cluster is gone, take it out of the spec.",
        ),
        cases=_silent_cases,
        dashboard="pipeline",
        scope="fleet",
    )


HUB_PACK = Pack("hub", (_HEARTBEAT,), from_spec=_silence, enabled=lambda context: HUB.of(context.fleet) is not None)
