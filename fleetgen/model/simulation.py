"""A simulated cluster as a pack sees it.

Each simulated node, card and pod has a `state`: named values that faults change and that metrics read. A pack adds a
kind of fault by using a new name, so the simulator knows none of them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import field, replace
from typing import Any, Literal

from fleetgen.dataclass import dataclass
from fleetgen.model.context import ClusterContext
from fleetgen.spec.allocation import DEVICE_PLUGIN
from fleetgen.spec.hardware import USUAL_MIG_SLICES, Model, profile_slices

Sample = tuple[Mapping[str, str], float]  # labels and a value; for a counter, its growth each second


@dataclass(eq=False, kw_only=True)
class SimObject:
    """A simulated node, card or pod: anything that a fault can act on."""

    state: dict[str, Any] = field(default_factory=dict)


@dataclass(eq=False)
class SimPod(SimObject):
    """A simulated pod.

    Its state has `activity` (SM activity, 0-1), and may have `phase`, `unschedulable`, `workload` (`training` or
    `inference`) and `job` (a name that the ranks of one job share). A `ceiling` in the state of a card, pod or node
    caps the activity of the jobs there. With `lingers`, its process stays on its GPUs after it has finished.
    """

    namespace: str
    name: str
    node: str = ""
    requests: dict[str, int] = field(default_factory=dict)  # by resource
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)

    @property
    def all_labels(self) -> dict[str, str]:
        return {**self.labels, **self.state.get("labels", {})}

    @property
    def bound(self) -> bool:
        return bool(self.node) and not self.state.get("unschedulable")

    @property
    def phase(self) -> str:
        return str(self.state.get("phase", "Running" if self.bound else "Pending"))


@dataclass(eq=False)
class SimUnit:
    """What Kubernetes hands out: a card, a MIG instance or partition, or a replica of one."""

    resource: str
    profile: str = ""
    instance: int = 0  # the id of the MIG instance or partition, from 1; 0 on a whole card
    replica: int | None = None
    pod: SimPod | None = None

    @property
    def holder(self) -> SimPod | None:
        """The pod that holds this unit now: one that is scheduled and has not finished."""
        return self.pod if self.pod and self.pod.bound and self.pod.phase in ("Pending", "Running") else None


@dataclass(eq=False)
class SimCard(SimObject):
    """A simulated GPU.

    Its state may have `lost`; `replaced`, which means that another card is in its slot; and `outside_activity`, the
    work of a process that is in no pod, on the card or its last MIG instance.
    """

    index: int
    first_uuid: str
    model: Model
    units: list[SimUnit]

    @property
    def uuid(self) -> str:
        return f"{self.first_uuid}-new" if self.state.get("replaced") else self.first_uuid

    @property
    def instances(self) -> list[SimDevice]:
        """The card's MIG instances or partitions."""
        by_id: dict[int, list[SimUnit]] = {}
        for unit in self.units:
            by_id.setdefault(unit.instance, []).append(unit)
        return [SimDevice(self, units) for instance, units in by_id.items() if instance]

    @property
    def device(self) -> SimDevice:
        """The card as a whole."""
        return SimDevice(self, [] if self.units[0].instance else self.units)


@dataclass(frozen=True)
class SimDevice:
    """What the exporter reports on: a card, or one MIG instance or partition."""

    card: SimCard
    units: list[SimUnit]  # none for a partitioned card

    @property
    def profile(self) -> str:
        return self.units[0].profile if self.units else ""

    @property
    def share(self) -> float:
        """The device's share of its card: 1 unless it is a MIG instance or a partition."""
        if self.profile:
            return profile_slices(self.profile) / (self.card.model.mig_slices or USUAL_MIG_SLICES)
        return 1 / len(self.card.instances) if self.units and self.units[0].instance else 1

    def load(self, name: str = "activity", of_activity: float = 1) -> float:
        """The highest `name` (0-1) in the states of the device's pods, by default their activity x `of_activity`."""
        if not self.units:
            return sum(part.share * part.load(name, of_activity) for part in self.card.instances)
        states = [unit.pod.state for unit in self.units if unit.pod and (unit.holder or unit.pod.state.get("lingers"))]
        if (outside := self.card.state.get("outside_activity")) and self.units[-1] is self.card.units[-1]:
            states.append({"activity": outside})
        return min(1.0, max((s.get(name, s.get("activity", 0) * of_activity) for s in states), default=0.0))

    def state(self, name: str, healthy: float = 0) -> float:
        """A value from the state of the device's card, or `healthy` if no fault has set it."""
        return float(self.card.state.get(name, healthy))


