"""The GPU ledger, in physical cards, from the pod up to the fleet.

    installed = allocated + free + unavailable
    allocated = busy + stranded + unmeasured
    idle <= stranded

Kubernetes says what is offered and held, and the exporter says how much of that is busy. The last term of each identity
is what the others leave, and all are in one rule group, so both hold at every evaluation. Where a hosted ruler's limit
splits that group, each level's terms stay together.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from fleetgen import names
from fleetgen.durations import DAY, format_duration
from fleetgen.model import ClusterContext, KubeLabels, Pack, Record
from fleetgen.model.queries import GPU_NODES
from fleetgen.packs.accounting.idle import QUIET, QUIET_ENDED, idle_pods
from fleetgen.packs.accounting.team_tables import team_of_namespace
from fleetgen.packs.allocation.providers import by_provider, of_any_provider, unless_unknown
from fleetgen.promql.text import bracket, combined, first_of, one_of, substitute
from fleetgen.spec.fleet import Pool
from fleetgen.spec.sections.retention import RETENTION
from fleetgen.spec.sections.ruler import joins_clusters

_MEANINGS = {
    "gpus_installed": "Cards in the GPU nodes that Kubernetes lists, including NotReady nodes.",
    "gpus_reporting": "Cards that the GPU exporter reports.",
    "gpus_allocated": "GPUs held by pods that are bound to a node and not finished.",
    "gpus_free": "GPUs that are not allocated, and that a pod could have now.",
    "gpus_unavailable": "GPUs that are not allocated, and that no pod could have: their node is NotReady or cordoned, "
    "does not offer them, or they work for something that holds no request.",
    "gpus_unmeasured": "GPUs that are held, and whose telemetry is missing, impossible or frozen.",
    "gpus_busy": "GPUs that are held and working: the share held, times its SM activity.",
    "gpus_stranded": "GPUs that are held but not working: the share held, times (1 - SM activity).",
    "gpus_idle": "The part of the stranded GPUs whose pod has done next to nothing for 30 minutes, and which can be "
    "reclaimed.",
    "gpus_pending": "GPUs requested by pods that are not bound to a node yet.",
    "gpu_power_watts": "The GPUs' power draw. Each card counts once, and a namespace or team gets the share that "
    "its pods hold.",
    "gpu_cost_per_hour": "The hourly cost of the held GPUs: the share held, times its node's price. "
    "An unpriced GPU adds nothing.",
}
_HELD = ("gpus_allocated", "gpus_unmeasured", "gpus_busy", "gpus_stranded", "gpus_idle")
_COST, _POWER, _PENDING = "gpu_cost_per_hour", "gpu_power_watts", "gpus_pending"
_TERMS = ("gpus_installed", "gpus_free", "gpus_unavailable", *_HELD)
# What stays in one group: pods with their nodes, namespaces with their teams, and pools with their cluster.
_NODES, _OWNERS, _TOTALS = "nodes", "teams", "totals"
_UNDECLARED = f'"pool", "{names.NO_POOL}", "", ""'


def _held(context: ClusterContext) -> str:
    return bracket(by_provider(context, lambda provider: provider.held))


def _overcommit(context: ClusterContext) -> str:
    return f"sum by (node) {_held(context)}\n/ max by (node) (node:gpu_cards:max > 0) > 1.001"


def _allocated(context: ClusterContext) -> str:
    """What each pod holds. Pods that request more than their node has divide its cards in proportion."""
    return (
        f"{_held(context)}\n/ on (node) group_left () "
        "(max by (node) (node:gpu_overcommit:ratio) or group by (node) (node:gpu_pool:info)) > 0"
    )


def _pending(context: ClusterContext) -> str:
    requested = of_any_provider(context, lambda provider: provider.pending, on="namespace, pod")
    stand_ins = [provider.stand_ins(context) for provider in context.providers.values() if provider.stand_ins]
    return "\nunless on (namespace, pod) ".join([f"{requested} > 0", "pod:gpus_allocated:sum", *stand_ins])


def _pod_records() -> Iterator[Record]:
    def record(quantity: str, expr: str | Callable[[ClusterContext], str]) -> Record:
        count = (lambda context: 0) if quantity == _PENDING else (lambda context: context.pods)
        return Record(f"pod:{quantity}:sum", _MEANINGS[quantity], expr, count, together=_NODES)

    yield record("gpus_allocated", _allocated)
    yield record(_PENDING, _pending)
    # Partitions are sevenths of a card. Without `round`, the error of adding them up would read as an unmeasured GPU.
    yield record(
        "gpus_unmeasured",
        """
        clamp_min(round(pod:gpus_allocated:sum - pod:gpus_measured:sum, 1e-9), 0)
        or pod:gpus_allocated:sum
        """,
    )
    yield record(
        "gpus_busy",
        """
        clamp_min(pod:gpus_allocated:sum - pod:gpus_unmeasured:sum, 0) * pod:gpu_activity:ratio
        or 0 * pod:gpus_allocated:sum
        """,
    )
    yield record("gpus_stranded", "clamp_min(pod:gpus_allocated:sum - pod:gpus_unmeasured:sum - pod:gpus_busy:sum, 0)")
    yield record("gpus_idle", idle_pods)


def _pools_with(context: ClusterContext, quantity: str) -> list[Pool]:
    return [pool for pool in context.pools if pool.priced or quantity != _COST]


def _node_records() -> Iterator[Record]:
    def record(quantity: str, expr: str | Callable[[ClusterContext], str]) -> Record:
        def count(context: ClusterContext) -> int:
            return sum(pool.nodes.max for pool in _pools_with(context, quantity))

        return Record(
            f"node:{quantity}:sum", _MEANINGS[quantity], expr, count, together=_NODES if quantity in _TERMS else ""
        )

    def in_pool(by_node: str) -> str:
        return f"{by_node} * on (node) group_left (pool) $pools"

    def in_pool_or_undeclared(by_node: str) -> str:
        """Adds the node's pool. Telemetry from a node that Kubernetes does not list still counts, in no pool."""
        unlisted = f"label_replace(group by (node) (node:gpu_uuids:count), {_UNDECLARED})"
        return f"{by_node} * on (node) group_left (pool) {bracket(first_of(['$pools', unlisted], on='node'))}"

    def of_pods(quantity: str, none: str) -> str:
        return first_of([in_pool(f"sum by (node) (pod:{quantity}:sum)"), none], on="node")

    # The pods are read at this instant, and the records of other groups may be an interval old. So that a node does
    # not seem empty just as the source of its pods goes or returns, it needs both to have any figures.
    empty = "0 * $pools and on (node) node:gpu_cards:max and on () kube_node_status_capacity"
    yield record("gpus_allocated", lambda context: of_pods("gpus_allocated", unless_unknown(context, empty)))
    for quantity in _HELD[1:]:
        yield record(quantity, of_pods(quantity, "0 * node:gpus_allocated:sum"))
    # A card that a pod holds exists, even if no source counts the node's cards.
    at_least = ["node:gpu_cards:max", "ceil(node:gpus_allocated:sum - 0.001) > 0", "0 * node:gpus_allocated:sum"]
    installed = in_pool(combined("max", "node", at_least))
    yield record("gpus_installed", f"{installed}\nand on (node) node:gpus_allocated:sum")
    yield record(
        "gpus_free",
        """
        (
          - node:gpus_allocated:sum
          + on (node) group_left () (
            max by (node) (node:gpus_offered:sum) - max by (node) (node:gpus_unrequested:sum)
            or max by (node) (node:gpus_offered:sum)
          )
        ) > 1e-9 <= node:gpus_installed:sum - node:gpus_allocated:sum + 1e-9
        and on (node) node:gpu_schedulable:info
        or 0 * node:gpus_installed:sum
        """,
    )
    yield record(
        "gpus_unavailable",
        """
        node:gpus_installed:sum - node:gpus_allocated:sum - node:gpus_free:sum > 1e-9
        or 0 * node:gpus_installed:sum
        """,
    )
    yield record(
        "gpus_reporting", first_of([in_pool_or_undeclared("max by (node) (node:gpu_uuids:count)"), "0 * $pools"])
    )
    yield record(_POWER, in_pool_or_undeclared("sum by (node) (gpu:power_watts:max)"))
    yield record(_COST, "node:gpus_allocated:sum * on (node) group_left () node:gpu_hourly_price:max")


