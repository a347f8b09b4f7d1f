"""What a pack tells the diagnosis and the coverage matrix."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from fleetgen.model.context import ClusterContext

Domain = Literal["compute", "data loading", "network", "storage", "node hardware", "power or cooling"]
Scope = Literal["card", "nvlink", "pod", "workload", "node", "rack", "cluster"]


@dataclass(frozen=True, eq=False)
class Evidence:
    """An alert that, pending or firing, is evidence against a domain for the workloads that it reaches."""

    alert: str
    domain: Domain
    scope: Scope  # `nvlink` is a card, and its whole NVLink domain is at risk
    weight: int  # 1-100; the heaviest clue names the suspect, so causes weigh more than their symptoms
    action: str


@dataclass(frozen=True, eq=False)
class CoverageQuery:
    """Without a clue, a domain is clear on the nodes that this query has series for, and not observed on the others."""

    domain: Domain
    nodes: str | Callable[[ClusterContext], str | None]


@dataclass(frozen=True, eq=False)
class Category:
    """A row of the coverage matrix. Declare it at module level, so that it is listed while its pack is off."""

    order: int
    title: str
    source: Callable[[ClusterContext], str | None]  # what collects it in this cluster
    key: str = ""  # the spec key that switches it on
