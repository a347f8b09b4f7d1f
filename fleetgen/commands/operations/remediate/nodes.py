"""What a Node object says: how far its remediation has come, whose its cordon is, and whether another tool holds it."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Collection
from dataclasses import dataclass

from fleetgen import names
from fleetgen.commands.operations.cluster import FIELD_MANAGER, KubeObject
from fleetgen.commands.operations.remediate.plan import Repair, return_time
from fleetgen.commands.operations.remediate.records import from_data

ANNOTATION = "fleetgen/remediation-progress"
STEPS = ("cordon", "drain", "repair", "verify", "return", "done")

# The keys of the labels, annotations and taints by which other tools hold a node.
_HOLDERS = {
    "medik8s.io/remediation": "medik8s",
    "medik8s.io/drain": "medik8s",
    "weave.works/kured-reboot-in-progress": "kured",
    "karpenter.sh/disrupted": "Karpenter",
    "ToBeDeletedByClusterAutoscaler": "the cluster autoscaler",
    "node.kubernetes.io/out-of-service": "whoever fenced it",
}


@dataclass(frozen=True)
class Progress:
    """The state of a node's remediation. It is written in one patch with each change, so no kill can part them."""

    plan: str
    plan_made: int
    approver: str
    faults: tuple[str, ...]
    repair: Repair
    step: str = "cordon"  # the next one
    since: int = 0  # when the last change was made
    own_cordon: bool = False
    cordoned_at: int = 0
    load: tuple[str, ...] = ()  # the UIDs of its GPU pods at the cordon or, if it had none, of its other pods
    boot: str = ""  # the boot in which the node was cordoned, and then the one in which it was drained
    checks_from: int = 0  # no check that began earlier counts
    checking: bool = False  # its faults had cleared, and its checks have begun
    # The last change, as it goes to the audit file and the node's Events.
    serial: int = 0
    reason: str = ""
    message: str = ""

    def text(self) -> str:
        return json.dumps(dataclasses.asdict(self))


@dataclass(frozen=True)
class NodeView:
    data: KubeObject

    @property
    def metadata(self) -> KubeObject:
        return dict(self.data["metadata"])

    @property
    def name(self) -> str:
        return str(self.metadata["name"])

    @property
    def created(self) -> str:
        return str(self.metadata.get("creationTimestamp", ""))

    @property
    def labels(self) -> dict[str, str]:
        return self.metadata.get("labels") or {}

    @property
    def labelled(self) -> bool:
        return names.REMEDIATION_LABEL in self.labels

    @property
    def cordoned(self) -> bool:
        return bool(self.data.get("spec", {}).get("unschedulable"))

    @property
    def ready(self) -> bool:
        return self._condition("Ready")

    @property
    def boot(self) -> str:
        return self._info("bootID")

    @property
    def system_uuid(self) -> str:
        return self._info("systemUUID")

    @property
    def returned(self) -> int | None:
        return return_time(self.labels.get(names.RETURNED_LABEL, ""))

    def _info(self, key: str) -> str:
        return str(self.data.get("status", {}).get("nodeInfo", {}).get(key, ""))

    def _condition(self, kind: str) -> bool:
        conditions = self.data.get("status", {}).get("conditions") or ()
        return any(entry.get("type") == kind and entry.get("status") == "True" for entry in conditions)

    def progress(self) -> Progress | None:
        """Raises ValueError if the annotation is not as fleetgen wrote it."""
        if (text := (self.metadata.get("annotations") or {}).get(ANNOTATION)) is None:
            return None
        progress = from_data(Progress, json.loads(text))
        if progress.step not in STEPS:
            raise ValueError(f"`{progress.step}` is no step.")
        return progress

    def has_own_cordon(self, progress: Progress) -> bool:
        """The server notes who set each field, which shows a cordon that was lifted and set again between two runs."""
        setters = {
            entry.get("manager")
            for entry in self.metadata.get("managedFields") or ()
            if "f:unschedulable" in entry.get("fieldsV1", {}).get("f:spec", {})
        }
        return self.cordoned and progress.own_cordon and setters <= {FIELD_MANAGER}

    def holder(self, more_keys: Collection[str]) -> str:
        """Who else is at work on the node and how that shows, or nothing."""
        taints = (taint.get("key", "") for taint in self.data.get("spec", {}).get("taints") or ())
        for key in (*self.labels, *(self.metadata.get("annotations") or ()), *taints):
            if key in _HOLDERS or key in more_keys:
                return f"{_HOLDERS.get(key, 'someone else')} (`{key}`)"
            if key.endswith("/cordon-by") and self.cordoned:  # NVSentinel, whose prefix is a setting
                return f"{self.labels.get(key, 'NVSentinel')} (`{key}`)"
        return "draino (`DrainScheduled`)" if self._condition("DrainScheduled") else ""
