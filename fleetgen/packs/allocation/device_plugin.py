"""The device plugin as an allocation provider: GPUs are extended resources, which nodes offer and pods request."""

from __future__ import annotations

from fleetgen import names
from fleetgen.model import ClusterContext, Pack, Record
from fleetgen.model.allocation import AllocationProvider, DevicePluginQueries
from fleetgen.model.queries import GPU_NODES, from_pools
from fleetgen.promql.text import bracket, combined, constants, first_of, substitute
from fleetgen.spec.sections.allocation import DEVICE_PLUGIN


def _replicas(context: ClusterContext) -> str:
    from_labels = [query for vendor in context.declared(DevicePluginQueries) for query in vendor.replicas]
    from_spec = from_pools(context, lambda pool: pool.replicas if pool.replicas > 1 else None)
    return first_of([*from_labels, *from_spec, GPU_NODES], on="node")


def _unit_share(context: ClusterContext) -> str:
    from_vendors = [query for vendor in context.declared(DevicePluginQueries) for query in vendor.unit_shares]
    shares = first_of([*from_vendors, "node:gpu_units:sum ^ 0"], on="node, resource")
    return f"max by (node, resource) {bracket(shares)}\n/ on (node) group_left () node:gpu_replicas:max"


def _installed(context: ClusterContext) -> str:
    """Counts a node's cards from its capacity and labels or, while it advertises none, from its pool in the spec."""
    at_least = ["ceil(sum by (node) (node:gpu_units:sum * node:gpu_unit_share:ratio) - 0.001)"]
    at_least += [query for vendor in context.declared(DevicePluginQueries) for query in vendor.card_counts(context)]
    expected = from_pools(context, lambda pool: pool.gpus_per_node.fixed)
    return first_of([f"{combined('max', 'node', at_least)} > 0", *expected, f"0 * {GPU_NODES}"], on="node")


def _requested(node_matcher: str) -> str:
    """Each unfinished pod's GPU request: the sum over its containers, or an init container's if that is larger."""
    return substitute(
        """
        max by ($keys, resource) (
          sum by ($keys, resource) (
            max by ($keys, container, resource) (kube_pod_container_resource_requests{$gpu_resource, $node})
          )
          or
          kube_pod_init_container_resource_requests{$gpu_resource, $node}
        )
        unless on (namespace, pod, uid) kube_pod_status_phase{phase=~"Succeeded|Failed"} == 1
        """,
        keys="node, namespace, pod, uid",
        node=node_matcher,
    )


def _held(context: ClusterContext) -> str:
    template = """
        sum by ($pod) (
          $requested
          * on (node, resource) group_left () node:gpu_unit_share:ratio
        )
        """
    return substitute(template, requested=bracket(_requested('node!=""')))


def _pending_share(context: ClusterContext) -> str:
    """The share of a card that one unit of each GPU resource is, for pods that have no node yet.

    It is taken from the nodes that offer the resource, else from the spec's pools, else from the resource's name.
    """
    whole = {names.sanitized(vendor.resource): 1 for vendor in context.cluster.vendors}
    offered = {names.sanitized(name): share for pool in reversed(context.pools) for name, share in pool.shares.items()}
    requested = 'group by (resource) (kube_pod_container_resource_requests{$gpu_resource, node=""})'
    branches = [
        constants("resource", whole),
        "max by (resource) (node:gpu_unit_share:ratio)",
        constants("resource", {resource: share for resource, share in offered.items() if resource not in whole}),
        *(query for vendor in context.declared(DevicePluginQueries) for query in vendor.shares_by_name(requested)),
        requested,
    ]
    return first_of([branch for branch in branches if branch])


def _pending(context: ClusterContext) -> str:
    template = """
        sum by (namespace, pod) (
          $requested
          * on (resource) group_left () $share
        )
        """
    return substitute(template, requested=bracket(_requested('node=""')), share=bracket(_pending_share(context)))


def _node_resources(context: ClusterContext) -> int:
    return sum(pool.nodes.max * len(pool.shares) for pool in context.pools)


PACK = Pack(
    "device-plugin",
    (
        AllocationProvider(
            name=DEVICE_PLUGIN,
            advertised=lambda context: "node:gpu_units:sum",
            installed=_installed,
            offered=lambda context: "sum by (node) (node:gpu_units:sum * node:gpu_unit_share:ratio > 0)",
            held=_held,
            pending=_pending,
        ),
        Record(
            "node:gpu_units:sum",
            "The node's capacity of each GPU `resource`. It is 0 for a resource that only the node's pods "
            "still request.",
            """
            max by (node, resource) (kube_node_status_capacity{$gpu_resource})
            or
            0 * group by (node, resource) (kube_pod_container_resource_requests{$gpu_resource, node!=""} > 0)
            and on (node) kube_node_status_capacity
            """,
            _node_resources,
        ),
        Record(
            "node:gpu_replicas:max",
            "How many pods can share one of the node's cards or partitions. It is 1 without sharing.",
            _replicas,
            lambda context: context.nodes,
        ),
        Record(
            "node:gpu_unit_share:ratio",
            "The share of a physical card that one unit of each GPU `resource` is on the node.",
            _unit_share,
            _node_resources,
        ),
    ),
    group="inventory",
)
