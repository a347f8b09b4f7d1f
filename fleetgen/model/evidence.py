"""What a pack contributes to the diagnosis of slow workloads, and to the coverage matrix."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

from fleetgen.dataclass import dataclass
from fleetgen.model.context import ClusterContext

Domain = Literal["compute", "data loading", "network", "storage", "node hardware", "power or cooling"]
Scope = Literal["card", "nvlink", "lost card", "pod", "workload", "node", "rack", "cluster"]
HARDWARE_DOMAINS: tuple[Domain, ...] = ("node hardware", "network", "power or cooling")


@dataclass(frozen=True, eq=False)
class Evidence:
    """An alert that, while pending or firing, points to one domain as the cause for the workloads in its scope."""

    alert: str
    domain: Domain
    # `nvlink` is a card, and its whole NVLink domain is at risk. `lost card` is for an alert about a node that concerns
    # only the holders of the cards which no longer report.
    scope: Scope
    weight: int  # 1-100; the heaviest evidence names the suspect, so causes weigh more than their symptoms
    action: str
    # What the fault does to the jobs in its scope, whose teams are then told. A slowed card looks as busy as before.
    effect: Literal["breaks", "slows"] | None = None


@dataclass(frozen=True, eq=False)
class CoverageQuery:
    """The nodes on which a domain is observed. Without evidence it is clear there, and not observed elsewhere."""

    domain: Domain
    nodes: str | Callable[[ClusterContext], str | None]


@dataclass(frozen=True, eq=False)
class TelemetryCategory:
    """A kind of telemetry in the coverage matrix. Declare it at module level, to be listed while its pack is off."""

    order: int
    title: str
    source: Callable[[ClusterContext], str | None]  # what collects it in this cluster
    key: str = ""  # the spec key that switches it on
