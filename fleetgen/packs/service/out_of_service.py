"""Which nodes are out of service, and for how long. The plan keeps their alerts quiet: see `plan/conditions.py`.

A cordoned node is out of service only on present evidence that it is empty, since a wrong guess would hide a page.
"""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen import names
from fleetgen.durations import DAY, MINUTE
from fleetgen.model import (
    Alert,
    AlertTest,
    ClusterContext,
    Fault,
    KubeLabels,
    Pack,
    Record,
    Runbook,
    SimCluster,
    SimPod,
    TestContext,
    Threshold,
)
from fleetgen.model.simulation import SimSetup
from fleetgen.packs.availability.common import INVENTORY_IS_OLD
from fleetgen.packs.service.common import ON_DELETED_NODES, memory
from fleetgen.packs.service.windows import IN_MAINTENANCE, selector_labels, window_problems
from fleetgen.promql.text import first_of, labelled, substitute
from fleetgen.spec.sections.maintenance import windows_in

DRAINED = Fault(
    "node-drained",
    "node",
    {"cordoned": True, "drained": True},
    "The node is cordoned and its pods are evicted, so it is out of service and its alerts are quiet.",
)


def _evicted(sim: SimCluster) -> Iterator[tuple[SimPod, dict[str, str]]]:
    drained = {node.name for node in sim.nodes if node.state.get("drained")}
    return ((pod, {"phase": "Failed"}) for pod in sim.pods if pod.node in drained and pod.bound)


# The nodes of which Kubernetes' data says, now, which pods they hold.
_KNOWN = f"(node:gpus_allocated:sum and on (node) kube_node_labels unless on () {INVENTORY_IS_OLD})"
# If kube-state-metrics has lost sight of pods, the exporter still names them. But an exporter may also go on naming a
# pod that has gone, so its word counts only where Kubernetes shows no GPU pod at all, or cannot explain the work.
_CORDONED_AND_EMPTY = substitute(
    """
    group by (node) (
      kube_node_spec_unschedulable > 0 or kube_node_spec_taint{key="node.kubernetes.io/unschedulable"} > 0
    )
    and on (node) $known
    unless on (node) pod:gpus_allocated:sum{$users}
    unless on (node) (
      pod:gpu_share:ratio{$users}
      and on (node) (
        node:gpus_unrequested:sum > 0
        or node:gpus_allocated:sum and on () cluster:gpus_allocated:sum == 0
      )
      unless on (node) gpu:frozen:info
    )
    """,
    known=_KNOWN,
    users=f'pod!~"{names.CHECK_PREFIX}.*"',
)


def _set_aside(context: ClusterContext) -> str:
    branches = [labelled(_CORDONED_AND_EMPTY, "why", "cordoned")]
    if windows_in(context.fleet, context.name):
        branches.append(labelled(f"group by (node) ({IN_MAINTENANCE.name})", "why", "maintenance"))
    return first_of(branches)


# An alert on an event lasts for 20 minutes, so a node that is deleted soon after its drain would page again.
_OUT_OF_SERVICE = substitute(
    """
    group by (node, why) (
      node:gpu_set_aside:info
      or on (node) last_over_time(node:gpu_set_aside:info[$window]) unless on (node) $known
      or on (node) last_over_time(node:gpu_set_aside:info[30m]) $on_deleted_nodes
    )
    """,
    known=_KNOWN,
    on_deleted_nodes=ON_DELETED_NODES,
)


def _since(context: ClusterContext) -> str:
    """Only evidence that the node is back, or gone, ends its time. A gap in Kubernetes' data does not.

    The ledger must also have had the node an interval ago, since it may have come back after the rules above read it.
    """
    return substitute(
        """
        -1 * group by (node) (
          $last
          unless on (node) node:gpu_out_of_service:info
          unless on (node) (
            kube_node_labels unless on (node) ($known and on (node) node:gpus_allocated:sum offset $interval)
          )
          and on () kube_node_labels
        )
        or max by (node) ($last)
        or time() * group by (node) (node:gpu_out_of_service:info)
        """,
        last=f"last_over_time(node:gpu_out_of_service_since:max[{memory(context)}]) >= 0",
        known=_KNOWN,
    )


def _cases(test: TestContext) -> Iterator[AlertTest]:
    series, limit = 'node:gpu_out_of_service_seconds:max{node="node-0"}', test["days"] * DAY
    yield AlertTest("the node stays out", True, given={series: (limit / 2, 2 * limit)}, labels={"node": "node-0"})
    yield AlertTest("the node has not been out for long", False, given={series: (None, limit / 2)})


FORGOTTEN = Alert(
    "GPUNodeOutOfService",
    "A node has been out of service for days: in a `maintenance` window, or cordoned and without a GPU pod.",
    "warning",
    10 * MINUTE,
    "node:gpu_out_of_service_seconds:max > $days * 86400",
    thresholds={"days": Threshold(3, "For how many days a node may be out of service.", 0.01, 365)},
    labels=("node",),
    summary="GPU node {{ $labels.node }} is still out of service.",
    description="{{ $labels.node }} has been out of service for {{ $value | humanizeDuration }}, and its other "
    "alerts are quiet.",
    runbook=Runbook(
        means="The node was taken out for a repair that is taking long, or nobody has returned it.",
        affects="Everyone who queues for its pool. A new fault of the node raises no alert.",
        confirm='`node:gpu_out_of_service:info{node="NODE"}` says why it is out. `node:gpu_fault:info{node="NODE"}` '
        'and `gpu:awaits_reset:info{node="NODE"}` list what is still wrong with it. Its events may say who cordoned '
        "it:\n\n```sh\nkubectl describe node NODE\n```",
        act="If the node is repaired and has passed its diagnostics, run `kubectl uncordon NODE`, and end its window "
        "in the spec's `maintenance`. If it awaits a part, silence this alert until the part is due. If it will not "
        "come back, delete it from Kubernetes.",
    ),
    cases=_cases,
    dashboard="node",
)

PACK = Pack(
    "out-of-service",
    (
        *(DRAINED, IN_MAINTENANCE, FORGOTTEN),
        SimSetup(lambda context, sim: sim.derived_states.insert(0, _evicted)),
        KubeLabels("nodes", selector_labels),
        Record(
            "node:gpu_set_aside:info",
            "1 for each node that present data shows to be out of service, with `why`.",
            _set_aside,
            lambda context: 0,
        ),
        Record(
            names.OUT_OF_SERVICE,
            "1 for each node that is out of service. `why` is `maintenance` during its window, and `cordoned` while it "
            "is cordoned and holds no GPU pod. It outlasts five minutes without Kubernetes' data, and a node's "
            "deletion by 30 minutes.",
            _OUT_OF_SERVICE,
            lambda context: 0,
        ),
        Record(
            "node:gpu_out_of_service_since:max",
            "When the node went out of service, as a Unix time. Its last value, as the node returns, is -1.",
            _since,
            lambda context: 0,
            reads_itself=True,
        ),
        Record(
            "node:gpu_out_of_service_seconds:max",
            "For how long the node has been out of service.",
            f"time() - node:gpu_out_of_service_since:max and on (node) {names.OUT_OF_SERVICE}",
            lambda context: 0,
        ),
    ),
    problems=window_problems,
)
