"""What share of a physical card one unit of a GPU resource is, once partitions and sharing are taken into account.

The node's labels and the spec both say how many replicas a device has, and either may be out of date. The number that
counts is the one under which the node's capacity fits its cards.
"""

from __future__ import annotations

from fleetgen import names
from fleetgen.model import ClusterContext, Record
from fleetgen.model.allocation import DevicePluginQueries
from fleetgen.model.queries import GPU_NODES, from_pools
from fleetgen.packs.allocation.card_count import REPORTING
from fleetgen.promql.text import bracket, escape_regex, first_of, labelled, quote, substitute

# The capacity of the resources that a node serves now. A former resource lingers with none allocatable. While the
# device plugin restarts, none of any resource is allocatable, and then they all count.
LIVE_UNITS = "(node:gpu_units:sum and node:gpu_units_allocatable:sum > 0 or on (node) node:gpu_units:sum > 0)"
# The fewest cards that explain the capacity, if the devices are shared as declared.
CARDS_BY_CAPACITY = """ceil(
  sum by (node) (
    node:gpu_advertised_cards:sum{shared="true"} / on (node) group_left () node:gpu_replicas_declared:max
    or node:gpu_advertised_cards:sum
  )
  - 0.001
)"""


def replicas_in_spec(context: ClusterContext) -> list[str]:
    """A query for the replicas that each node's pool declares, as a list that is empty if no pool shares its cards."""
    return from_pools(context, lambda pool: pool.replicas if pool.replicas > 1 else None)


def carved(context: ClusterContext) -> list[str]:
    """Each vendor's query for the cards' worth of partitions that a node's exporter reports."""
    return [query for vendor in context.declared(DevicePluginQueries) for query in vendor.carved]


def _declared_replicas(context: ClusterContext) -> str:
    from_labels = [query for vendor in context.declared(DevicePluginQueries) for query in vendor.replicas]
    return first_of([*from_labels, *replicas_in_spec(context), GPU_NODES], on="node")


def _device_share(context: ClusterContext) -> str:
    """Adds `shared="false"` to a resource that keeps its usual name on a node that renames its shared ones."""
    from_vendors = [query for vendor in context.declared(DevicePluginQueries) for query in vendor.unit_shares]
    shares = first_of([*from_vendors, "node:gpu_units:sum ^ 0"], on="node, resource")
    own_names = {
        names.sanitized(pool.shared_resource)
        for pool in context.pools
        if pool.replicas > 1 and pool.shared_resource != pool.vendor.resource
    }
    renamed = quote("|".join([".+_shared", *map(escape_regex, sorted(own_names))]))
    unshared = substitute(
        """
        node:gpu_units:sum{resource!~$renamed} ^ 0
        and on (node) ($live and on (node, resource) node:gpu_units:sum{resource=~$renamed})
        """,
        renamed=renamed,
        live=LIVE_UNITS,
    )
    marks = [labelled(unshared, "shared", "false"), labelled("node:gpu_units:sum ^ 0", "shared", "true")]
    return (
        f"max by (node, resource) {bracket(shares)}\n* on (node, resource) group_left (shared) "
        f"group by (node, resource, shared) {bracket(first_of(marks, on='node, resource'))}"
    )


