"""Groups GPU pods into workloads. The pods of one job are one workload, and any other pod is a workload by itself."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from fleetgen import names
from fleetgen.model import ClusterContext, Fault, KubeLabels, Pack, Record, SimCluster, SimPod
from fleetgen.model.simulation import SimObject, SimSetup
from fleetgen.packs.allocation.common import JOBSET, is_rank, job_labels
from fleetgen.promql.text import bracket, first_of, labelled, quote, substitute

_HOLDERS = "group by ($pod) (pod:gpus_allocated:sum) * on (namespace) group_left (team) $teams"
_VACANT = "group by (node) (node:gpu_pool:info) unless on (node) pod:gpu_workload:info"


def _named_by(kind: str, keys: tuple[str, ...]) -> str:
    labels = [names.state_label(key) for key in keys]
    matchers = ", ".join(f'{label}!=""' for label in labels)
    joined = f'label_join(kube_pod_labels{{{matchers}}}, "workload", "-", {", ".join(map(quote, labels))})'
    return labelled(f"group by (namespace, pod, workload) ({joined})", "kind", kind)


def _workloads(context: ClusterContext) -> str:
    alone = labelled(f'label_join({_HOLDERS}, "workload", "", "pod")', "kind", "pod")
    if not (jobs := [_named_by(kind, keys) for kind, keys in job_labels(context).items()]):
        return alone
    template = """
        $holders
        * on (namespace, pod) group_left (workload, kind) topk by (namespace, pod) (1, $jobs)
        or on (namespace, pod)
        $alone
        """
    return substitute(template, holders=_HOLDERS, jobs=bracket(first_of(jobs, on="namespace, pod")), alone=alone)


def _job(pod: SimPod) -> tuple[str, str]:
    return pod.namespace, pod.state.get("job", pod.name)


def _failed_together(sim: SimCluster) -> Iterator[tuple[SimObject, Mapping[str, Any]]]:
    failed = {_job(pod) for pod in sim.pods if pod.phase == "Failed"}
    return ((pod, {"phase": "Failed"}) for pod in sim.pods if failed and _job(pod) in failed)


def _held_back(sim: SimCluster) -> Iterator[tuple[SimObject, Mapping[str, Any]]]:
    """A `ceiling` on a card, pod or node caps the activity of the whole job, whose other ranks poll as they wait."""
    ceilings: dict[SimPod, float] = {}
    for node in sim.nodes:
        for card in node.cards:
            for pod in filter(None, (unit.holder for unit in card.units)):
                limiting: list[SimObject] = [card, pod, node]
                if is_rank(pod):
                    limiting.append(sim.control)  # a cluster-wide ceiling, such as slow storage, slows only training
                ceilings[pod] = min(ceilings.get(pod, 1), *(each.state.get("ceiling", 1) for each in limiting))
    jobs: dict[tuple[str, str], list[SimPod]] = {}
    for pod in ceilings:
        jobs.setdefault(_job(pod), []).append(pod)
    for ranks in jobs.values():
        if (ceiling := min(ceilings[pod] for pod in ranks)) < 1:
            for pod in ranks:
                polls = len(ranks) > 1 and "ceiling" not in pod.state
                yield pod, {"activity": min(ceiling, pod.state["activity"]), **({"utilization": 1} if polls else {})}


def _set_up(context: ClusterContext, sim: SimCluster) -> None:
    for pod in sim.pods:
        if is_rank(pod):
            pod.labels[JOBSET] = pod.state.get("job", pod.name)
    if _held_back not in sim.derived_states:
        sim.derived_states += [_failed_together, _held_back]


PACK = Pack(
    "jobs",
    (
        Fault("job-failed", "pod", {"phase": "Failed"}, "The pod fails, and its job with it.", suits=is_rank),
        SimSetup(_set_up),
        KubeLabels("pods", lambda context: (key for keys in job_labels(context).values() for key in keys)),
        Record(
            "pod:gpu_workload:info",
            "1 for each pod that holds GPUs. `workload` is the name of its job if `sources.training` is on and finds "
            "one, and otherwise the pod's own.",
            _workloads,
            lambda context: context.pods,
        ),
        Record(
            "node:gpu_vacant:info",
            "1 for each GPU node on which no pod holds GPUs. The labels `namespace` and `workload` are empty.",
            labelled(labelled(_VACANT, "namespace", ""), "workload", ""),
            lambda context: 0,
            slow=True,
        ),
    ),
)
