"""What each pod does with what it holds, with its team on every series.

A team's proxy puts the team into every selector, so its dashboard cannot join a pod to a card's series. These records
do that beforehand. `holder:` has a series for each pod on each card or MIG instance.
"""

from __future__ import annotations

from fleetgen.model import ClusterContext, Pack, Record
from fleetgen.packs.common import holder_record
from fleetgen.promql.text import bracket, first_of, labelled, substitute

_WITH_TEAM = "* on (namespace) group_left (team) $teams"


def _requested() -> str:
    """Kubernetes gives the scheduler's reason only as an event, so it is worked out from the ledger."""
    free = "node:gpus_free:sum"
    reasons = {
        "held by a scheduling gate": 'and on (namespace, pod) kube_pod_status_reason{reason="SchedulingGated"} == 1',
        "not tried by a scheduler yet": "unless on (namespace, pod) kube_pod_status_unschedulable == 1",
        "larger than any present node": "> on () group_left () (max(node:gpus_installed:sum) + 0.001)",
        "too few GPUs are free": f"> on () group_left () (sum({free}) + 0.001)",
        "free GPUs are scattered over nodes": f"> on () group_left () (max({free}) + 0.001)",
        "no node with free GPUs suits it": "",
    }
    waiting = [labelled(f"pod:gpus_pending:sum {test}".strip(), "state", why) for why, test in reasons.items()]
    placed = labelled("pod:gpus_allocated:sum", "state", "placed")
    return f"{bracket(first_of([placed, *waiting], on='namespace, pod'))}\n{_WITH_TEAM}"


def _pods(context: ClusterContext) -> int:
    return context.pods


# Rules are spread over several groups, which Prometheus evaluates side by side.
PACK = Pack(
    "pod-usage",
    (
        Record(
            "pod:gpus_requested:sum",
            "The GPUs that a pod holds or awaits. `state` is `placed`, or says why it waits.",
            _requested(),
            _pods,
        ),
        Record(
            "pod:team_gpus_stranded:sum",
            "What a pod holds and does not use. A pod without telemetry has no series.",
            substitute(
                "(pod:gpus_stranded:sum and on ($pod) pod:gpu_activity:ratio)\n$with_team", with_team=_WITH_TEAM
            ),
            _pods,
        ),
        Record(
            "holder:gpu_share:ratio",
            "The share of a physical card that the pod holds here.",
            f"pod:gpu_share:ratio\n{_WITH_TEAM}",
            _pods,
            group="usage-activity",
        ),
        holder_record(
            "gpu_power_of_limit:ratio",
            "The whole card's power draw, of its limit.",
            "gpu:power_of_limit:ratio",
            "usage-activity",
            on="$card",
        ),
        holder_record(
            "gpu_memory_used:ratio",
            "The share of its memory that is in use.",
            "device:gpu_memory_used:ratio",
            "usage-data",
        ),
    ),
    group="usage",
)
