"""What Kubernetes says is there: the GPU nodes, their pools and prices, and what one unit of a resource is worth.

Each fact is read from the live node where feature discovery labels it, and from the spec's pool where it does not.
"""

from __future__ import annotations

from collections.abc import Iterator

from fleetgen import names
from fleetgen.model import ClusterContext, KubeLabels, Pack, Record
from fleetgen.model.queries import declared, nodes_matching
from fleetgen.promql.text import bracket, combined, constants, escape_regex, first_of, labelled, quote, substitute
from fleetgen.spec.fleet import Pool, profile_slices
from fleetgen.vendors.nvidia.hardware.models import USUAL_MIG_SLICES

_NODES = "group by (node) (node:gpu_pool:info)"
_PRODUCT = names.state_label(names.PRODUCT_LABEL)


def _node_labels(context: ClusterContext) -> Iterator[str]:
    yield from (names.PRODUCT_LABEL, names.COUNT_LABEL, names.REPLICAS_LABEL, names.PRESENT_LABEL)
    for pool in context.pools:
        yield from pool.selector
        yield from (key for price in pool.prices for key in price.selector)


def _pool_of_node(context: ClusterContext) -> str:
    branches = [labelled(f"group by (node) ({nodes_matching(p.selector)})", "pool", p.name) for p in context.pools]
    present = nodes_matching({names.PRESENT_LABEL: ("true",)})
    branches.append(labelled(f"group by (node) (node:gpu_units:sum > 0 or {present})", "pool", names.NO_POOL))
    return f"{bracket(first_of(branches, on='node'))}\nand on (node) (node:gpu_units:sum or {present})"


def _number_in(key: str) -> str:
    """PromQL cannot read a label as a number, so each digit is looked up in a table and the three are added."""
    label = names.state_label(key)
    return substitute(
        """
        max by (node) (
          sum by (node, $label) (
            (
              label_replace($nodes, "number", "$1", $name, "[0-9]{0,2}([0-9])")
              or
              label_replace($nodes, "number", "${1}0", $name, "[0-9]?([0-9])[0-9]")
              or
              label_replace($nodes, "number", "${1}00", $name, "([0-9])[0-9]{2}")
            )
            * on (number) group_left () cluster:number:value
          )
        )
        """,
        label=label,
        name=quote(label),
        nodes=f"group by (node, {label}) (kube_node_labels)",
    )


def _replicas(context: ClusterContext) -> str:
    """Under MIG `mixed` the label reads 0."""
    from_spec = declared(context, lambda pool: pool.replicas if pool.replicas > 1 else None)
    return first_of([f"{_number_in(names.REPLICAS_LABEL)} > 0", *from_spec, _NODES], on="node")


def _card_slices(context: ClusterContext) -> str:
    products: dict[int, list[str]] = {}
    for model in context.fleet.models:
        if model.mig_slices not in (0, USUAL_MIG_SLICES):
            products.setdefault(model.mig_slices, []).append(escape_regex(model.product))
    live = [
        f"{slices} * group by (node) (kube_node_labels{{{_PRODUCT}=~{quote(f'({pattern})(-MIG-.*)?(-SHARED)?')}}})"
        for slices, pattern in ((slices, "|".join(its)) for slices, its in products.items())
    ]
    usual = f'{USUAL_MIG_SLICES} * group by (node) (kube_node_labels{{{_PRODUCT}!=""}})'
    from_spec = declared(context, lambda pool: pool.card_slices if pool.card_slices != USUAL_MIG_SLICES else None)
    branches = [*live, *([usual, *from_spec] if from_spec else []), f"{USUAL_MIG_SLICES} * {_NODES}"]
    return f"{bracket(first_of(branches, on='node'))}\nand on (node) node:gpu_pool:info"


def _single_slices(pool: Pool) -> int | None:
    return profile_slices(next(iter(pool.mig.profiles))) if pool.mig and pool.mig.single else None


def _instance_slices(context: ClusterContext) -> str:
    live = substitute(
        """
        max by (node) (
          label_replace(kube_node_labels{$product=~".*-MIG-[1-8][cg].*"}, "number", "$1", $label, ".*-MIG-(.).*")
          * on (number) group_left () cluster:number:value
        )
        """,
        product=_PRODUCT,
        label=quote(_PRODUCT),
    )
    unlabelled = [
        f'({spec} unless on (node) kube_node_labels{{{_PRODUCT}!=""}})' for spec in declared(context, _single_slices)
    ]
    return first_of([live, *unlabelled], on="node")


def _cards(context: ClusterContext) -> str:
    def carved(pool: Pool) -> int | None:
        return pool.mig.instances if pool.mig and pool.mig.single else None

    def mixed_size(pool: Pool) -> int | None:
        return pool.gpus_per_node.fixed if pool.mig and not pool.mig.single else None

    instances_per_card = [
        f"({count} and on (node) node:gpu_instance_slices:max == on (node) {slices})"
        for count, slices in zip(declared(context, carved), declared(context, _single_slices), strict=True)
    ]
    instances_per_card.append("floor(node:gpu_card_slices:max / node:gpu_instance_slices:max)")
    at_least = [
        "ceil(sum by (node) (node:gpu_units:sum * node:gpu_unit_share:ratio) - 0.001)",
        # Under MIG `single` the label counts instances.
        "max by (node) (node:gpu_count_label:value) unless on (node) node:gpu_instance_slices:max",
        "ceil(\n  sum by (node) (node:gpu_units:sum) / on (node) node:gpu_replicas:max\n  / on (node) "
        + bracket(first_of(instances_per_card, on="node")).replace("\n", "\n  ")
        + "\n)",
    ]
    # Under MIG `mixed` the label counts only the whole cards, if the node has any.
    at_least += [
        substitute(
            """
            $size
            and on (node) node:gpu_units:sum{resource=~"nvidia_com_mig_.+"} > 0
            unless on (node) (
              node:gpu_count_label:value unless on (node) node:gpu_units:sum{resource!~"nvidia_com_mig_.+"} > 0
            )
            """,
            size=size,
        )
        for size in declared(context, mixed_size)
    ]
    expected = declared(context, lambda pool: pool.gpus_per_node.fixed)
    return first_of([f"{combined('max', 'node', at_least)} > 0", *expected, f"0 * {_NODES}"], on="node")