@dataclass(eq=False)
class SimNode(SimObject):
    """A simulated node.

    Its state may have `ready`, `cordoned`, `created` (Unix time) and, under a source's name, how that source behaves on
    the node: `up`, `down`, `absent` or `frozen`.
    """

    name: str
    labels: dict[str, str]
    cards: list[SimCard]
    pool: str = ""
    allocation: str = DEVICE_PLUGIN.name

    @property
    def ready(self) -> bool:
        return bool(self.state.get("ready", True))

    def units_of(self, pod: SimPod) -> list[tuple[SimCard, SimUnit]]:
        """The units that the pod holds, or held or would hold, each with its card."""
        return [(card, unit) for card in self.cards for unit in card.units if unit.pod is pod]


@dataclass(eq=False)
class SimCluster:
    """The nodes, pods and namespaces of a simulated cluster."""

    nodes: list[SimNode] = field(default_factory=list)
    pods: list[SimPod] = field(default_factory=list)
    namespace_labels: dict[str, dict[str, str]] = field(default_factory=dict)
    # A node without GPUs, which runs the cluster-wide services.
    control: SimNode = field(default_factory=lambda: SimNode("system-0", {}, []))
    derived_states: list[DerivedState] = field(default_factory=list)

    @contextmanager
    def with_derived_states(self) -> Iterator[None]:
        """Applies, inside the block, the states that follow from others, such as a job waiting for one slow rank."""
        before: list[tuple[SimObject, dict[str, Any]]] = []
        try:
            for derived_state in self.derived_states:
                for sim_object, sets in list(derived_state(self)):
                    before.append((sim_object, sim_object.state))
                    sim_object.state = {**sim_object.state, **sets}
            yield
        finally:
            for sim_object, state in reversed(before):
                sim_object.state = state


DerivedState = Callable[[SimCluster], Iterable[tuple[SimObject, Mapping[str, Any]]]]


@dataclass(frozen=True, eq=False)
class SimSetup:
    """Adds a pack's labels and derived states to a simulated cluster that has its nodes and pods."""

    apply: Callable[[ClusterContext, SimCluster], None]


@dataclass(frozen=True, eq=False)
class SimTarget:
    """A simulated scrape target."""

    context: ClusterContext
    sim: SimCluster
    node: SimNode  # where it runs; that node's state says whether it answers
    name: str  # its `instance`, which no other target of its source has
    labels: Mapping[str, str] = field(default_factory=dict)  # its source's target labels
    discovered: Mapping[str, str] = field(default_factory=dict)  # what service discovery knows of it in particular
    pod: SimPod | None = None
    out_of_band: bool = False  # it answers while its node's OS is down
    now: float = 0


@dataclass(frozen=True)
class Fault:
    """A failure that can be injected: the values that it sets in the state of a simulated card, node or pod."""

    name: str
    on: Literal["card", "node", "pod", "cluster"]
    sets: Mapping[str, Any]
    summary: str
    lasts: int | None = None  # seconds after which it ends by itself
    suits: Callable[[SimObject], object] = lambda sim_object: True  # preferred objects, if the user names none

    def with_value(self, value: Any) -> Fault:
        """The same fault with another value for the first state that it sets."""
        return replace(self, sets={**self.sets, next(iter(self.sets)): value})
