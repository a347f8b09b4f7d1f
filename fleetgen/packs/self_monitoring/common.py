"""The selectors, runbook steps and builders that the self-monitoring packs share."""

from __future__ import annotations

from collections.abc import Callable

from fleetgen import names
from fleetgen.model import AlertTest, ClusterContext, Metric, SimTarget, Source, TestContext
from fleetgen.model.metrics import Kind
from fleetgen.model.queries import PROMETHEUS
from fleetgen.model.storage import STORE_JOB, hub_clusters, store_services
from fleetgen.promql.text import escape_regex, quote

OUR_GROUPS = "rule_group=~" + quote(f".*;{escape_regex(names.group_name(''))}.+")
OUR_WRITES = "remote_name=~" + quote(f"{names.object_name()}-.+")
OUR_STORES = f"job={quote(STORE_JOB)}"

SENT = "prometheus_remote_storage_queue_highest_sent_timestamp_seconds"
# Only the first of a sender's replicas sends. The hub's Prometheus and its live tier server differ in `job` alone.
NEWEST_BY_SENDER = f"max by (job, remote_name) ({SENT}{{{OUR_WRITES}}})"

SENDER_LOG = (
    "```sh\n"
    "kubectl get pods -A -l app.kubernetes.io/name=prometheus\n"
    "kubectl logs -n STACK_NAMESPACE -l app.kubernetes.io/name=prometheus -c prometheus --prefix --tail=200 | "
    "grep remote\n```"
)

# The rule group of the records that the pipeline dashboard reads. They let a hub show each cluster's own health.
DASHBOARD_GROUP = "telemetry"


def server_metric(name: str, kind: Kind, *labels: str, series: int = 3) -> Metric:
    """A metric that Prometheus publishes about itself. The simulator leaves it to the real server."""
    return Metric(name, PROMETHEUS, labels, lambda context: series, lambda target: (), kind, exists=has_prometheus)


def has_prometheus(context: ClusterContext) -> bool:
    return context.cluster.stack.mode != "alloy"


_STORES = Source(
    "stores",
    lambda context: STORE_JOB,
    in_stack=True,
    core=True,
    count=lambda context: len(store_services(context.fleet)),
    simulate=lambda context, sim: [
        SimTarget(context, sim, sim.control, name) for name in store_services(context.fleet)
    ],
)


def store_metric(name: str, kind: Kind, *, of: str = "", healthy: float = 0, **labels: str) -> Metric:
    """A metric of the servers of `fleet/` whose names start with `of`. The simulator gives it its healthy value."""
    return Metric(
        name,
        _STORES,
        tuple(labels),
        lambda context: 3,
        lambda target: [(labels, healthy)] if target.name.startswith(of) else [],
        kind,
    )


def is_hub_cluster(context: ClusterContext) -> bool:
    """Whether the output's `fleet/` folder, with the long-term stores, is installed in this cluster."""
    return any(cluster is context.cluster for cluster in hub_clusters(context.fleet))


def broken_and_healthy_cases(
    series: str, *, healthy: float, broken: float, **labels: str
) -> Callable[[TestContext], tuple[AlertTest, AlertTest]]:
    """The tests of an alert on one series: it fires with `labels` at the broken value, and not at the healthy one."""
    return lambda test: (
        AlertTest("the fault begins", True, given={series: (healthy, broken)}, labels=labels),
        AlertTest("nothing is wrong", False, given={series: (healthy, healthy)}),
    )
