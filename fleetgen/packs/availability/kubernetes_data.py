"""The alert on Kubernetes data that is old or incomplete, although kube-state-metrics answers."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.durations import DAY, HOUR, MINUTE, format_duration
from fleetgen.model import Alert, AlertTest, ClusterContext, Fault, Pack, Runbook, TestContext
from fleetgen.packs.availability.common import INVENTORY_IS_OLD, NO_INVENTORY
from fleetgen.promql.text import bracket, first_of, labelled, substitute
from fleetgen.spec.sections.retention import RETENTION

LATE = Fault("inventory-late", "cluster", {"lease_age": HOUR}, "kube-state-metrics shows the leases of an hour ago.")
NO_CONDITIONS = Fault(
    "node-conditions-absent", "cluster", {"conditions": False}, "The first GPU node is listed without conditions."
)
NO_NAMESPACES = Fault(
    "namespaces-unlisted", "cluster", {"namespaces": False}, "kube-state-metrics lists no namespace but kube-system."
)


def _lacking(subjects: str, label: str, series: str) -> str:
    """Counts the subjects without the series. One that has just come or gone is left out."""
    return substitute(
        """
        count(
          $subjects
          and on ($label) $subjects offset $window
          unless on ($label) last_over_time($series[$window])
        )
        """,
        subjects=subjects,
        label=label,
        series=series,
    )


def _faulty_metrics(context: ClusterContext) -> str:
    ready = 'kube_node_status_condition{condition="Ready", status="true"}'
    checks = {
        "kube_lease_renew_time": INVENTORY_IS_OLD,
        "kube_node_status_condition": _lacking("node:gpu_pool:info", "node", ready),
    }
    if context.fleet.team_label:
        # Every cluster has kube-system, so one series tells whether a metric that is gone used to be published.
        checks["kube_namespace_labels"] = substitute(
            """
            $lacking
            and on () (kube_namespace_labels or last_over_time(kube_namespace_labels{namespace="kube-system"}[$day]))
            """,
            lacking=_lacking("namespace:gpu_demand:info", "namespace", "kube_namespace_labels"),
            day=format_duration(min(DAY, RETENTION.of(context.fleet).raw)),
        )
    named = [labelled(query, "metric", metric) for metric, query in checks.items()]
    return f"{bracket(first_of(named))}\nand on () cluster:gpu_inventory:info"


def _cases(test: TestContext) -> Iterator[AlertTest]:
    def firing(name: str, fault: Fault, metric: str) -> AlertTest:
        return AlertTest(name, True, (fault,), labels={"metric": metric}, settle=test.context.fleet.window)

    yield firing("the data is an hour old", LATE, "kube_lease_renew_time")
    yield firing("a node has no conditions", NO_CONDITIONS, "kube_node_status_condition")
    if test.context.fleet.team_label:
        yield firing("a namespace is not listed", NO_NAMESPACES, "kube_namespace_labels")
    yield AlertTest("nothing is wrong", False)
    yield AlertTest("kube-state-metrics is gone", False, (NO_INVENTORY,), settle=test.context.fleet.window)


INVENTORY_STALE = Alert(
    "GPUInventoryStale",
    "kube-state-metrics answers, but its data is old or incomplete: the newest node lease is over 10 minutes old, a "
    "GPU node has no Ready condition or, with `team_label`, a namespace with GPU pods has no labels series. A metric "
    "that is never published raises nothing.",
    "warning",
    15 * MINUTE,
    _faulty_metrics,
    labels=("metric",),
    summary="Kubernetes' data is old or incomplete in {{ $labels.metric }}.",
    description="kube-state-metrics answers, but {{ $labels.metric }} is out of date or lacks series, so the ledger "
    "may be wrong.",
    runbook=Runbook(
        means="The alert's `metric` says what is wrong.\n\n"
        "- `kube_lease_renew_time`: no node's lease is recent. kube-state-metrics has lost its watch on the API "
        "server, its samples arrive late, or Prometheus' clock is ahead of the nodes'.\n"
        "- `kube_node_status_condition`: a GPU node is listed without a Ready condition.\n"
        "- `kube_namespace_labels`: a namespace has GPU pods, and is not listed.",
        affects="With old data, the ledger shows the pods and nodes of an earlier time. The free cards of a node "
        "without a Ready condition count as unavailable, and its exporter is not watched. The GPUs of an unlisted "
        "namespace are not billed to the team that its label names.",
        confirm="`time() - max(kube_lease_renew_time)` gives the data's age in seconds. "
        '`node:gpu_pool:info unless on (node) kube_node_status_condition{condition="Ready"}` lists the nodes, and '
        "`namespace:gpu_demand:info unless on (namespace) kube_namespace_labels` the namespaces. Look for failed "
        "lists and watches in the log:\n\n```sh\n"
        "kubectl logs -n STACK_NAMESPACE -l app.kubernetes.io/name=kube-state-metrics --tail=50\n```",
        act="If the log says `forbidden`, mend kube-state-metrics' ClusterRole. If `kube_namespace_labels` is gone "
        "altogether, restore `namespaces` in `metricLabelsAllowlist`. Otherwise restart kube-state-metrics, and if "
        "that does not help, check the clocks and the relabelings of its scrape.\n\n```sh\n"
        "kubectl rollout restart deployment -n STACK_NAMESPACE -l app.kubernetes.io/name=kube-state-metrics\n```",
    ),
    cases=_cases,
    dashboard="pipeline",
)

PACK = Pack("kubernetes-data", (LATE, NO_CONDITIONS, NO_NAMESPACES, INVENTORY_STALE), group="availability")
