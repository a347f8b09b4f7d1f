"""How Kubernetes hands out GPUs. Each pool names an allocation provider, and the ledger reads only providers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import field

from fleetgen.dataclass import dataclass
from fleetgen.model.context import ClusterContext
from fleetgen.model.simulation import SimNode, SimPod, SimUnit

QueryTemplate = Callable[[ClusterContext], str]


class SimAllocation:
    """How Kubernetes and the GPU exporter show a simulated node's units and pods. The defaults suit a plugin."""

    def resource(self, node: SimNode, unit: SimUnit) -> str | None:
        """The resource under which the node advertises the unit, if any."""
        return unit.resource

    def listed(self, pod: SimPod, node: SimNode) -> list[SimPod]:
        """The pods that Kubernetes lists for one that holds or awaits the node's units."""
        return [pod]

    def named(self, pod: SimPod, unit: SimUnit) -> SimPod | None:
        """The pod that the GPU exporter names on a unit which this pod holds."""
        return pod


@dataclass(frozen=True, eq=False, kw_only=True)
class AllocationProvider:
    """One way of handing out GPUs, as queries for the physical cards that are installed, held and pending.

    A query may have series for nodes of other providers' pools. The ledger drops those.
    """

    name: str  # as a pool's `allocation` gives it
    advertised: QueryTemplate  # with `node`: above 0 where the node advertises GPUs, and 0 where it no longer does
    installed: QueryTemplate  # by `node`: the node's cards, or 0 if they are unknown
    offered: QueryTemplate  # by `node`: the cards that the scheduler may hand out, held or not
    held: QueryTemplate  # by `node`, `namespace` and `pod`: the cards that scheduled, unfinished pods hold
    pending: QueryTemplate  # by `namespace` and `pod`: the cards that unscheduled pods request
    # Whether its nodes advertise the vendor's usual resources. If not, nothing else may mark them as GPU nodes, so it
    # has every node that its pools select, and each node of no pool on which `advertised` is above 0.
    by_plugin: bool = True
    known: QueryTemplate | None = None  # has a series while the queries' own source has data; without, no figures
    listed: QueryTemplate | None = None  # by `node`: as `offered`, with what is withdrawn as unhealthy
    unseen: QueryTemplate | None = None  # by `node`: the cards that their holders have taken from the GPU exporter
    stand_ins: QueryTemplate | None = None  # with `namespace` and `pod`: pods that only repeat others' pending requests
    # By `$device`, `namespace` and `pod`: the share of a card that a pod holds there. It replaces the holders that the
    # GPU exporter names, which it may read from `pod:gpu_named_share:ratio`.
    holders: QueryTemplate | None = None
    untraceable: QueryTemplate | None = None  # with `$pod`: the pods that `holders` may lack, though nothing is broken
    simulation: SimAllocation = field(default_factory=SimAllocation)


@dataclass(frozen=True, eq=False, kw_only=True)
class DevicePluginQueries:
    """How to read what one vendor's device plugin says of shared and partitioned cards.

    Each query has series only for that vendor's nodes or resources. Without any, one unit of a resource is one card.
    """

    replicas: Sequence[str] = ()  # by `node`: how many pods share a card or an instance
    unit_shares: Sequence[str] = ()  # by `node` and `resource`: a unit's share of a card, before it is shared
    carved: Sequence[str] = ()  # by `node`: the cards' worth of partitions that the exporter reports
    labelled_cards: Callable[[ClusterContext], Sequence[str]] = (
        lambda context: ()
    )  # by `node`: its cards, by its labels
    # By `node`: lower bounds on its cards, from its capacity.
    card_counts: Callable[[ClusterContext], Sequence[str]] = lambda context: ()
    # Given a query with a `resource` label: a unit's share of a card, as far as the resource's name tells it.
    shares_by_name: Callable[[str], Sequence[str]] = lambda requested: ()
