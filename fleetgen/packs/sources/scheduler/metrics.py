"""The schedulers' metrics, with their simulation and its fault."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from fleetgen.model import ClusterContext, Fault, Metric, Sample, SimTarget
from fleetgen.model.metrics import Kind
from fleetgen.packs.sources.absence import omission_fault, omittable
from fleetgen.packs.sources.scheduler.keys import KAI, KUEUE, VOLCANO, Scheduler, gpu_resources, schedulers_in_use

STALLED = Fault(
    "queue-stalled", "cluster", {"queue_used": 0.1, "queue_pending": 7}, "Jobs wait in a queue that has quota."
)
PROPORTION = Fault(
    "volcano-without-quotas",
    "cluster",
    {"volcano_proportion": True},
    "Volcano's queues deserve only what they ask for.",
)
OMISSIONS = {
    scheduler.source: omission_fault(scheduler.source, metric, on="cluster")
    for scheduler, metric in (
        (KUEUE, "kueue_cluster_queue_nominal_quota"),
        (KAI, "kai_queue_deserved_gpus"),
        (VOLCANO, "volcano_queue_deserved_scalar_resources"),
    )
}
_SIMULATED_QUOTA = 16
_Reading = Callable[[Mapping[str, Any]], float | None]  # of a simulated cluster's state; None for no series


def fault_scheduler(context: ClusterContext) -> Scheduler:
    """The scheduler whose first queue the simulated fault hits: one that reports waiting jobs, if any does."""
    return min(schedulers_in_use(context), key=lambda scheduler: "pending" not in scheduler.queries)


def _metric(
    scheduler: Scheduler, name: str, value: _Reading, kind: Kind = "gauge", *, of_gpus: bool = False, **labels: str
) -> Metric:
    """A metric of each queue. One queue for each team is assumed, and a simulated stall hits the first."""

    def resources(context: ClusterContext) -> list[dict[str, str]]:
        return [{"resource": resource} for resource in gpu_resources(context)] if of_gpus else [{}]

    def simulate(target: SimTarget) -> Iterator[Sample]:
        cluster = target.sim.control.state
        for index in range(target.context.teams):
            stalls = index == 0 and scheduler is fault_scheduler(target.context)
            reading = value(cluster if stalls else {key: cluster[key] for key in cluster.keys() - STALLED.sets.keys()})
            if reading is not None:
                for resource in resources(target.context):
                    yield {scheduler.queue: f"queue-{index}", **labels, **resource}, reading

    names = (scheduler.queue, *labels, *(["resource"] if of_gpus else []))
    return Metric(
        name, scheduler.source, names, lambda context: context.teams * len(resources(context)), simulate, kind
    )


def _volcano_gpus(name: str, gpus: _Reading) -> Metric:
    """One of Volcano's gauges of a queue's GPUs, which it counts in thousandths."""

    def value(state: Mapping[str, Any]) -> float | None:
        return None if (whole := gpus(state)) is None else 1000 * whole

    return _metric(VOLCANO, f"volcano_queue_{name}_scalar_resources", value, of_gpus=True)


def _used(state: Mapping[str, Any]) -> float:
    return _SIMULATED_QUOTA * float(state.get("queue_used", 0.75))


def _pending(state: Mapping[str, Any]) -> float:
    return float(state.get("queue_pending", 0))


METRICS = tuple(
    omittable(
        _metric(KUEUE, "kueue_pending_workloads", _pending, status="active", replica_role="leader"),
        _metric(
            KUEUE,
            "kueue_cluster_queue_nominal_quota",
            lambda state: _SIMULATED_QUOTA,
            flavor="default",
            replica_role="leader",
            of_gpus=True,
        ),
        _metric(
            KUEUE,
            "kueue_cluster_queue_resource_usage",
            _used,
            flavor="default",
            replica_role="leader",
            of_gpus=True,
        ),
        _metric(KUEUE, "kueue_admission_wait_time_seconds_sum", lambda state: 0.9, "counter"),
        _metric(KUEUE, "kueue_admission_wait_time_seconds_count", lambda state: 0.01, "counter"),
        _metric(KAI, "kai_queue_deserved_gpus", lambda state: _SIMULATED_QUOTA),
        _metric(KAI, "kai_queue_allocated_gpus", _used),
        _metric(VOLCANO, "volcano_queue_pod_group_pending_count", _pending),
        _metric(VOLCANO, "volcano_queue_pod_group_inqueue_count", lambda state: 0),
        _volcano_gpus("deserved", lambda state: _used(state) if state.get("volcano_proportion") else _SIMULATED_QUOTA),
        _volcano_gpus("real_capacity", lambda state: None if state.get("volcano_proportion") else _SIMULATED_QUOTA),
        _volcano_gpus("allocated", _used),
        _volcano_gpus("request", _used),
    )
)
