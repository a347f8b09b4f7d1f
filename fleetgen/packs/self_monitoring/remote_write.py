"""Remote write: whether a cluster's samples reach the hub, the long-term tiers and the remote store."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen import names
from fleetgen.durations import HOUR, MINUTE, WEEK
from fleetgen.model import Alert, AlertTest, Pack, Record, Runbook, TestContext, Threshold
from fleetgen.model.storage import stores
from fleetgen.packs.self_monitoring.common import (
    DASHBOARD_GROUP,
    NEWEST_BY_SENDER,
    OUR_WRITES,
    SENDER_LOG,
    SENT,
    broken_and_healthy_cases,
    has_prometheus,
    server_metric,
)
from fleetgen.spec.sections.retention import RETENTION

_TEST_REMOTE = names.object_name("5m")


def _behind_cases(test: TestContext) -> Iterator[AlertTest]:
    """Cases of lag. A test's clock starts at 0, so a last-sent time of 0 is a stuck queue, and a week is healthy."""
    first, second = (f'{SENT}{{remote_name="{_TEST_REMOTE}", instance="replica-{index}"}}' for index in (0, 1))
    lag = int(test["seconds"])
    yield AlertTest(
        "nothing gets through", True, given={first: (WEEK, 0)}, labels={"remote_name": _TEST_REMOTE}, lead=lag
    )
    yield AlertTest("the first of two replicas sends", False, given={first: (WEEK, WEEK), second: (0, 0)}, lead=lag)


PACK = Pack(
    "remote-write",
    (
        server_metric(SENT, "gauge", "remote_name"),
        server_metric("prometheus_remote_storage_samples_failed_total", "counter", "remote_name"),
        Record(
            "cluster:remote_write_lag_seconds:max",
            "The age of the newest sample that was sent to the hub, a tier or the remote store, by `remote_name`.",
            f"time() - min by (remote_name) ({NEWEST_BY_SENDER} > 0)",
            lambda context: len(list(stores(context.fleet))),
            basis="upper bound",
            group=DASHBOARD_GROUP,
        ),
        Alert(
            "GPURemoteWriteBehind",
            "The newest sample that reached the hub, a tier or the remote store is old.",
            "critical",
            15 * MINUTE,
            f"time() - min by (remote_name) ({NEWEST_BY_SENDER}) > $seconds",
            thresholds={
                "seconds": Threshold(
                    900,
                    "The age of the newest sample sent, in seconds. Rollups are sent every 300 seconds.",
                    600,
                    2 * HOUR,
                )
            },
            labels=("remote_name",),
            summary="Samples do not reach {{ $labels.remote_name }}.",
            description="Prometheus keeps what it could not send to {{ $labels.remote_name }} for about two hours.",
            runbook=Runbook(
                means="The remote store is down or unreachable, or the first replica of Prometheus, which is the only "
                "one that sends, is down. In the hub, the live tier server is a sender too: it sends the rollups "
                "of the "
                "fleet's own records.",
                affects="GPU-hours and costs, which keep a gap for whatever is not sent within about two hours.",
                confirm=f"`time() - max by (job, remote_name) ({SENT})` shows which sender is behind. "
                f"The sender's log has the store's answer.\n\n{SENDER_LOG}",
                act="Fix the route or the store, and Prometheus catches up by itself. "
                "Do not restart the sender meanwhile: it would skip its backlog.",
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
                means="The remote store answers with a 4xx status. The cause is a wrong credential or path, a limit, "
                "or two senders of one series.",
                affects="Whatever reads that store, which has gaps.",
                confirm=f"The sender's log has the store's answer.\n\n{SENDER_LOG}",
                act="For 401, 403 or 404, check the Secrets and the route. For a limit, have it raised and put it in "
                "the spec. For duplicate samples, see that no two clusters were installed from one folder.",
            ),
            cases=broken_and_healthy_cases(
                f'prometheus_remote_storage_samples_failed_total{{remote_name="{_TEST_REMOTE}"}}',
                healthy=0,
                broken=1,
                remote_name=_TEST_REMOTE,
            ),
            dashboard="pipeline",
        ),
    ),
    enabled=lambda context: (
        has_prometheus(context) and bool(stores(context.fleet).tier_servers or RETENTION.of(context.fleet).remote)
    ),
)
