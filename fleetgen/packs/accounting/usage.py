"""How each pod uses its GPUs, with the pod's team on every series.

A team's proxy adds the team to every selector, so a team's dashboard cannot join a pod to a card's series. These
records make that join beforehand. A `holder:` record has a series for each pod on each card or partition.
"""

from __future__ import annotations

from fleetgen.model import Pack, Record
from fleetgen.packs.common import holder_record
from fleetgen.promql.text import bracket, first_of, labelled, substitute

_WITH_TEAM = "* on (namespace) group_left (team) $teams"


def _requested() -> str:
    """Each GPU pod with its `state`. Kubernetes says why a pod waits only in an event, so the ledger works it out."""
    free = "node:gpus_free:sum"
    reasons = {
        "held by a scheduling gate": 'and on (namespace, pod) kube_pod_status_reason{reason="SchedulingGated"} == 1',
        "not tried by a scheduler yet": "unless on (namespace, pod) kube_pod_status_unschedulable == 1",
        "larger than any present node": "> on () group_left () (max(node:gpus_installed:sum) + 0.001)",
        "too few GPUs are free": f"> on () group_left () (sum({free}) + 0.001)",
        "free GPUs are scattered over nodes": f"> on () group_left () (max({free}) + 0.001)",
        "no node with free GPUs suits it": "",
    }
    waiting = [
        labelled(f"pod:gpus_pending:sum {condition}".strip(), "state", why) for why, condition in reasons.items()
    ]
    placed = labelled("pod:gpus_allocated:sum", "state", "placed")
    return f"{bracket(first_of([placed, *waiting], on='namespace, pod'))}\n{_WITH_TEAM}"


# The records are spread over several rule groups, so that Prometheus can evaluate them in parallel.
PACK = Pack(
    "pod-usage",
    (
        Record(
            "pod:gpus_requested:sum",
            "The GPUs that a pod holds or awaits, with its team. `state` is `placed`, or says why the pod waits.",
            _requested(),
            lambda context: context.pods,
        ),
        Record(
            "pod:team_gpus_stranded:sum",
            "The GPUs that a pod holds and does not use, with its team. A pod without telemetry has no series.",
            substitute(
                "(pod:gpus_stranded:sum and on ($pod) pod:gpu_activity:ratio)\n$with_team", with_team=_WITH_TEAM
            ),
            lambda context: context.measured_pods,
            slow=True,
            optional=True,
        ),
        Record(
            "pod:team_gpus_idle:sum",
            "A pod's idle GPUs, with its team. A pod that has none has no series.",
            f"(pod:gpus_idle:sum > 0)\n{_WITH_TEAM}",
            lambda context: 0,
            slow=True,
        ),
        Record(
            "holder:gpu_share:ratio",
            "The share of a physical card that a pod holds, for each card or partition that it is on, with its team.",
            f"(pod:gpu_share:ratio and on ($pod) pod:gpus_allocated:sum)\n{_WITH_TEAM}",
            lambda context: context.measured_pods,
            group="usage-activity",
            slow=True,
            optional=True,
        ),
        holder_record(
            "gpu_power_of_limit:ratio",
            "The power draw of each card that a pod is on, as a share of the card's limit. "
            "On a shared card it includes other pods' work.",
            "gpu:power_of_limit:ratio",
            "usage-activity",
            lambda pool: any("power_limit" not in model.lacks for model in pool.models),
            on="$card",
        ),
        holder_record(
            "gpu_memory_used:ratio",
            "The share of memory in use on each card or partition that a pod is on.",
            "device:gpu_memory_used:ratio",
            "usage-data",
            lambda pool: any("framebuffer" not in model.lacks for model in pool.models),
        ),
    ),
    group="usage",
)
