"""How Kubernetes hands out GPUs. Each pool names an allocation provider, and the ledger reads only providers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fleetgen.model.context import ClusterContext

Query = Callable[[ClusterContext], str]


@dataclass(frozen=True, eq=False, kw_only=True)
class AllocationProvider:
    """The queries that say what one way of handing out GPUs has installed, held and pending, in physical cards.

    A query may have series for nodes of other providers' pools. The ledger drops those.
    """

    name: str  # as a pool's `allocation` gives it
    advertised: Query  # with `node`: above 0 where the node has GPUs, and 0 where it has only had them
    installed: Query  # by `node`: its cards, or 0 if they are unknown
    offered: Query  # by `node`: the part of those cards that pods can request
    held: Query  # by `node`, `namespace` and `pod`: what unfinished pods on a node hold
    pending: Query  # by `namespace` and `pod`: what pods without a node ask for


@dataclass(frozen=True, eq=False, kw_only=True)
class DevicePluginQueries:
    """How to read what one vendor's device plugin says of shared and partitioned cards.

    Each query has series only for that vendor's nodes or resources. Without any, one unit of a resource is one card.
    """

    replicas: Sequence[str] = ()  # by `node`: how many pods share a card or an instance
    unit_shares: Sequence[str] = ()  # by `node` and `resource`: a unit's share of a card, before it is shared
    card_counts: Callable[[ClusterContext], Sequence[str]] = lambda context: ()  # by `node`: lower bounds on its cards
    # By `resource`: a unit's share of a card as its name tells it, for each resource of the query that is given.
    shares_by_name: Callable[[str], Sequence[str]] = lambda requested: ()
