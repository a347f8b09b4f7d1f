"""The inventory according to Kubernetes: GPU nodes, their pools and cards, and whether pods can be placed on them."""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen import names
from fleetgen.model import ClusterContext, Fault, KubeLabels, Pack, Record
from fleetgen.model.queries import GPU_NODES, nodes_matching, on_pools
from fleetgen.packs.allocation.providers import by_provider, of_any_provider, own_pools, unless_unknown
from fleetgen.promql.text import bracket, constants, first_of, labelled, substitute
from fleetgen.spec.allocation import DEVICE_PLUGIN
from fleetgen.spec.fleet import Pool


def _node_labels(context: ClusterContext) -> Iterator[str]:
    yield from (key for vendor in context.cluster.vendors for key in (vendor.present_label, vendor.product_label))
    yield from (key for pool in context.pools for key in pool.selector)


def _pool_of_node(context: ClusterContext) -> str:
    advertised = of_any_provider(context, lambda provider: provider.advertised, on="node")
    present = " or ".join(
        f"{nodes_matching({vendor.present_label: ('true',)})} "
        f'or kube_node_labels{{{names.state_label(vendor.product_label)}!=""}}'
        for vendor in context.cluster.vendors
    )
    branches = [
        labelled(f"group by (node) ({nodes_matching(pool.selector)})", "pool", pool.name) for pool in context.pools
    ]
    branches.append(labelled(f"group by (node) ({advertised} > 0 or {present})", "pool", names.NO_POOL))
    evidence = [advertised, present]
    evidence += [nodes_matching(pool.selector) for pool in context.pools if not _by_plugin(context, pool)]
    return f"{bracket(first_of(branches, on='node'))}\nand on (node) ({' or '.join(evidence)})"


def _by_plugin(context: ClusterContext, pool: Pool) -> bool:
    return context.providers[pool.allocation.name].by_plugin


def _allocation_of_node(context: ClusterContext) -> str:
    branches = []
    for provider in list(context.providers.values())[:-1]:
        nodes = on_pools(context, GPU_NODES, own_pools(context, provider), undeclared=False)
        if not provider.by_plugin:
            undeclared = f'group by (node) (node:gpu_pool:info{{pool="{names.NO_POOL}"}})'
            nodes = first_of([nodes, f"{undeclared} and on (node) {bracket(provider.advertised(context))} > 0"])
        branches.append(labelled(nodes, "allocation", provider.name))
    return first_of(branches, on="node")


def _offered(context: ClusterContext) -> str:
    return substitute(
        """
        (
          $cards < $offered
          or $offered
          or 0 * $cards
        )
        and $cards
        """,
        cards="max by (node) (node:gpu_cards:max)",
        offered=bracket(by_provider(context, lambda provider: provider.offered)),
    )


def _nodes_in_pool(context: ClusterContext) -> str:
    return substitute(
        """
        count by (pool) ($pools)
        or
        $declared_pools and on () cluster:gpu_inventory:info
        """,
        declared_pools=bracket(constants("pool", {pool.name: 0 for pool in context.pools}) or ""),
    )


_NUMBERS = sorted({digit * place for digit in range(10) for place in (1, 10, 100)})


PACK = Pack(
    "inventory",
    (
        Fault("card-replaced", "card", {"replaced": True}, "A new card, with a new UUID, is in the slot."),
        KubeLabels("nodes", _node_labels),
        Record(
            "cluster:gpu_inventory:info",
            "1 while kube-state-metrics reports the nodes' capacity, labels and conditions.",
            """
            group(kube_node_status_capacity)
            and group(kube_node_labels)
            and group(kube_node_status_condition{condition="Ready"})
            """,
            lambda context: 1,
        ),
        Record(
            "cluster:number:value",
            "A lookup table from the label `number` to its value, since PromQL cannot read a label as a number.",
            constants("number", {str(value): value for value in _NUMBERS}) or "",
            lambda context: len(_NUMBERS),
        ),
        Record(
            "node:gpu_pool:info", "1 for each GPU node, with its pool.", _pool_of_node, lambda context: context.nodes
        ),
        Record(
            "node:gpu_allocation:info",
            "1 for each GPU node whose cards are not handed out by the device plugin alone, with its `allocation`.",
            _allocation_of_node,
            lambda context: sum(pool.nodes.max for pool in context.pools if pool.allocation is not DEVICE_PLUGIN),
        ),
        Record(
            "pool:gpu_nodes:sum",
            "The GPU nodes in the pool, including those that are NotReady.",
            _nodes_in_pool,
            lambda context: len(context.pools),
        ),
        Record(
            "node:gpu_cards:max",
            "The node's physical cards: the count that its sources support, of those in `node:gpu_cards_claimed:max`.",
            lambda context: unless_unknown(context, by_provider(context, lambda provider: provider.installed)),
            lambda context: context.nodes,
            group="capacity",
        ),
        Record(
            "node:gpus_offered:sum",
            "The part of the node's cards that the scheduler may hand out, whether or not pods hold it.",
            _offered,
            lambda context: context.nodes,
            group="capacity",
        ),
        Record(
            "node:gpu_schedulable:info",
            "1 for each GPU node that is Ready, not cordoned, and not set aside for virtual machines.",
            substitute(
                """
                $nodes
                and on (node) kube_node_status_condition{condition="Ready", status="true"} > 0
                unless on (node) kube_node_spec_unschedulable > 0
                unless on (node) kube_node_spec_taint{key="node.kubernetes.io/unschedulable"} > 0
                unless on (node) node:gpu_passthrough:info
                """,
                nodes=GPU_NODES,
            ),
            lambda context: context.nodes,
        ),
    ),
)
