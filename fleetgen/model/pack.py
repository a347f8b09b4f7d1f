"""A pack: all that fleetgen declares about one subject, such as GPU memory or the fabric."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, replace
from typing import TypeVar

from fleetgen.dataclass import dataclass
from fleetgen.model.allocation import AllocationProvider, DevicePluginQueries
from fleetgen.model.context import ClusterContext
from fleetgen.model.dashboards import Dashboard, Panel, Text
from fleetgen.model.doctor import DoctorCheck, ExporterLabels
from fleetgen.model.evidence import CoverageQuery, Evidence
from fleetgen.model.exporters import GpuExporter
from fleetgen.model.inhibitions import Inhibit
from fleetgen.model.metrics import KubeLabels, Metric, PodAnnotations
from fleetgen.model.remedies import RemedySteps
from fleetgen.model.rules import Alert, Record, StackSteps, VendorSteps
from fleetgen.model.simulation import Fault, SimSetup
from fleetgen.problems import Problem
from fleetgen.spec.fleet import Fleet
from fleetgen.spec.vendor import Vendor

T = TypeVar("T")
Declaration = (
    Metric
    | KubeLabels
    | PodAnnotations
    | GpuExporter
    | AllocationProvider
    | DevicePluginQueries
    | Record
    | Alert
    | VendorSteps
    | StackSteps
    | RemedySteps
    | Inhibit
    | Dashboard
    | Panel
    | Text
    | Evidence
    | CoverageQuery
    | DoctorCheck
    | ExporterLabels
    | Fault
    | SimSetup
)


@dataclass(frozen=True, eq=False)
class Pack:
    """The declarations of one subject. Each stage of the compiler picks out the types that it needs."""

    name: str
    declarations: tuple[Declaration, ...]
    _: KW_ONLY
    group: str = ""  # the rule group of the rules that name none; by default the pack's name
    vendor: Vendor | None = None  # the pack is on only in clusters that have a pool of this vendor
    optional_inputs: tuple[str, ...] = ()  # the records that it reads of sources that may be off, and so not imported
    from_spec: Callable[[Fleet], Iterable[Declaration]] = lambda fleet: ()
    enabled: Callable[[ClusterContext], bool] = lambda context: True
    problems: Callable[[ClusterContext], Iterable[Problem]] = lambda context: ()

    def __post_init__(self) -> None:
        for entry in self.declarations:
            if not isinstance(entry, Declaration):
                raise TypeError(f"the pack `{self.name}` holds a {type(entry).__name__}, which is no declaration")

    def for_fleet(self, fleet: Fleet) -> Pack:
        """This pack with the declarations that follow from the fleet's spec."""
        return replace(self, declarations=(*self.declarations, *self.from_spec(fleet)), from_spec=lambda fleet: ())

    def is_on(self, context: ClusterContext) -> bool:
        return (self.vendor is None or self.vendor in context.cluster.vendors) and self.enabled(context)

    def group_of(self, rule: Record | Alert) -> str:
        """The name of the rule group that one of this pack's rules goes into."""
        return rule.group or self.group or self.name


def declared_by(packs: Iterable[Pack], kind: type[T]) -> list[T]:
    """The packs' declarations of one type, in order."""
    return [entry for pack in packs for entry in pack.declarations if isinstance(entry, kind)]
