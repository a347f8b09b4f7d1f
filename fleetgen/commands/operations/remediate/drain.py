"""Which of a node's pods a drain evicts, and what each reply to an eviction means."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from fleetgen.commands.operations.cluster import KubeClient, KubeObject, KubernetesError
from fleetgen.commands.operations.diag import jobs, occupancy
from fleetgen.commands.operations.diag.request import CheckRequest
from fleetgen.commands.operations.remediate.plan import time_of

_CORDON_TAINT = "node.kubernetes.io/unschedulable"


@dataclass(frozen=True)
class NodePod:
    namespace: str
    name: str
    uid: str
    holds_gpus: bool
    owned: bool  # a controller will start it again
    terminating: bool

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


@dataclass(frozen=True)
class EvictionReply:
    """`blocked` may pass in time, and `refused` never does."""

    outcome: Literal["accepted", "gone", "blocked", "refused"]
    why: str = ""


def pods_to_drain(
    kube: KubeClient, node: str, gpu_pods: Collection[str], cordoned_at: int | None, checks: CheckRequest
) -> list[NodePod]:
    """The pods that must be gone for the node to be drained. `gpu_pods` are those that the ledger says hold GPUs."""
    found = []
    for pod in kube.list("pods", fields=f"spec.nodeName={node}"):
        metadata = pod["metadata"]
        owners = [owner.get("kind") for owner in metadata.get("ownerReferences") or () if owner.get("controller")]
        if (
            jobs.is_over(pod)  # it holds nothing, and its log is evidence
            or "DaemonSet" in owners
            or "kubernetes.io/config.mirror" in (metadata.get("annotations") or {})
            or jobs.CHECK_LABEL in (metadata.get("labels") or {})
        ):
            continue
        namespace, name = metadata["namespace"], metadata["name"]
        holds_gpus = f"{namespace}/{name}" in gpu_pods or any(occupancy.holdings(kube, pod, checks))
        if holds_gpus or cordoned_at is None or not _passed_the_cordon(pod, cordoned_at):
            terminating = "deletionTimestamp" in metadata
            found.append(NodePod(namespace, name, metadata["uid"], holds_gpus, bool(owners), terminating))
    return sorted(found, key=str)


def _passed_the_cordon(pod: KubeObject, cordoned_at: int) -> bool:
    """Whether the pod came after the cordon, which it tolerates. Evicting it would only bring another."""
    created = pod["metadata"].get("creationTimestamp")
    tolerates = any(
        entry.get("key", "") in ("", _CORDON_TAINT) and entry.get("effect", "") in ("", "NoSchedule")
        for entry in pod.get("spec", {}).get("tolerations") or ()
    )
    return tolerates and bool(created) and time_of(created) >= cordoned_at


def evict(kube: KubeClient, pod: NodePod) -> EvictionReply:
    """Asks once. Only a later list of the node's pods shows that the pod is gone."""
    try:
        kube.evict(pod.name, pod.namespace, pod.uid)
    except KubernetesError as error:
        if error.code in (404, 409):  # 409: another pod has its name now
            return EvictionReply("gone")
        if error.code == 429 or "NamespaceTerminating" in error.causes:
            return EvictionReply("blocked", error.causes.get("DisruptionBudget", error.message))
        if error.code == 500 and "more than one PodDisruptionBudget" in error.message:
            return EvictionReply("refused", error.message)
        raise
    return EvictionReply("accepted")
