"""A repair plan: all that an approver reads, and all that applying it needs. Times and durations are text."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import UTC, datetime

from fleetgen.commands.operations.diag.request import CheckRequest
from fleetgen.spec.sections.remediation import RemediationPolicy

AWAITS_RESET = "awaits a reset"  # a fault that has a record and no alert


def time_text(seconds: float) -> str:
    return datetime.fromtimestamp(int(seconds), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def time_of(text: str) -> int:
    return int(datetime.fromisoformat(text).timestamp())


def return_time(label: str) -> int | None:
    """The Unix seconds in the label that a return leaves, which anyone can edit."""
    return int(label) if label.isdecimal() and len(label) <= 10 else None


@dataclass(frozen=True)
class FaultEvidence:
    fault: str
    means: str
    labels: dict[str, str]
    seen_for: str
    runbook: str


@dataclass(frozen=True)
class LostJob:
    """A job that ends if its pods on the node are evicted."""

    job: str
    team: str
    age: str
    gpus_here: float
    pods_here: tuple[str, ...]  # each as namespace/name
    other_ranks: tuple[str, ...]
    let_finish: bool


@dataclass(frozen=True)
class Repair:
    """What a person does to the drained node, and the checks that return it."""

    actions: tuple[str, ...]
    otherwise: tuple[str, ...]  # if the fault stays or comes back
    checks: tuple[str, ...]


@dataclass(frozen=True)
class PlannedNode:
    node: str
    pool: str
    created: str
    cordoned: bool
    notes: tuple[str, ...]
    evidence: tuple[FaultEvidence, ...]  # none for a node that is under way, and whose faults no longer show
    jobs_lost: tuple[LostJob, ...]
    steps: dict[str, str]
    repair: Repair

    @property
    def faults(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(entry.fault for entry in self.evidence))

    @property
    def pods(self) -> tuple[str, ...]:
        return tuple(pod for job in self.jobs_lost for pod in job.pods_here)


@dataclass(frozen=True)
class KnownNode:
    """A node by which the plan's cluster is recognized."""

    node: str
    created: str
    system_uuid: str  # empty if Prometheus does not have it


@dataclass(frozen=True)
class PoolFacts:
    min_nodes: int
    checks: CheckRequest
    how_to_reset: str  # Markdown, with NODE for the node's name


@dataclass(frozen=True)
class RepairPlan:
    fleet: str
    cluster: str
    made: str  # by Prometheus' clock, which every step also goes by
    expires: str
    prometheus: str
    nodes: tuple[PlannedNode, ...]
    not_planned: dict[str, tuple[str, ...]]  # by node, its faults and why they take no node out
    no_telemetry: tuple[str, ...]  # nodes whose faults cannot all be seen
    policy: RemediationPolicy
    pools: dict[str, PoolFacts]
    known_nodes: tuple[KnownNode, ...]
    faults_that_bar_a_return: tuple[str, ...]
    interval_seconds: int
    delay_seconds: int
