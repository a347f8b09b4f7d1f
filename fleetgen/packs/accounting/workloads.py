"""Alerts for a pod's owner: the pod cannot get its GPUs, or has nearly filled their memory."""

from __future__ import annotations

from fleetgen.durations import MINUTE
from fleetgen.model import Alert, AlertTest, Fault, Pack, Runbook, Threshold
from fleetgen.model.queries import HOLDER
from fleetgen.packs.common import POD_LOG

UNSCHEDULABLE = Fault(
    "unschedulable-pod", "pod", {"unschedulable": True}, "The pod is back in the queue, and fits nowhere."
)
GATED = Fault("gated-pod", "pod", {"unschedulable": True, "gated": True}, "A queue holds the pod back.")
FULL = Fault("memory-full", "pod", {"memory": 0.995}, "The pod fills its GPUs' memory.")

POD_UNSCHEDULABLE = Alert(
    "GPUPodUnschedulable",
    "A pod that asks for GPUs fits on no node. A pod that a scheduling gate holds back in a queue does not count.",
    "warning",
    15 * MINUTE,
    """
    (
      pod:gpus_pending:sum
      and on (namespace, pod) kube_pod_status_unschedulable == 1
      unless on (namespace, pod) kube_pod_status_reason{reason="SchedulingGated"} == 1
    )
    * on (namespace) group_left (team) $teams
    """,
    labels=HOLDER,
    summary="{{ $labels.namespace }}/{{ $labels.pod }} cannot get its GPUs.",
    description="No node can take the pod, which asks for {{ $value | humanize }} GPUs.",
    runbook=Runbook(
        means="No node has enough free GPUs of the kind that the pod asks for, and also suits its CPU, "
        "memory and tolerations. Before v2.19, kube-state-metrics reports a pod that waits behind a scheduling gate "
        "in the same way, and such a pod raises this alert too.",
        affects="This pod, and the rest of its job, which may hold GPUs while it waits.",
        confirm="The pod's events give the scheduler's reasons, and `node:gpus_free:sum > 0` shows where GPUs are "
        "free. If the second command prints a gate, the pod only waits its turn in a queue.\n\n```sh\n"
        "kubectl describe pod -n NAMESPACE POD\n"
        "kubectl get pod -n NAMESPACE POD -o jsonpath='{.spec.schedulingGates}'\n```",
        act="Correct a request that no node can meet. If the fleet is full or its free cards are scattered, "
        "free the team's idle GPUs, or ask the platform team for capacity.",
    ),
    cases=lambda test: (
        AlertTest("the pod fits on no node", True, (UNSCHEDULABLE,)),
        AlertTest("a queue holds the pod back", False, (GATED,)),
    ),
    owner="team",
    dashboard="researcher",
)
MEMORY_NEARLY_FULL = Alert(
    "GPUMemoryNearlyFull",
    "The memory of a pod's card, or of its partition of a card, is nearly full.",
    "info",
    15 * MINUTE,
    """
    max by ($pod) (pod:gpu_share:ratio ^ 0 * on ($device) group_left () (device:gpu_memory_used:ratio > $share))
    * on (namespace) group_left (team) $teams
    """,
    thresholds={
        "share": Threshold(
            0.98, "The share of the GPU memory that is in use. Inference servers often take 90% by design.", 0.6, 0.998
        )
    },
    labels=("node", *HOLDER),
    summary="The GPU memory of {{ $labels.namespace }}/{{ $labels.pod }} is nearly full.",
    description="{{ $value | humanizePercentage }} of the memory of one of the pod's GPUs is in use.",
    runbook=Runbook(
        means="The pod's next large allocation of GPU memory may fail. A framework that reserves all the memory when "
        "it starts also raises this alert.",
        affects="This pod and, on a time-sliced card, the other pods on that card.",
        confirm=POD_LOG,
        act="Lower the batch size or sequence length, or ask for a larger card. If the memory is reserved on purpose, "
        "switch this alert off for the team.",
    ),
    cases=lambda test: (
        AlertTest("the memory is full", True, (FULL.with_value(1.0),)),
        AlertTest("the memory has room", False, (FULL.with_value(0.9 * test["share"]),)),
    ),
    owner="team",
    dashboard="researcher",
    slow=True,
)

PACK = Pack("workloads", (UNSCHEDULABLE, GATED, FULL, POD_UNSCHEDULABLE, MEMORY_NEARLY_FULL))