def _price(context: ClusterContext) -> str | None:
    branches = [
        f"{price.per_gpu_hour} * group by (node) (node:gpu_pool:info{{pool={quote(pool.name)}}}"
        + (f" and on (node) {nodes_matching(price.selector)})" if price.selector else ")")
        for pool in context.pools
        for price in pool.prices
    ]
    return first_of(branches, on="node") or None


def _nodes_in_pool(context: ClusterContext) -> str:
    return substitute(
        """
        count by (pool) ($pools)
        or
        $declared_pools and on () cluster:gpu_inventory:info
        """,
        declared_pools=bracket(constants("pool", {pool.name: 0 for pool in context.pools}) or ""),
    )


def _node_resources(context: ClusterContext) -> int:
    return sum(pool.nodes.max * len(pool.shares) for pool in context.pools)


_NUMBERS = sorted({digit * place for digit in range(10) for place in (1, 10, 100)})

PACK = Pack(
    "inventory",
    (
        KubeLabels("nodes", _node_labels),
        Record(
            "cluster:gpu_inventory:info",
            "1 while Kubernetes' node data is there.",
            """
            group(kube_node_status_capacity)
            and group(kube_node_labels)
            and group(kube_node_status_condition{condition="Ready"})
            """,
            lambda context: 1,
        ),
        Record(
            "cluster:number:value",
            "A table from digits to their values, since PromQL cannot read a label as a number.",
            constants("number", {str(value): value for value in _NUMBERS}) or "",
            lambda context: len(_NUMBERS),
        ),
        Record(
            "node:gpu_units:sum",
            "The node's capacity of each GPU resource; 0 for one that only its pods still name.",
            """
            max by (node, resource) (kube_node_status_capacity{$gpu_resource})
            or
            0 * group by (node, resource) (kube_pod_container_resource_requests{$gpu_resource, node!=""} > 0)
            and on (node) kube_node_status_capacity
            """,
            _node_resources,
        ),
        Record(
            "node:gpu_pool:info", "1 for each GPU node, with its pool.", _pool_of_node, lambda context: context.nodes
        ),
        Record(
            "pool:gpu_nodes:sum",
            "Nodes in the pool, NotReady ones too.",
            _nodes_in_pool,
            lambda context: len(context.pools),
        ),
        Record(
            "node:gpu_count_label:value",
            "The node's `nvidia.com/gpu.count` label.",
            _number_in(names.COUNT_LABEL),
            lambda context: context.nodes,
        ),
        Record(
            "node:gpu_replicas:max", "How many pods share a card or instance.", _replicas, lambda context: context.nodes
        ),
        Record(
            "node:gpu_card_slices:max",
            "The compute slices that each of the node's cards has under MIG.",
            _card_slices,
            lambda context: context.nodes,
        ),
        Record(
            "node:gpu_instance_slices:max",
            "Under MIG `single`, the compute slices of each instance.",
            _instance_slices,
            lambda context: sum(pool.nodes.max for pool in context.pools if _single_slices(pool)),
        ),
        Record(
            "node:gpu_unit_share:ratio",
            "The share of a physical card that one unit of the resource is.",
            """
            max by (node, resource) (
              label_replace(node:gpu_units:sum ^ 0, "number", "$1", "resource", "nvidia_com_mig_([1-8])[cg]_.*")
              * on (number) group_left () cluster:number:value
              / on (node) group_left () node:gpu_card_slices:max
              or on (node, resource)
              node:gpu_units:sum ^ 0 * on (node) group_left () (node:gpu_instance_slices:max / node:gpu_card_slices:max)
              or on (node, resource)
              node:gpu_units:sum ^ 0
            )
            / on (node) group_left () node:gpu_replicas:max
            """,
            _node_resources,
        ),
        Record(
            "node:gpu_cards:max",
            "Physical cards, by the node's capacity and labels or, while it advertises none, by its pool.",
            _cards,
            lambda context: context.nodes,
        ),
        Record(
            "node:gpu_schedulable:info",
            "1 for each GPU node that is Ready and not cordoned.",
            substitute(
                """
                $nodes
                and on (node) kube_node_status_condition{condition="Ready", status="true"} == 1
                unless on (node) kube_node_spec_unschedulable == 1
                """,
                nodes=_NODES,
            ),
            lambda context: context.nodes,
        ),
        Record(
            "node:gpu_hourly_price:max",
            "The price of one of the node's cards for an hour. An unpriced node has no series.",
            _price,
            lambda context: sum(pool.nodes.max for pool in context.pools if pool.prices),
            basis="upper bound",
        ),
    ),
    order=10,
)
