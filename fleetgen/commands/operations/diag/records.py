"""A node's record of its last checks: labels for the dashboards, and an annotation that says what they stand for."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass

from fleetgen import names
from fleetgen.commands.operations.cluster import KubeClient, KubeObject
from fleetgen.commands.operations.diag.jobs import seconds
from fleetgen.commands.operations.diag.request import CheckRequest
from fleetgen.commands.operations.diag.verdicts import DIAG, FAILED, PASSED, CheckVerdict, NodeVerdict, Verdict

ANNOTATION = "fleetgen/last-check"


@dataclass(frozen=True)
class LastCheck:
    verdict: str
    started: int  # Unix seconds
    outage: str  # see `outage_of`
    summary: str
    level: int = 0
    communication: bool = False
    jobs: str = ""  # the UIDs of the Jobs whose results it reports
    by: str = ""  # the person who checked the node, where no Job did

    def answer(self, node: KubeObject, request: CheckRequest, since: float) -> NodeVerdict | None:
        """The verdict, if it makes a new run needless: a person's word, or a pass of all that the request asks."""
        if self.started < int(since) or self.outage != outage_of(node):
            return None
        enough = self.by or (self.level >= request.level and (self.communication or len(request.checks) == 1))
        name = node["metadata"]["name"]
        if self.verdict == PASSED and enough:
            return NodeVerdict(name, (CheckVerdict(DIAG, PASSED, notes=(f"From the node's record: {self.summary}",)),))
        if self.verdict == FAILED and self.by:
            return NodeVerdict(name, (CheckVerdict(DIAG, FAILED, reasons=(self.summary,)),))
        return None


def outage_of(node: KubeObject) -> str:
    """Text that changes when the node reboots or is cordoned anew, after which an earlier result says nothing."""
    return " ".join([node.get("status", {}).get("nodeInfo", {}).get("bootID", ""), *_cordon_times(node)])


def outage_began(node: KubeObject) -> int:
    """When the node was last cordoned or became Ready, as after a reboot, in Unix seconds. 0 if it does not say."""
    conditions = node.get("status", {}).get("conditions", ())
    ready = [entry.get("lastTransitionTime") for entry in conditions if entry["type"] == "Ready"]
    return max(map(seconds, filter(None, [*_cordon_times(node), *ready])), default=0)


def _cordon_times(node: KubeObject) -> list[str]:
    taints = node.get("spec", {}).get("taints", ())
    return [taint.get("timeAdded", "") for taint in taints if taint["key"] == "node.kubernetes.io/unschedulable"]


def last_check(node: KubeObject) -> LastCheck | None:
    try:
        found = LastCheck(**json.loads(node["metadata"].get("annotations", {})[ANNOTATION]))
    except (KeyError, TypeError, ValueError):
        return None
    kinds = {"started": int, "level": int, "communication": bool}
    return found if all(isinstance(value, kinds.get(key, str)) for key, value in asdict(found).items()) else None


def write(client: KubeClient, node: str, record: LastCheck, runs: Mapping[str, tuple[Verdict, int]]) -> None:
    """Records each check's verdict and time in one request, so that no reader sees a part of them."""
    labels: dict[str, str] = {}
    for check, (verdict, time) in runs.items():
        labels |= dict(zip(names.check_labels(check), (verdict, str(time)), strict=True))
    client.patch(
        "nodes", node, {"metadata": {"labels": labels, "annotations": {ANNOTATION: json.dumps(asdict(record))}}}
    )