def _owner_records(quantity: str) -> Iterator[Record]:
    """One quantity's records for namespaces and for teams. They keep `pool`, because prices differ by pool."""
    of_pods = {
        _COST: "pod:gpus_allocated:sum * on (node) group_left () node:gpu_hourly_price:max",
        _POWER: "(pod:gpu_power_watts:sum and pod:gpus_allocated:sum)",
    }.get(quantity, f"pod:{quantity}:sum")
    by_namespace = f"sum by (namespace, pool) ({of_pods} * on (node) group_left (pool) $pools)"
    by_team = "team, pool"
    if quantity == _PENDING:
        by_namespace, by_team = f"sum by (namespace) ({of_pods})", "team"

    def count(context: ClusterContext, owners: int) -> int:
        if quantity == _PENDING:
            return 0  # series are counted for a healthy cluster, in which no pod waits
        return sum(min(owners, pool.units) for pool in _pools_with(context, quantity))

    yield Record(
        f"namespace:{quantity}:sum",
        _MEANINGS[quantity],
        f"{by_namespace}\n* on (namespace) group_left (team) $teams",
        lambda context: count(context, context.namespaces),
        basis="estimate",
        rollup="sum",
        together=_OWNERS,
    )
    yield Record(
        f"team:{quantity}:sum",
        _MEANINGS[quantity],
        f"sum by ({by_team}) (namespace:{quantity}:sum)",
        lambda context: count(context, context.teams),
        basis="upper bound",
        rollup="sum",
        together=_OWNERS,
    )


