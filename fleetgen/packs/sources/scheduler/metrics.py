"""The schedulers' metrics, with their simulation and its fault."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from fleetgen.model import ClusterContext, Fault, Metric, Sample, SimTarget
from fleetgen.model.metrics import Kind
from fleetgen.packs.sources.scheduler.keys import GPU_RESOURCES, KAI, KUEUE, VOLCANO, Scheduler, schedulers_in_use

STALLED = Fault(
    "queue-stalled", "cluster", {"queue_used": 0.1, "queue_pending": 7}, "Jobs wait in a queue that has quota."
)
_SIMULATED_QUOTA = 16
_SIMULATED_RESOURCE = GPU_RESOURCES[0]


def fault_scheduler(context: ClusterContext) -> Scheduler:
    """The scheduler whose first queue the simulated fault hits: one that reports waiting jobs, if any does."""
    return min(schedulers_in_use(context), key=lambda scheduler: "pending" not in scheduler.queries)


def _metric(
    scheduler: Scheduler, name: str, value: Callable[[Mapping[str, Any]], float], kind: Kind = "gauge", **labels: str
) -> Metric:
    """A metric of each queue. One queue for each team is assumed, and a simulated fault hits the first."""

    def simulate(target: SimTarget) -> Iterator[Sample]:
        for index in range(target.context.teams):
            takes_faults = index == 0 and scheduler is fault_scheduler(target.context)
            state = target.sim.control.state if takes_faults else {}
            yield {scheduler.queue: f"queue-{index}", **labels}, value(state)

    return Metric(name, scheduler.source, (scheduler.queue, *labels), lambda context: context.teams, simulate, kind)


def _used(state: Mapping[str, Any]) -> float:
    return _SIMULATED_QUOTA * float(state.get("queue_used", 0.75))


def _pending(state: Mapping[str, Any]) -> float:
    return float(state.get("queue_pending", 0))


METRICS = (
    _metric(KUEUE, "kueue_pending_workloads", _pending, status="active"),
    _metric(
        KUEUE,
        "kueue_cluster_queue_nominal_quota",
        lambda state: _SIMULATED_QUOTA,
        flavor="default",
        resource=_SIMULATED_RESOURCE,
    ),
    _metric(KUEUE, "kueue_cluster_queue_resource_usage", _used, flavor="default", resource=_SIMULATED_RESOURCE),
    _metric(KUEUE, "kueue_admission_wait_time_seconds_sum", lambda state: 0.9, "counter"),
    _metric(KUEUE, "kueue_admission_wait_time_seconds_count", lambda state: 0.01, "counter"),
    _metric(KAI, "kai_queue_deserved_gpus", lambda state: _SIMULATED_QUOTA),
    _metric(KAI, "kai_queue_allocated_gpus", _used),
    _metric(VOLCANO, "volcano_queue_pod_group_pending_count", _pending),
    _metric(VOLCANO, "volcano_queue_pod_group_inqueue_count", lambda state: 0),
    _metric(
        VOLCANO,
        "volcano_queue_deserved_scalar_resources",
        lambda state: 1000 * _SIMULATED_QUOTA,
        resource=_SIMULATED_RESOURCE,
    ),
    _metric(
        VOLCANO,
        "volcano_queue_allocated_scalar_resources",
        lambda state: 1000 * _used(state),
        resource=_SIMULATED_RESOURCE,
    ),
)
