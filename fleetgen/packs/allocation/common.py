"""Which pods form a job: the labels that name one, and the queries and simulator helpers that use them."""

from __future__ import annotations

from fleetgen.model import ClusterContext, SimCard, SimNode, SimPod
from fleetgen.model.queries import newest
from fleetgen.model.simulation import SimObject
from fleetgen.packs.sources.training.keys import own_job_label

JOBSET = "jobset.sigs.k8s.io/jobset-name"
# The labels whose values together name a job. A plain Job comes last, since a JobSet's pods have its label too.
_JOB_LABELS = {
    "jobset": (JOBSET,),
    "kubeflow": ("training.kubeflow.org/job-name",),
    "ray": ("ray.io/cluster",),
    "leaderworkerset": ("leaderworkerset.sigs.k8s.io/name", "leaderworkerset.sigs.k8s.io/group-index"),
    "volcano": ("volcano.sh/job-name",),
    "kueue": ("kueue.x-k8s.io/pod-group-name",),
    "job": ("batch.kubernetes.io/job-name",),
}
WORKLOAD = "namespace, workload"


def job_labels(context: ClusterContext) -> dict[str, tuple[str, ...]]:
    """The pod labels that name a job, by kind of job and in order of precedence. None without `sources.training`."""
    if (own := own_job_label(context)) is None:
        return {}
    return ({"custom": (own,)} if own else {}) | _JOB_LABELS


def with_workload(of_pods: str, matcher: str = "") -> str:
    """Adds the `workload` label to a query's series of pods. `matcher` limits the workloads."""
    members = newest(f"pod:gpu_workload:info{matcher}", "namespace, pod", "workload")
    return f"{of_pods}\n* on (namespace, pod) group_left (workload) {members}"


def is_rank(pod: SimObject | None) -> bool:
    """Whether this is a simulated pod of a training job."""
    return isinstance(pod, SimPod) and pod.state.get("workload") == "training"


def runs_rank(sim_object: SimObject) -> bool:
    """Whether a simulated node or card works for a training job."""
    if isinstance(sim_object, SimCard):
        return any(is_rank(unit.holder) for unit in sim_object.units)
    return isinstance(sim_object, SimNode) and any(runs_rank(card) for card in sim_object.cards)
