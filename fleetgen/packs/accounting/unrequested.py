"""Cards that work for something that holds no GPU request, which the ledger must not count as free."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen.durations import MINUTE, format_duration
from fleetgen.model import Alert, AlertTest, ClusterContext, Fault, Pack, Record, Remedy, Runbook, SimCard, TestContext
from fleetgen.model.simulation import SimPod
from fleetgen.packs.allocation.providers import unless_unknown, untraced
from fleetgen.packs.common import POD_ENDED
from fleetgen.promql.text import bracket, substitute
from fleetgen.spec.allocation import DEVICE_PLUGIN

OUTSIDER = Fault(
    "used-without-request",
    "card",
    {"outside_activity": 0.8},
    "A process that no GPU request covers works on the card.",
    suits=lambda card: isinstance(card, SimCard) and not any(unit.holder for unit in card.units),
)
UNDERSTATED = Fault(
    "request-understated",
    "pod",
    {"listed_units": 1},
    "kube-state-metrics shows a request for only one of the pod's GPUs.",
    suits=lambda pod: isinstance(pod, SimPod) and max(pod.requests.values(), default=0) > 1,
)
_UNLISTED = Fault("request-gone", "pod", {"phase": "Succeeded", "lingers": True}, "The pod ends, and its work goes on.")

# A pod that has just ended still explains its devices, since the exporter's samples lag.
_REQUESTED = "last_over_time(pod:gpus_allocated:sum[$window])"
_NAMED = "last_over_time(pod:gpu_share:ratio[$window])"

# A partitioned card is left out, since its partitions speak for it.
_IN_USE = """
    group by ($device) (
      (
        (device:gpu_activity:ratio{GPU_I_ID=""} >= 0.05)
        or on ($card) (gpu:utilization:ratio >= 0.2)
        or on ($card) gpu:activity_contradicted:info{reads="idle"}
      )
      unless on ($card) slice:gpu_share:ratio
      or
      (device:gpu_activity:ratio{GPU_I_ID!=""} >= 0.05)
      or
      (
        pod:gpu_share:ratio
        unless on (namespace, pod) pod:gpus_allocated:sum
        unless on (namespace, pod) pod:gpus_pending:sum
        and on (namespace, pod) kube_pod_status_phase{phase="Running"} > 0
      )
    )
    """

# The devices on which the exporter names a pod. A frozen exporter's names are old.
_HELD = """
    (
      pod:gpu_share:ratio{GPU_I_ID=""} unless on ($card) slice:gpu_share:ratio
      or pod:gpu_share:ratio{GPU_I_ID!=""}
    )
    unless on ($card) gpu:frozen:info
    """
# What a pod holds beyond its request. It must be named on more devices than all its containers request units, so that
# a disagreement about the size of a replica or a partition does not count.
_BEYOND_REQUEST = """
    sum by ($pod) ($held) - on ($pod) $requested > 0
    and on ($pod) (
      count by ($pod) ($held)
      > sum by ($pod) (
        max by ($pod, container, resource) (
          kube_pod_container_resource_requests{$gpu_resource}
          or kube_pod_init_container_resource_requests{$gpu_resource}
        )
      )
    )
    and on ($pod) pod:gpus_allocated:sum
    """


def _unclaimed(context: ClusterContext) -> str:
    """The devices in use on which the exporter names no pod with a request, less what the unnamed requests explain.

    What a pod holds beyond its request counts too, in use or not.
    Each unit that the exporter places on no device explains one device, even if the unit is only a replica. An untraced
    pod may be on any device, so its node is not judged.
    """
    devices = substitute(
        """
        $in_use
        unless on ($device) ($named and on ($pod) $requested)
        """,
        in_use=substitute(_IN_USE),
        named=_NAMED,
        requested=_REQUESTED,
    )
    unclaimed = substitute(
        """
        round(
          sum by (node) (
            $devices * on ($device) group_left () $shares
            or $beyond_request
          )
          - on (node) (
            sum by (node) (
              clamp_min($requested - on ($pod) sum by ($pod) ($named), 0)
              or on ($pod) $requested
            )
            * on (node) node:gpu_replicas:max
            or on (node) 0 * group by (node) (node:gpu_pool:info)
          ),
          1e-9
        )
        > 0.001
        """,
        devices=bracket(devices),
        beyond_request=bracket(substitute(_BEYOND_REQUEST, held=substitute(_HELD), requested=_REQUESTED)),
        shares=bracket(
            "max by ($device) (slice:gpu_share:ratio)\nor group by ($card) (gpu:reporting:info)",
        ),
        named=_NAMED,
        requested=_REQUESTED,
    )
    if untraced(context):
        unclaimed += "\nunless on (node) last_over_time(pod:gpu_untraced:info[$window])"
    return unless_unknown(context, unclaimed)


def _lasting(context: ClusterContext) -> str:
    """The unclaimed GPUs, once they have been seen in more than one window's minutes of the last three windows.

    A sample stands until the next, so a sighting can seem longer by almost one of its own intervals.
    """
    return substitute(
        """
        max by (node) (last_over_time(node:gpu_unclaimed_use:sum[$window]))
        and on (node) count_over_time(node:gpu_unclaimed_use:sum[$three_windows:1m]) > $minutes
        """,
        three_windows=format_duration(3 * context.fleet.window),
        minutes=(context.fleet.window + context.slow_interval - 1) // MINUTE,
    )


def _cases(test: TestContext) -> Iterator[AlertTest]:
    window = test.context.fleet.window
    yield from (
        AlertTest(
            "a process works on a free card",
            True,
            (POD_ENDED, OUTSIDER),
            settle=2 * window,
            clears=20 * MINUTE + window,
        ),
        AlertTest("the request is missing for three minutes", False, (_UNLISTED,), lasts=3 * MINUTE),
    )
    if test.pool and test.pool.allocation is DEVICE_PLUGIN and test.pool.replicas == 1:
        yield AlertTest("a pod holds more than it requests", True, (UNDERSTATED,), settle=2 * window)


USED_WITHOUT_REQUEST = Alert(
    "GPUUsedWithoutRequest",
    "More cards or partitions work on a node than its pods' GPU requests explain, or the exporter names a pod on "
    "more of them than it requests. A replica explains one.",
    "warning",
    40 * MINUTE,
    "max by (node) (max_over_time(node:gpus_unrequested:sum[10m])) > 0",
    labels=("node",),
    summary="GPUs on {{ $labels.node }} are in use without a request.",
    description="{{ $value | humanize }} GPUs on {{ $labels.node }} are used by something for which Kubernetes shows "
    "no GPU request. They count as unavailable, and nobody is billed for them.",
    runbook=Runbook(
        means="Something reaches the node's GPUs without asking Kubernetes for them: a process on the host, a "
        "privileged container, a process that outlived its pod, or a pod that gets its GPUs through Dynamic Resource "
        "Allocation in a pool that lacks `allocation: dra`. If the exporter sees a pod on more devices than it "
        "requests, kube-state-metrics may have lost the request of one of its containers.",
        affects="The scheduler may still give these GPUs to a pod, which then competes for their memory and time.",
        confirm='`device:gpu_activity:ratio{node="NODE"} > 0.05` lists the cards and partitions that work, '
        '`pod:gpu_share:ratio{node="NODE"}` the pods that the exporter sees on them, and '
        '`pod:gpus_allocated:sum{node="NODE"}` the pods that have a request. This lists all of the node\'s pods:\n\n'
        "```sh\nkubectl get pods -A -o wide --field-selector spec.nodeName=NODE\n```",
        act="Give the workload a GPU request, or stop it. Until then, `kubectl cordon NODE` keeps new pods off the "
        "node. If the pool's GPUs are handed out this way on purpose, switch this alert off for the pool.",
    ),
    remedy=Remedy("investigate"),
    cases=_cases,
    dashboard="node",
    group="workloads",
)

PACK = Pack(
    "unrequested",
    (
        OUTSIDER,
        UNDERSTATED,
        Record(
            "node:gpu_unclaimed_use:sum",
            "GPUs that are in use at this moment with no request to explain it. No series while there are none.",
            _unclaimed,
            lambda context: 0,
            slow=True,
        ),
        Record(
            "node:gpus_unrequested:sum",
            "GPUs that have worked for over five minutes for something with no GPU request on the node, or that the "
            "exporter attributes to a pod beyond its request. No series while there are none.",
            _lasting,
            lambda context: 0,
        ),
        USED_WITHOUT_REQUEST,
    ),
    group="ledger",
)
