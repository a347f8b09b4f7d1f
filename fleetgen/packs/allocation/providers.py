"""Joins the allocation providers of a cluster's pools, so that each node and pod is counted by one of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from fleetgen.model import ClusterContext, Record
from fleetgen.model.allocation import AllocationProvider, QueryTemplate
from fleetgen.model.metrics import Count
from fleetgen.promql.text import bracket, first_of, one_of, substitute
from fleetgen.spec.allocation import DEVICE_PLUGIN
from fleetgen.spec.fleet import Pool

FINISHED = 'kube_pod_status_phase{phase=~"Succeeded|Failed"} > 0'
NAMED = "pod:gpu_named_share:ratio"
# Each reporting card once, to join a UUID to. A card that has moved to another slot has two series for a while.
CARD_OF_UUID = "topk by (node, UUID) (1, group by ($card) (gpu:reporting:info))"


def nodes_of(allocations: Iterable[str]) -> str:
    """A query for the nodes of these providers, of which none is the device plugin."""
    return f"node:gpu_allocation:info{{{one_of('allocation', allocations)}}}"


def own_pools(context: ClusterContext, provider: AllocationProvider) -> list[Pool]:
    return [pool for pool in context.pools if pool.allocation.name == provider.name]


def by_provider(context: ClusterContext, query: Callable[[AllocationProvider], QueryTemplate]) -> str:
    """Joins one query of each provider, each on its own nodes. Providers that have the same query share it."""
    users: dict[str, list[str]] = {}
    for name, provider in context.providers.items():
        users.setdefault(substitute(query(provider)(context)), []).append(name)
    if len(users) == 1:
        return next(iter(users))
    branches = [
        f"{bracket(text)} unless on (node) {nodes_of(other for other in context.providers if other not in own)}"
        if DEVICE_PLUGIN.name in own
        else f"{bracket(text)} and on (node) {nodes_of(own)}"
        for text, own in users.items()
    ]
    return bracket(first_of(branches))


def of_any_provider(context: ClusterContext, query: Callable[[AllocationProvider], QueryTemplate], on: str) -> str:
    """Joins one query of each provider, for series that have no pool yet. The device plugin's have lowest priority."""
    *others, last = (substitute(query(provider)(context)) for provider in context.providers.values())
    branches = [*(text for text in others if text != last), last]
    return last if len(branches) == 1 else bracket(first_of([bracket(branch) for branch in branches], on=on))


def except_on(context: ClusterContext, expr: str, excepted: Callable[[AllocationProvider], bool]) -> str:
    """The query's series, less those on the nodes of some providers."""
    names = [name for name, provider in context.providers.items() if excepted(provider)]
    return f"{bracket(expr)}\nunless on (node) {nodes_of(names)}" if names else expr


def unless_unknown(context: ClusterContext, expr: str) -> str:
    """The query's series, less those on the nodes of a provider whose source has no data now."""
    for name, provider in context.providers.items():
        if provider.known:
            expr = f"{bracket(expr)}\nunless on (node) ({nodes_of([name])} unless on () {provider.known(context)})"
    return expr


def untraced(context: ClusterContext) -> str:
    """A query for the pods that their provider cannot place on all their devices, or nothing if it always can."""
    pods = [
        f"{bracket(substitute(provider.untraceable(context)))} and on (node) {nodes_of([name])}"
        for name, provider in context.providers.items()
        if provider.untraceable
    ]
    template = """
        group by ($pod) (pod:gpus_allocated:sum)
        and on ($pod) $pods
        unless on ($pod) sum by ($pod) (pod:gpu_share:ratio) > max by ($pod) (pod:gpus_allocated:sum) - 0.001
        """
    return substitute(template, pods=bracket(first_of(pods))) if pods else ""


def holder_records(named: QueryTemplate, count: Count) -> tuple[Record, Record]:
    """A vendor's records of who holds each device, given a query for the holders that its exporter names."""

    def replaced(context: ClusterContext) -> bool:
        return any(provider.holders for provider in context.providers.values())

    def holders(context: ClusterContext) -> str:
        if not replaced(context):
            return named(context)
        # `* 1` drops the record's name, so that the providers' series differ only where their labels do.
        return by_provider(context, lambda provider: provider.holders or (lambda context: f"{NAMED} * 1"))

    def named_count(context: ClusterContext) -> int:
        return count(context) - sum(pool.units for pool in context.pools if not pool.allocation.named_by_exporter)

    return (
        Record(
            NAMED,
            "The share of a physical card behind each pod that the exporter names on a card or MIG instance. It is "
            "recorded only where a pool's `allocation` has a better source of holders.",
            lambda context: named(context) if replaced(context) else None,
            named_count,
            basis="upper bound",
        ),
        Record(
            "pod:gpu_share:ratio",
            "The share of a physical card that a pod holds, for each card or partition that it is known to be on.",
            holders,
            count,
        ),
    )