def _replicas(context: ClusterContext) -> str:
    """The first of the declared replicas, the spec's, and 1 that fits the capacity. Failing that, what it implies."""
    parts = {
        "capacity": "max by (node) (node:gpu_shared_capacity:max)",
        "cards": "max by (node) (node:gpu_cards:max > 0)",
        "declared": "max by (node) (node:gpu_replicas_declared:max)",
    }
    unshared = 'max by (node) (node:gpu_advertised_cards:sum{shared="false"})'
    # The devices that are shared may be all the cards, those that report, those not offered whole, or the partitions.
    devices = [parts["cards"], REPORTING, f"{parts['cards']} - {unshared} > 0", *carved(context)]
    each = first_of([labelled(query, "devices", str(index)) for index, query in enumerate(devices)])
    implied = substitute(
        """
        round(
          1 / $devices * on (node) group_left () $capacity,
          0.001
        )
        """,
        devices=bracket(each),
        **parts,
    )
    stated = [parts["declared"], *replicas_in_spec(context)]
    fitting = [f"{implied} == on (node) group_left () {replicas}" for replicas in stated]
    # Where what is allocatable fits, only the capacity is too high.
    # Where one resource fits by itself, the node offers its cards under several names, which is no sharing.
    offered = '(node:gpu_units_allocatable:sum * on (node, resource) node:gpu_device_share:ratio{shared="true"})'
    allocatable_fits = [f"$declared == round({total} by (node) {offered} / $cards, 0.001)" for total in ("sum", "max")]
    carved_cards = "($cards - sum by (node) (1 - sum by ($card) (slice:gpu_share:ratio)) > 0)"
    otherwise = [
        *allocatable_fits,
        # Sharing that nobody declared makes the capacity a multiple of the cards, or of what is carved out of them.
        _whole_number("$capacity / $cards"),
        _whole_number(f"($capacity > $cards + 0.001) / {carved_cards}"),
        "floor($capacity / $cards + 0.001) > $declared",
        # A label of 1 says little where no capacity bears it out: a plugin other than the vendor's does not change it.
        "$declared > 1 or $declared and $capacity",
        *replicas_in_spec(context),
        "$declared",
    ]
    branches = [f"max by (node) {bracket(query)}" for query in (*fitting, f"{implied} == 1")]
    branches += [substitute(query, **parts) for query in otherwise]
    return f"{bracket(first_of(branches))}\nand {GPU_NODES}"


def _whole_number(ratio: str) -> str:
    """The ratio's series that are whole numbers, but for rounding errors."""
    return f"round({ratio}, 0.001) == round({ratio})"


def _node_resources(context: ClusterContext) -> int:
    return sum(pool.nodes.max * len(pool.shares) for pool in context.pools)


RECORDS = (
    Record(
        "node:gpu_units:sum",
        "The node's capacity of each GPU `resource`. It is 0 for a resource that only the node's pods still request.",
        """
        max by (node, resource) (kube_node_status_capacity{$gpu_resource})
        or
        0 * group by (node, resource) (
          kube_pod_container_resource_requests{$gpu_resource, node!=""} > 0
          or kube_pod_init_container_resource_requests{$gpu_resource, node!=""} > 0
        )
        and on (node) kube_node_status_capacity
        """,
        _node_resources,
        group="inventory",
    ),
    Record(
        "node:gpu_units_allocatable:sum",
        "The units of each GPU `resource` that the node offers to pods: its capacity, less the unhealthy ones. "
        "Where kube-state-metrics publishes nothing that is allocatable, it is the capacity.",
        """
        max by (node, resource) (kube_node_status_allocatable{$gpu_resource})
        or
        max by (node, resource) (node:gpu_units:sum) unless on (node) kube_node_status_allocatable
        """,
        _node_resources,
        group="inventory",
    ),
    Record(
        "node:gpu_replicas_declared:max",
        "How many pods can share one of the node's cards or partitions, by the node's labels or else by the spec.",
        _declared_replicas,
        lambda context: context.nodes,
    ),
    Record(
        "node:gpu_device_share:ratio",
        "The share of a physical card that the device behind each GPU `resource` is, before it is shared. `shared` is "
        "`false` for a resource that the node's replicas do not apply to.",
        _device_share,
        _node_resources,
    ),
    Record(
        "node:gpu_advertised_cards:sum",
        "The node's capacity in cards, with each replica counted as the device that it shares.",
        f"sum by (node, shared) (node:gpu_device_share:ratio * on (node, resource) group_left () {LIVE_UNITS})",
        lambda context: context.nodes,
    ),
    Record(
        "node:gpu_shared_capacity:max",
        "The node's last capacity in cards that its replicas apply to. It outlasts a device plugin that is away.",
        'max by (node) (last_over_time(node:gpu_advertised_cards:sum{shared="true"}[1h]))',
        lambda context: context.nodes,
    ),
    Record(
        "node:gpu_replicas:max",
        "How many pods can share one of the node's cards or partitions: the number that makes the node's capacity fit "
        "its cards. It is 1 without sharing.",
        _replicas,
        lambda context: context.nodes,
    ),
    Record(
        "node:gpu_unit_share:ratio",
        "The share of a physical card that one unit of each GPU `resource` is on the node.",
        """
        max by (node, resource) (
          node:gpu_device_share:ratio{shared="true"} / on (node) group_left () node:gpu_replicas:max
          or node:gpu_device_share:ratio{shared="false"}
        )
        """,
        _node_resources,
    ),
)
