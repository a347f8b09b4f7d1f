"""What NVIDIA's node labels and resource names say of a node's cards, under MIG and sharing.

Each fact is read from the live node where feature discovery labels it, and from the spec's pool where it does not.
"""

from __future__ import annotations

from fleetgen import names
from fleetgen.model import ClusterContext, KubeLabels, Pack, Record
from fleetgen.model.allocation import DevicePluginQueries
from fleetgen.model.queries import GPU_NODES, from_pools
from fleetgen.promql.text import bracket, escape_regex, first_of, quote, substitute
from fleetgen.spec.fleet import Pool
from fleetgen.spec.hardware import USUAL_MIG_SLICES, profile_slices
from fleetgen.vendors.nvidia.labels import COUNT_LABEL, PRODUCT_LABEL, REPLICAS_LABEL
from fleetgen.vendors.nvidia.vendor import NVIDIA

_PRODUCT = names.state_label(PRODUCT_LABEL)


def _number_in(key: str) -> str:
    """A node label's value as a number. PromQL cannot convert one, so each of three digits is looked up in a table."""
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


def _card_slices(context: ClusterContext) -> str:
    products: dict[int, list[str]] = {}
    for model in context.fleet.models:
        if model.mig_slices not in (0, USUAL_MIG_SLICES):
            products.setdefault(model.mig_slices, []).append(escape_regex(model.product))
    live = [
        f"{slices} * group by (node) (kube_node_labels{{{_PRODUCT}=~{quote(f'({pattern})(-MIG-.*)?(-SHARED)?')}}})"
        for slices, pattern in ((slices, "|".join(patterns)) for slices, patterns in products.items())
    ]
    usual = f'{USUAL_MIG_SLICES} * group by (node) (kube_node_labels{{{_PRODUCT}!=""}})'
    from_spec = from_pools(context, lambda pool: pool.card_slices if pool.card_slices != USUAL_MIG_SLICES else None)
    branches = [*live, *([usual, *from_spec] if from_spec else []), f"{USUAL_MIG_SLICES} * {GPU_NODES}"]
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
        f'({spec} unless on (node) kube_node_labels{{{_PRODUCT}!=""}})' for spec in from_pools(context, _single_slices)
    ]
    return first_of([live, *unlabelled], on="node")


def _card_counts(context: ClusterContext) -> list[str]:
    def single_instances(pool: Pool) -> int | None:
        return pool.mig.instances if pool.mig and pool.mig.single else None

    def mixed_size(pool: Pool) -> int | None:
        return pool.gpus_per_node.fixed if pool.mig and not pool.mig.single else None

    instances_per_card = [
        f"({count} and on (node) node:gpu_instance_slices:max == on (node) {slices})"
        for count, slices in zip(
            from_pools(context, single_instances), from_pools(context, _single_slices), strict=True
        )
    ]
    instances_per_card.append("floor(node:gpu_card_slices:max / node:gpu_instance_slices:max)")
    at_least = [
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
        for size in from_pools(context, mixed_size)
    ]
    return at_least


def _shares_by_name(requested: str) -> list[str]:
    template = """
        max by (resource) (
          label_replace($requested, "number", "$1", "resource", "nvidia_com_mig_([1-8])[cg]_.*")
          * on (number) group_left () cluster:number:value / $slices
        )
        """
    return [substitute(template, requested=requested, slices=USUAL_MIG_SLICES)]


_UNIT_SHARES = (
    # Under MIG `mixed`, the resource's name has the instance's slices.
    substitute(
        """
        label_replace(node:gpu_units:sum ^ 0, "number", "$1", "resource", "nvidia_com_mig_([1-8])[cg]_.*")
        * on (number) group_left () cluster:number:value
        / on (node) group_left () node:gpu_card_slices:max
        """
    ),
    "node:gpu_units:sum ^ 0 * on (node) group_left () (node:gpu_instance_slices:max / node:gpu_card_slices:max)",
)

PACK = Pack(
    "nvidia-node-labels",
    (
        KubeLabels("nodes", lambda context: (PRODUCT_LABEL, COUNT_LABEL, REPLICAS_LABEL)),
        DevicePluginQueries(
            replicas=[f"{_number_in(REPLICAS_LABEL)} > 0"],  # under MIG `mixed` the label reads 0
            unit_shares=_UNIT_SHARES,
            card_counts=_card_counts,
            shares_by_name=_shares_by_name,
        ),
        Record(
            "node:gpu_count_label:value",
            "The value of the node's `nvidia.com/gpu.count` label.",
            _number_in(COUNT_LABEL),
            lambda context: context.nodes,
        ),
        Record(
            "node:gpu_card_slices:max",
            "The compute slices that each of the node's cards has under MIG.",
            _card_slices,
            lambda context: context.nodes,
        ),
        Record(
            "node:gpu_instance_slices:max",
            "The compute slices of each MIG instance, on a node that uses the MIG strategy `single`.",
            _instance_slices,
            lambda context: sum(pool.nodes.max for pool in context.pools if _single_slices(pool)),
        ),
    ),
    group="inventory",
    vendor=NVIDIA,
)
