"""Joins the allocation providers of a cluster's pools, so that each node and pod is counted by one of them."""

from __future__ import annotations

from collections.abc import Callable

from fleetgen.model import ClusterContext
from fleetgen.model.allocation import AllocationProvider, QueryTemplate
from fleetgen.model.queries import on_pools
from fleetgen.promql.text import bracket, first_of
from fleetgen.spec.allocation import DEVICE_PLUGIN
from fleetgen.spec.fleet import Pool


def by_provider(context: ClusterContext, query: Callable[[AllocationProvider], QueryTemplate]) -> str:
    """Joins one query of each provider, each on its own pools' nodes. Nodes of no pool are the device plugin's."""
    providers = _in_use(context)
    branches = [
        on_pools(context, query(provider)(context), pools, undeclared=provider.name == DEVICE_PLUGIN.name)
        for provider, pools in providers.items()
    ]
    return branches[0] if len(branches) == 1 else bracket(first_of(branches))


def of_any_provider(context: ClusterContext, query: Callable[[AllocationProvider], QueryTemplate], on: str) -> str:
    """Joins one query of each provider, for series that have no pool yet. The device plugin's have lowest priority."""
    branches = [query(provider)(context) for provider in _in_use(context)]
    return branches[0] if len(branches) == 1 else bracket(first_of([bracket(branch) for branch in branches], on=on))


def _in_use(context: ClusterContext) -> dict[AllocationProvider, list[Pool]]:
    """Each provider in use, with its pools. The device plugin comes last, and is included even if it has no pool."""
    declared = sorted(context.declared(AllocationProvider), key=lambda provider: provider.name == DEVICE_PLUGIN.name)
    pools = {
        provider: [pool for pool in context.pools if pool.allocation.name == provider.name] for provider in declared
    }
    return {provider: own for provider, own in pools.items() if own or provider.name == DEVICE_PLUGIN.name}
