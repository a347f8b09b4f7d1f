"""A pack's part of `fleetgen doctor`.

Doctor checks the targets and metrics of every source by itself. A probe is for what only its pack knows.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from fleetgen.model.context import ClusterContext
from fleetgen.model.metrics import Metric
from fleetgen.promql.tree import Query


class Row(NamedTuple):
    labels: dict[str, str]
    value: float


class PrometheusApiError(Exception):
    """Prometheus gave no usable answer. Doctor reports it as the finding of the layer that asked."""

    def __init__(self, cause: str, fix: str, status: int | None = None) -> None:
        super().__init__(cause)
        self.cause, self.fix, self.status = cause, fix, status


class PlannedRule(NamedTuple):
    name: str
    query: Query
    for_: int
    labels: Mapping[str, str]


@dataclass(frozen=True)
class DoctorContext:
    """The Prometheus under examination, and what the plan expects of it."""

    context: ClusterContext
    scraped: Sequence[Metric]  # what the rules and panels read
    allowlist: Mapping[str, Sequence[str]]  # the Kubernetes label keys that they read, by resource
    series: Mapping[str, int]  # that the budget allows each metric
    groups: Mapping[str, Sequence[PlannedRule]]  # by name
    writes: Sequence[str]  # the names of its remote writes
    silenced: Callable[[Collection[str]], list[str]]  # the rules that can have no result without these metrics
    # An instant query, with the holes of a rule. Our rules may not be installed, so prefer scraped series.
    ask: Callable[[str], list[Row]]
    api: Callable[[str], Any]  # the `data` of an answer under /api/v1/, or None where the server does not offer it

    def by(self, label: str, query: str) -> dict[str, float]:
        """The result's value for each value of one label."""
        return {row.labels.get(label, ""): row.value for row in self.ask(query)}


@dataclass(frozen=True)
class Finding:
    evidence: str  # a sentence; doctor lists the subjects after it
    fix: str
    subjects: Sequence[str] = ()  # the nodes, namespaces or rules that it is about
    warning: bool = False  # worth knowing, but no data is lost


@dataclass(frozen=True, eq=False)
class DoctorCheck:
    """A layer between the GPU and the dashboard. Doctor walks them by `order`: the core ones have 10 to 120.

    `examine` yields findings, and may yield a sentence that says what it saw if all is well.
    """

    layer: str
    order: int
    examine: Callable[[DoctorContext], Iterable[Finding | str]]
    needs: tuple[str, ...] = ()  # it is skipped while one of these layers is broken, or the first
