"""A pack's part of `fleetgen doctor`.

Doctor checks the targets and metrics of every source by itself. A probe is for what only its pack knows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from fleetgen.kit.signals import Field, Metric
from fleetgen.kit.site import Site


class Row(NamedTuple):
    labels: dict[str, str]
    value: float


class UnansweredError(Exception):
    """Prometheus gave no usable answer. Doctor reports it as the finding of the layer that asked."""

    def __init__(self, cause: str, fix: str, status: int | None = None) -> None:
        super().__init__(cause)
        self.cause, self.fix, self.status = cause, fix, status


class Patient(Protocol):
    """The Prometheus under examination, and what the plan expects of it."""

    @property
    def site(self) -> Site: ...

    @property
    def scraped(self) -> Sequence[Metric | Field]:
        """What the rules and panels read."""

    @property
    def allowlist(self) -> Mapping[str, Sequence[str]]:
        """The Kubernetes label keys that they read, by resource."""

    def ask(self, query: str) -> list[Row]:
        """An instant query, with the holes of a rule. Our rules may not be installed, so prefer scraped series."""

    def derive(self, record: str) -> list[Row]:
        """What a record should hold now, worked out from scraped series, whether or not its rule is installed."""

    def api(self, path: str) -> Any:
        """The `data` of another answer under /api/v1/, or None where the server does not offer it."""


@dataclass(frozen=True)
class Finding:
    evidence: str  # a sentence; doctor lists the subjects after it
    fix: str
    subjects: Sequence[str] = ()  # the nodes, namespaces or rules that it is about
    warning: bool = False  # worth knowing, but no data is lost


@dataclass(frozen=True, eq=False)
class Probe:
    """A layer between the GPU and the dashboard. Doctor walks them by `order`: the core ones have 10 to 120.

    `examine` yields findings, and may yield a sentence that says what it saw if all is well.
    """

    layer: str
    order: int
    examine: Callable[[Patient], Iterable[Finding | str]]
    needs: tuple[str, ...] = ()  # it is skipped while one of these layers is broken
