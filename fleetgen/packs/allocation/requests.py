"""What pods request of a device plugin's resources, in cards: the provider that others build on."""

from __future__ import annotations

from fleetgen import names
from fleetgen.model import ClusterContext, Record
from fleetgen.model.allocation import AllocationProvider, DevicePluginQueries
from fleetgen.packs.allocation import card_count, units
from fleetgen.promql.text import bracket, combined, constants, first_of, labelled, one_of, substitute
from fleetgen.spec.allocation import DEVICE_PLUGIN, PASSTHROUGH

# A native sidecar is an init container that restarts always. kube-state-metrics says so from v2.11, and in any version
# such a container is still running when its pod is. The query reads every pod of the cluster, so it is recorded once.
SIDECARS = Record(
    "pod:gpu_sidecar_units:max",
    "The units of each GPU `resource` that a pod's native sidecar requests. No series while no sidecar requests any.",
    """
    max by ($pod, uid, container, resource) (kube_pod_init_container_resource_requests{$gpu_resource})
    and on (namespace, pod, uid, container) (
      kube_pod_init_container_info{restart_policy="Always"}
      or
      kube_pod_init_container_status_running > 0
      and on (namespace, pod, uid) kube_pod_status_phase{phase="Running"} > 0
    )
    """,
    lambda context: 0,
    group="ledger",
)


def requested_units(matcher: str) -> str:
    """Each unfinished pod's GPU request: the sum over its containers and sidecars, or a larger init container's."""
    return substitute(
        """
        max by ($keys, resource) (
          sum by ($keys, resource) (
            max by ($keys, container, resource) (
              kube_pod_container_resource_requests{$gpu_resource, $matcher} or pod:gpu_sidecar_units:max{$matcher}
            )
          )
          or
          kube_pod_init_container_resource_requests{$gpu_resource, $matcher}
        )
        unless on (namespace, pod, uid) kube_pod_status_phase{phase=~"Succeeded|Failed"} > 0
        """,
        keys="node, namespace, pod, uid",
        matcher=matcher,
    )


def _held(context: ClusterContext) -> str:
    template = """
        sum by ($pod) (
          $requested
          * on (node, resource) group_left () node:gpu_unit_share:ratio
        )
        """
    return substitute(template, requested=bracket(requested_units('node!=""')))


def _without_capacity(pools: list[str]) -> str:
    """Those of the pools that have no node with a GPU resource."""
    matcher = one_of("pool", pools)
    advertising = f"node:gpu_pool:info{{{matcher}}} and on (node) node:gpu_units:sum"
    return f"pool:gpu_nodes:sum{{{matcher}}} unless on (pool) ({advertising})"


def _pending_share(context: ClusterContext) -> str:
    """The share of a card that one unit of each GPU resource is, for pods that have no node yet.

    It is the largest that a node offers, or that a pool would if none of its nodes advertises GPUs, as while it scales
    up from zero. Failing both, the resource's name tells.
    """
    pools: dict[tuple[str, float], list[str]] = {}
    for pool in context.pools:
        for resource, share in pool.shares.items() if pool.nodes.max and pool.allocation is not PASSTHROUGH else ():
            pools.setdefault((names.sanitized(resource), share), []).append(pool.name)
    of_empty_pools = [
        labelled(f"{share} * group({_without_capacity(alike)})", "resource", resource)
        for (resource, share), alike in pools.items()
    ]
    of_nodes = f"node:gpu_unit_share:ratio and ({units.LIVE_UNITS} or on (node) node:gpu_units:sum)"
    in_spec = dict(sorted(pools))  # the largest share of each resource comes last
    requested = """group by (resource) (
  kube_pod_container_resource_requests{$gpu_resource, node=""}
  or kube_pod_init_container_resource_requests{$gpu_resource, node=""}
)"""
    branches = [
        combined("max", "resource", [of_nodes, *of_empty_pools]),
        constants("resource", in_spec),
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
    return substitute(template, requested=bracket(requested_units('node=""')), share=bracket(_pending_share(context)))


PLUGIN = AllocationProvider(
    name=DEVICE_PLUGIN.name,
    advertised=lambda context: "node:gpu_units:sum",
    installed=card_count.installed,
    offered=lambda context: (
        "sum by (node) (node:gpu_units_allocatable:sum * on (node, resource) node:gpu_unit_share:ratio)"
    ),
    held=_held,
    pending=_pending,
)
