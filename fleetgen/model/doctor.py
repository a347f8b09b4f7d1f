"""The types with which a pack adds a check to `fleetgen doctor`.

Doctor checks the targets and metrics of every source by itself. A pack's check is for what only that pack knows.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from fleetgen.dataclass import dataclass
from fleetgen.model.context import ClusterContext
from fleetgen.model.metrics import Metric

UNDECIDED = "The data does not show which of these is the cause."


class PrometheusApiError(Exception):
    """Prometheus gave no usable answer. Doctor reports it as a finding of the layer that asked."""

    def __init__(self, cause: str, fix: str, status: int | None = None) -> None:
        super().__init__(cause)
        self.cause, self.fix, self.status = cause, fix, status


class Row(NamedTuple):
    """One series in the result of an instant query. It may lack any label, and its value may be NaN or infinite."""

    labels: dict[str, str]
    value: float


class PlannedRule(NamedTuple):
    """A rule as the spec gives it. Durations are in seconds."""

    name: str
    expr: str
    for_: int
    keep_firing: int
    labels: Mapping[str, str]


class LoadedRule(NamedTuple):
    """A rule as the server lists it. Durations are in seconds."""

    name: str
    expr: str
    for_: float
    keep_firing: float | None  # None if the server does not say
    labels: Mapping[str, str]
    error: str | None  # None unless its last evaluation failed


class LoadedGroup(NamedTuple):
    """A rule group as the server lists it."""

    name: str
    interval: float | None  # seconds; None if the server does not say
    last_evaluation: float | None  # Unix time; None until its first evaluation
    rules: tuple[LoadedRule, ...]


class ScrapeTarget(NamedTuple):
    """An active target as the server lists it."""

    labels: Mapping[str, str]
    last_error: str  # empty if its last scrape worked
    job_name: str  # its job in the server's configuration, which its label `job` need not repeat


class LoadedRelabeling(NamedTuple):
    """A step of a job's metric relabeling, as the server's configuration has it."""

    action: str  # in lower case
    source_labels: tuple[str, ...]
    target_label: str
    regex: str


@dataclass(frozen=True)
class DoctorContext:
    """The Prometheus that doctor examines, and what the plan expects of it."""

    context: ClusterContext
    scraped: Sequence[Metric]  # the scraped metrics that rules and panels read
    allowlist: Mapping[str, Sequence[str]]  # the Kubernetes label keys that rules and panels read, by resource
    series: Mapping[str, int]  # how many series the budget allows each metric
    groups: Mapping[str, Sequence[PlannedRule]]  # the rules that this server should evaluate, by group name
    writes: Sequence[str]  # the names of the remote writes that this server should have
    silenced: Callable[[Collection[str]], list[str]]  # the rules that can have no result without these metrics
    now: float  # the Unix time, by the server's clock, at which every query is evaluated
    # Runs an instant query, which may use a rule's `$placeholders`. Our rules may be missing, so prefer scraped series.
    ask: Callable[[str], list[Row]]
    # These six return None if the server does not offer them, or holds several clusters. A hosted store has the first.
    loaded_groups: Callable[[], Sequence[LoadedGroup] | None]
    targets: Callable[[], Sequence[ScrapeTarget] | None]
    configuration: Callable[[], str | None]  # as YAML text
    metric_relabelings: Callable[[], Mapping[str, Sequence[LoadedRelabeling]] | None]  # by the job's name
    server_version: Callable[[], str | None]  # also None if the server is not Prometheus itself
    # The labels of a job's targets that describe a metric in their answer, which Prometheus notes before it relabels.
    # It is also None if the job's targets describe no metric at all.
    publishers: Callable[[str, str], Sequence[Mapping[str, str]] | None]

    def by(self, label: str, query: str) -> dict[str, float]:
        """Runs a query, and returns its value for each value of one label."""
        return {row.labels.get(label, ""): row.value for row in self.ask(query)}


class Candidate(NamedTuple):
    """A possible cause of a finding. Both parts are whole sentences."""

    cause: str
    check: str  # how to tell this cause from the others, and what to do about it


class Remark(str):
    """A part of a layer's summary that is shown beside findings too, such as what a check could not judge."""

    __slots__ = ()


@dataclass(frozen=True)
class Finding:
    """Something that a check found wrong. Its `fix` names a cause only if the evidence shows that cause."""

    evidence: str  # a sentence without a full stop, since doctor lists the subjects after it
    fix: str
    subjects: Sequence[str] = ()  # the nodes, namespaces or rules that it is about
    warning: bool = False  # worth knowing, but no data is lost
    candidates: tuple[Candidate, ...] = ()  # if the evidence leaves several causes; `fix` then lists them as text

    @classmethod
    def caused_by(
        cls, evidence: str, candidates: Sequence[Candidate], subjects: Sequence[str] = (), warning: bool = False
    ) -> Finding:
        """A finding with all the causes that its evidence leaves. If only one is left, that one is the fix."""
        if len(candidates) == 1:
            return cls(evidence, " ".join(candidates[0]), subjects, warning)
        listed = " ".join(f"({number}) {cause} {check}" for number, (cause, check) in enumerate(candidates, 1))
        return cls(evidence, f"{UNDECIDED} {listed}", subjects, warning, tuple(candidates))


@dataclass(frozen=True, eq=False)
class DoctorCheck:
    """The check of one layer between the GPU and the dashboard. Checks run by `order`; the core ones have 10 to 120.

    `examine` yields findings. It may also yield a summary of what it saw, which is shown if there is no finding. A
    check that yields nothing is shown as skipped. Checks that name the same layer are shown as one.
    """

    layer: str
    order: int
    examine: Callable[[DoctorContext], Iterable[Finding | str]]
    needs: tuple[str, ...] = ()  # the check is skipped while one of these layers, or `prometheus`, is broken


@dataclass(frozen=True, eq=False)
class ExporterLabels:
    """The node labels, as keys and values, by which a vendor's operator runs no exporter on a node."""

    by_design: tuple[tuple[str, str], ...]  # the node's cards go to virtual machines
    switched_off: Callable[[ClusterContext], Iterable[tuple[str, str]]]  # somebody has taken the exporter away