def _total_records(quantity: str) -> Iterator[Record]:
    doc, nodes = _MEANINGS[quantity], f"node:{quantity}:sum"
    together = _TOTALS if quantity in (*_TERMS, _PENDING) else ""
    if quantity == _PENDING:
        total = "sum(pod:gpus_pending:sum)"
    else:
        # After a restart, a node that changed pool has both series for five minutes.
        total = f"sum(max by (node) ({nodes}))"
        yield Record(
            f"pool:{quantity}:sum",
            doc,
            f"sum by (pool) ({nodes})",
            lambda context: sum(bool(pool.nodes.max) for pool in _pools_with(context, quantity)),
            rollup="sum",
            together=together,
        )
    if quantity == _PENDING:
        total += " or 0 * group(cluster:gpus_installed:sum)"
    elif quantity not in (_COST, _POWER):
        total += " or 0 * group(cluster:gpu_inventory:info) unless on () node:gpu_pool:info"
    yield Record(f"cluster:{quantity}:sum", doc, total, lambda context: 1, rollup="sum", together=together)
    yield Record(
        f"fleet:{quantity}:sum",
        doc,
        partial(_fleet_total, quantity),
        lambda context: 1,
        scope="fleet",
        rollup="sum",
        together=together,
    )


def _fleet_total(quantity: str, context: ClusterContext) -> str:
    """The fleet's total. Each cluster counts once, however many copies of its series a store has.

    For a day after a cluster stops sending to the hub or ruler, its cards count as installed and unavailable.
    """
    each = f"max by (cluster) (cluster:{quantity}:sum)"
    if not joins_clusters(context.fleet) or quantity not in ("gpus_installed", "gpus_unavailable"):
        return f"sum({each})"
    return substitute(
        """
        sum(
          $each
          or
          max by (cluster) (last_over_time(cluster:gpus_installed:sum{$listed}[$remembered]))
        )
        """,
        each=each,
        listed=one_of("cluster", (cluster.name for cluster in context.fleet.clusters)),
        remembered=format_duration(min(DAY, RETENTION.of(context.fleet).raw)),
    )


PACK = Pack(
    "ledger",
    (
        KubeLabels("namespaces", lambda context: filter(None, [context.fleet.team_label])),
        Record(
            "node:gpu_overcommit:ratio",
            "The GPUs that the node's pods request, over its cards. No series while the cards cover the requests.",
            _overcommit,
            lambda context: 0,
            together=_NODES,
        ),
        *(QUIET, QUIET_ENDED),
        *_pod_records(),
        *_node_records(),
        Record(
            "cluster:gpu_coverage:sum",
            "The share of the cluster's GPU nodes that have figures in the ledger, from 0 to 1. It is 1 for a cluster "
            "without GPU nodes, and has no series while Kubernetes' node data is missing.",
            f"avg(group by (node) (node:gpus_allocated:sum) or 0 * {GPU_NODES})\nor group(cluster:gpu_inventory:info)",
            lambda context: 1,
            rollup="sum",
            together=_TOTALS,
        ),
        Record(
            "namespace:gpu_demand:info",
            "1 for each namespace with a pod that holds or awaits a GPU.",
            "group by (namespace) (pod:gpus_allocated:sum) or group by (namespace) (pod:gpus_pending:sum)",
            lambda context: min(context.namespaces, context.pods),
            basis="estimate",
            together=_OWNERS,
        ),
        Record(
            "namespace:gpu_team:info",
            "1 for each namespace with a pod that holds or awaits a GPU, with the namespace's `team`.",
            team_of_namespace,
            lambda context: min(context.namespaces, context.pods),
            basis="estimate",
            together=_OWNERS,
        ),
        *(record for quantity in (*_HELD, _PENDING, _POWER, _COST) for record in _owner_records(quantity)),
        *(record for quantity in _MEANINGS for record in _total_records(quantity)),
    ),
)
