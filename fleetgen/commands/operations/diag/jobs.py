"""A check's Job, and how far it has come."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from fleetgen import names
from fleetgen.commands.operations.cluster import KubeObject
from fleetgen.commands.operations.diag.request import CheckRequest
from fleetgen.commands.operations.diag.suites import SUITES
from fleetgen.commands.operations.diag.verdicts import DIAG, NCCL
from fleetgen.durations import DAY, MINUTE

JOBS = "jobs.batch"
CHECK_LABEL = "fleetgen/check"
SETTINGS = "fleetgen/settings"  # a digest of the Job's spec
TIME_TO_START = 5 * MINUTE  # for a pod to be made and placed, and for a registry to recover

_HOPELESS = ("InvalidImageName", "ErrImageNeverPull")
_STARTING = ("ContainerCreating", "PodInitializing")


def objects_for(check: str, node: str, request: CheckRequest) -> list[KubeObject]:
    """What a check creates. The Job comes last. Its name is always the same, so that a node cannot get two."""
    part = SUITES[request.vendor].pod(check, request)
    labels = {CHECK_LABEL: check, "app.kubernetes.io/managed-by": "fleetgen"}
    placement: KubeObject = {"nodeName": node}
    if "resourceClaims" in part.spec:  # only the scheduler allocates a claim
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
        placement = {"affinity": {"nodeAffinity": required}}
    secrets = {"imagePullSecrets": [{"name": name} for name in request.pull_secrets]} if request.pull_secrets else {}
    pod = {
        **placement,
        "tolerations": [{"operator": "Exists"}],
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        **secrets,
        **part.spec,
    }
    annotations = {"annotations": dict(part.annotations)} if part.annotations else {}
    spec = {
        "backoffLimit": 0,  # a second try could pass where the first had failed
        "activeDeadlineSeconds": part.deadline,
        "ttlSecondsAfterFinished": 7 * DAY,
        "template": {"metadata": {"labels": labels, **annotations}, "spec": pod},
    }
    metadata = {
        "name": names.object_name("check", check, node),
        "namespace": request.namespace,
        "labels": dict(labels),
        "annotations": {SETTINGS: names.digest(json.dumps(spec, sort_keys=True))},
    }
    return [*part.needs, {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}]


def is_check(item: KubeObject) -> bool:
    """Whether a Job or a pod is one of those that test a node's cards."""
    return item["metadata"].get("labels", {}).get(CHECK_LABEL) in (DIAG, NCCL)


def is_over(pod: KubeObject) -> bool:
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def belongs_to(pod: KubeObject, job: KubeObject) -> bool:
    return any(owner.get("uid") == job["metadata"]["uid"] for owner in pod["metadata"].get("ownerReferences", ()))


def seconds(timestamp: str) -> int:
    return int(datetime.fromisoformat(timestamp.replace("Z", "+00:00")).timestamp())


@dataclass(frozen=True)
class JobEnd:
    """How a Job ended: with a pod whose container ran, or else with the reason why none did."""

    pod: str = ""
    exit_status: int | None = None
    finished: int | None = None
    reason: str = ""
    stuck: bool = False  # the Job is still active, and could start its pod at any later time


def end_of(job: KubeObject, pods: Sequence[KubeObject], age: float) -> JobEnd | None:
    """How the Job with these pods ended, or None if it may still give a result. `age` is in seconds."""
    waiting = (
        None if pods else "The Job has no pod. Its namespace must admit privileged pods, and its runtime class exist."
    )
    for pod in pods:
        status, name = pod.get("status", {}), pod["metadata"]["name"]
        state: KubeObject = next((entry.get("state", {}) for entry in status.get("containerStatuses", ())), {})
        if ended := state.get("terminated"):
            if ended.get("reason") in ("StartError", "ContainerCannotRun", "ContainerStatusUnknown"):
                return JobEnd(reason=_said("The container did not run", ended))
            return JobEnd(name, ended["exitCode"], seconds(ended["finishedAt"]) if ended.get("finishedAt") else None)
        if is_over(pod):
            return JobEnd(reason=_said("The pod ended without a result", status))
        if (held := state.get("waiting")) and held.get("reason") not in _STARTING:
            waiting = _said(f"The image {pod['spec']['containers'][0]['image']} did not start", held)
            if held.get("reason") in _HOPELESS:
                return JobEnd(reason=waiting, stuck=True)
        for condition in status.get("conditions", ()):
            if (condition["type"], condition["status"]) == ("PodScheduled", "False"):
                waiting = _said("The pod was not placed on the node", condition)
    for condition in job.get("status", {}).get("conditions", ()):
        if condition["type"] in ("Complete", "Failed") and condition["status"] == "True":
            return JobEnd(reason=_said("The Job ended, and left no pod with a result", condition))
    if waiting and age > TIME_TO_START:
        return JobEnd(reason=waiting, stuck=True)
    if age > job["spec"].get("activeDeadlineSeconds", DAY) + TIME_TO_START:
        return JobEnd(reason="The Job has passed its deadline, and the node has not stopped it.", stuck=True)
    return None


def _said(what: str, status: KubeObject) -> str:
    return ": ".join(filter(None, (what, status.get("reason"), status.get("message")))).rstrip(".") + "."
