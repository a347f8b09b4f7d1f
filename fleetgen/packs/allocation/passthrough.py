"""Passthrough as an allocation provider: the cards go to virtual machines, so no ordinary pod can have one.

A machine's pod holds what it requests, unmeasured, since the host has no driver for the card. The rest is unavailable.
"""

from __future__ import annotations

from dataclasses import replace

from fleetgen import names
from fleetgen.model import ClusterContext, Pack, SimNode, SimPod, SimUnit
from fleetgen.model.allocation import AllocationProvider, DevicePluginQueries, SimAllocation
from fleetgen.model.queries import from_pools
from fleetgen.packs.allocation import card_count
from fleetgen.packs.allocation.providers import FINISHED, nodes_of
from fleetgen.promql.text import bracket, quote, substitute
from fleetgen.spec.allocation import PASSTHROUGH
from fleetgen.vendors import all_vendors

_NODES = nodes_of([PASSTHROUGH.name])
# A vendor may give machines and containers the same resource. A pod that waits for that one is the device plugin's.
_ORDINARY = "kube_pod_container_resource_requests{$gpu_resource}"


def _resources(context: ClusterContext) -> str:
    """A matcher for the resources that stand for cards. Switches, and cards' audio and USB ports, are named alike."""
    vendors = dict.fromkeys(pool.vendor for pool in context.pools_by(PASSTHROUGH))
    patterns = "|".join(vendor.vm_resource_pattern or vendor.resource_pattern for vendor in vendors)
    return f'resource=~{quote(patterns)}, resource!~"(?i).*(switch|audio|usb).*"'


def _capacity(context: ClusterContext) -> str:
    """A former resource lingers with none allocatable. If no resource is allocatable, they all count."""
    template = """
        sum by (node) (
          $capacity and on (node, resource) kube_node_status_allocatable{$resources} > 0
          or on (node) $capacity
        )
        """
    capacity = f"max by (node, resource) (kube_node_status_capacity{{{_resources(context)}}})"
    return substitute(template, capacity=capacity, resources=_resources(context))


def _card_counts(context: ClusterContext) -> list[str]:
    """The capacity, unless it is more than the pool's nodes can have: it then counts virtual GPUs."""
    (most,) = from_pools(context, lambda pool: pool.gpus_per_node.max)
    return [f"{_capacity(context)} and on (node) {_NODES} unless {_capacity(context)} > {most}"]


def _requested(context: ClusterContext, node: str) -> str:
    template = """
        sum by ($pod) (max by ($pod, container, resource) (kube_pod_container_resource_requests{$resources, $node}))
        unless on (namespace, pod) $finished
        """
    return bracket(substitute(template, resources=_resources(context), node=node, finished=FINISHED))


def _unit_share(context: ClusterContext) -> str:
    """The share of a card that a unit is on each node. Virtual GPUs divide the node's cards equally."""
    return f"(max by (node) (node:gpu_cards:max > 0) / {_capacity(context)} < 1 or group by (node) ({_NODES}))"


def _held(context: ClusterContext) -> str:
    requested = _requested(context, 'node!=""')
    return f"{requested}\n* on (node) group_left () {_unit_share(context)}"


def _pending(context: ClusterContext) -> str:
    requested = _requested(context, 'node=""')
    share = f"max({_unit_share(context)} and on (node) {_NODES}) or vector(1)"
    return f"{requested}\n* on () group_left () ({share})\nunless on (namespace, pod) {_ORDINARY}"


class _Simulation(SimAllocation):
    def resource(self, node: SimNode, unit: SimUnit) -> str:
        vendor = next(vendor for vendor in all_vendors() if vendor.resource == unit.resource)
        domain, model = vendor.resource.partition("/")[0], node.cards[0].model.product
        return f"{domain}/{names.sanitized(model).upper()}" if vendor.vm_resource_pattern else unit.resource

    def listed(self, pod: SimPod, node: SimNode) -> list[SimPod]:
        units = [unit for _, unit in node.units_of(pod)]
        return [replace(pod, requests={self.resource(node, units[0]): len(units)} if units else {})]


PACK = Pack(
    "passthrough",
    (
        AllocationProvider(
            name=PASSTHROUGH.name,
            advertised=lambda context: f"{_capacity(context)} unless on (node) node:gpu_units:sum",
            installed=card_count.installed,
            offered=lambda context: f"0 * group by (node) ({_NODES})",
            held=_held,
            pending=_pending,
            by_plugin=False,
            simulation=_Simulation(),
        ),
        DevicePluginQueries(card_counts=_card_counts),
    ),
    enabled=lambda context: bool(context.pools_by(PASSTHROUGH)),
    group="ledger",
)
