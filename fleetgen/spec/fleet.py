"""The fleet that a spec describes, as frozen dataclasses with every default filled in."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property

from fleetgen.dataclass import dataclass
from fleetgen.problems import Position
from fleetgen.spec.allocation import DEVICE_PLUGIN, Allocation
from fleetgen.spec.hardware import USUAL_MIG_SLICES, Mig, Model, profile_slices
from fleetgen.spec.section import Settings
from fleetgen.spec.stack import Stack
from fleetgen.spec.terms import ALWAYS, Term
from fleetgen.spec.vendor import Vendor

Selector = Mapping[str, tuple[str, ...]]  # a node matches when each label has one of its values
ON_DEMAND, SPOT, COMMITTED = "on-demand", "spot", "committed"  # the ways of buying GPUs
ANY_NODE = "any"
LEAN, STANDARD, FULL = DETAILS = ("lean", "standard", "full")  # how much the rules record, and how often


@dataclass(frozen=True)
class Range:
    min: int
    max: int

    @property
    def fixed(self) -> int | None:
        """The number, if the range has only one."""
        return self.max if self.min == self.max else None


@dataclass(frozen=True)
class Price:
    """The price of a GPU-hour on the nodes that the selector matches, where no commitment covers it."""

    selector: Selector
    per_gpu_hour: float
    term: Term = ALWAYS
    pricing: str = ON_DEMAND
    minimum: int = 0  # the fewest seconds for which a node is charged


@dataclass(frozen=True)
class Commitment:
    """GPUs that are paid for throughout a term, whether or not the nodes that the selector matches have them."""

    gpus: int
    per_gpu_hour: float  # with any prepayment spread over the term
    term: Term
    selector: Selector

    @property
    def nodes(self) -> str:
        """The selector as text, which is the same however its labels and values are ordered."""
        return selector_text(self.selector) or ANY_NODE


def selector_text(selector: Selector) -> str:
    return ",".join(f"{key}={'|'.join(sorted(values))}" for key, values in sorted(selector.items()))


@dataclass(frozen=True)
class Pool:
    """A group of nodes with the same GPUs, partitioned and shared in the same way."""

    name: str
    vendor: Vendor
    models: tuple[Model, ...]
    nodes: Range
    gpus_per_node: Range
    own_selector: Selector  # empty where the pool is selected by model
    prices: tuple[Price, ...]
    commitments: tuple[Commitment, ...]
    allocation: Allocation
    mig: Mig | None
    partitions: int  # how many equal parts each card is split into; 1 for whole cards, and under MIG
    replicas: int  # how many pods share a card or MIG instance; 1 without sharing
    shared_resource: str  # what pods request to get a card, or one replica of it
    settings: Settings
    at: Position

    @property
    def selector(self) -> Selector:
        return self.own_selector or {self.vendor.product_label: self.products}

    @property
    def priced(self) -> bool:
        """Whether any of the pool's nodes can have a price."""
        return bool(self.prices or self.commitments)

    def commitments_at(self, moment: float) -> list[Commitment]:
        return [commitment for commitment in self.commitments if moment in commitment.term]

    @property
    def products(self) -> tuple[str, ...]:
        """The values that the pool's nodes have in the vendor's product label."""
        return self.vendor.product_values(self)

    @property
    def plugin_replicas(self) -> int:
        """The replicas that the vendor's own device plugin makes, and that its labels and exporter know of."""
        return self.replicas if self.allocation is DEVICE_PLUGIN else 1

    @property
    def devices_per_card(self) -> int:
        """How many MIG instances or partitions a card has; 1 for a whole card."""
        return self.mig.instances if self.mig else self.partitions

    @property
    def card_slices(self) -> int:
        """How many MIG compute slices one card has."""
        return self.models[0].mig_slices or USUAL_MIG_SLICES

    def resource(self, profile: str = "") -> str:
        """What pods request to get a whole card, or an instance of this profile."""
        return self.vendor.instance_resource(self, profile) if profile else self.shared_resource

    @property
    def shares(self) -> dict[str, float]:
        """For each of the pool's resources, the fraction of a physical card that one unit stands for."""
        if not self.mig:
            return {self.resource(): 1 / self.partitions / self.replicas}
        return {self.resource(p): profile_slices(p) / self.card_slices / self.replicas for p in self.mig.profiles}

    # Counts are for the pool at its largest.
    @property
    def cards(self) -> int:
        return self.nodes.max * self.gpus_per_node.max

    @property
    def mig_instances(self) -> int:
        return self.cards * self.mig.instances if self.mig else 0

    @property
    def units(self) -> int:
        """How many cards, MIG instances, partitions or replicas the pool can hand out to pods at once."""
        return self.cards * self.devices_per_card * self.replicas


@dataclass(frozen=True)
class Cluster:
    name: str
    stack: Stack
    pools: tuple[Pool, ...]
    vendors: Mapping[Vendor, object]  # each vendor with a pool here, and the settings that its `resolve` returned
    settings: Settings
    at: Position


@dataclass(frozen=True)
class NamespacePattern:
    """A namespace, or a glob of them, that a team owns in one cluster or in all."""

    pattern: str
    cluster: str | None
    at: Position


@dataclass(frozen=True)
class Team:
    name: str
    namespaces: tuple[NamespacePattern, ...]
    quota_gpus: float | None
    settings: Settings
    at: Position

    @cached_property
    def _patterns(self) -> dict[str | None, tuple[str, ...]]:
        """The patterns in each cluster that one of them names, and under None in any other."""
        return {
            cluster: tuple(dict.fromkeys(own.pattern for own in self.namespaces if own.cluster in (None, cluster)))
            for cluster in {None, *(entry.cluster for entry in self.namespaces)}
        }

    def patterns(self, cluster: str) -> list[str]:
        """The namespaces and globs that the team owns in a cluster."""
        return list(self._patterns.get(cluster) or self._patterns[None])


@dataclass(frozen=True)
class Fleet:
    name: str
    clusters: tuple[Cluster, ...]
    teams: tuple[Team, ...]
    team_label: str | None
    models: tuple[Model, ...]  # the catalogue, and the spec's own
    interval: int  # seconds between samples, scrapes, and evaluations of the rules that are not slow
    detail: str  # one of DETAILS
    detail_at: Position
    settings: Settings
    at: Position

    @cached_property
    def window(self) -> int:
        """The range of a `rate` or the like, in seconds: four samples long, and at least five minutes."""
        return max(4 * self.interval, 300)
