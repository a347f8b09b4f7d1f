"""What NVIDIA's node labels and resource names say of a node's cards, under MIG and sharing.

Each fact is read from the live node where feature discovery labels it, and from the spec's pool where it does not.
Labels go out of date, so a MIG layout that the exporter and the node's capacity agree on outranks them.
"""

from __future__ import annotations

from fleetgen import names
from fleetgen.model import ClusterContext, Fault, KubeLabels, Pack, Record
from fleetgen.model.allocation import DevicePluginQueries
from fleetgen.model.queries import GPU_NODES, from_pools
from fleetgen.packs.nvidia.common import on_own_nodes
from fleetgen.promql.text import bracket, escape_regex, first_of, quote, substitute
from fleetgen.spec.fleet import Pool
from fleetgen.spec.hardware import USUAL_MIG_SLICES, profile_slices
from fleetgen.vendors.nvidia.labels import COUNT_LABEL, PRODUCT_LABEL, REPLICAS_LABEL
from fleetgen.vendors.nvidia.vendor import NVIDIA, nvidia_pools

_PRODUCT = names.state_label(PRODUCT_LABEL)

# How many cards or MIG instances a node advertises as plain GPUs.
_DEVICES = """(
  sum by (node) (node:gpu_units:sum{resource!~"nvidia_com_mig_.+"}) / on (node) node:gpu_replicas_declared:max
)"""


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
    return on_own_nodes(context, f"{bracket(first_of(branches, on='node'))}\nand on (node) node:gpu_pool:info")


def _node_count(context: ClusterContext) -> int:
    return sum(pool.nodes.max for pool in nvidia_pools(context.cluster))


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
    return substitute(
        """
        round(max by (node) (slice:gpu_share:ratio) * max by (node) (node:gpu_card_slices:max))
        and count by (node) (slice:gpu_share:ratio) == $devices
        unless on (node) node:gpu_units_allocatable:sum{resource=~"nvidia_com_mig_.+"} > 0
        or
        $stated
        unless on (node) (
          max by (node) (node:gpu_uuids:count) == $devices unless on (node) slice:gpu_share:ratio
        )
        """,
        stated=bracket(first_of([live, *unlabelled], on="node")),
        devices=_DEVICES,
    )


def _instances_per_card(context: ClusterContext) -> str:
    """Under MIG `single`: the pool's instances on each card if the node has the pool's profile, else all that fit."""

    def single_instances(pool: Pool) -> int | None:
        return pool.mig.instances if pool.mig and pool.mig.single else None

    from_spec = [
        f"({count} and on (node) node:gpu_instance_slices:max == on (node) {slices})"
        for count, slices in zip(
            from_pools(context, single_instances), from_pools(context, _single_slices), strict=True
        )
    ]
    return bracket(first_of([*from_spec, "floor(node:gpu_card_slices:max / node:gpu_instance_slices:max)"], on="node"))


def _labelled_cards(context: ClusterContext) -> list[str]:
    """Under MIG `single` the count label counts instances. Under `mixed` it counts the whole cards, if any."""
    template = """
        ceil(node:gpu_count_label:value / on (node) $instances)
        or on (node) node:gpu_count_label:value
        """
    return [substitute(template, instances=_instances_per_card(context))]


def _card_counts(context: ClusterContext) -> list[str]:
    template = """
        ceil(
          $devices
          / on (node) $instances
        )
        """
    return [substitute(template, devices=_DEVICES, instances=_instances_per_card(context))]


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
        Fault("count-label-stale", "node", {"labels": {COUNT_LABEL: "56"}}, "The node's label counts 56 GPUs."),
        Fault(
            "replicas-label-stale",
            "node",
            {"labels": {REPLICAS_LABEL: "3"}},
            "The node's label says that each GPU has three replicas, whatever the device plugin advertises.",
        ),
        KubeLabels("nodes", lambda context: (PRODUCT_LABEL, COUNT_LABEL, REPLICAS_LABEL)),
        DevicePluginQueries(
            replicas=[f"{_number_in(REPLICAS_LABEL)} > 0"],  # under MIG `mixed` the label reads 0
            unit_shares=_UNIT_SHARES,
            carved=["sum by (node) (slice:gpu_share:ratio)"],
            labelled_cards=_labelled_cards,
            card_counts=_card_counts,
            shares_by_name=_shares_by_name,
        ),
        Record(
            "node:gpu_count_label:value",
            "The value of the node's `nvidia.com/gpu.count` label.",
            _number_in(COUNT_LABEL),
            _node_count,
            optional=True,
        ),
        Record(
            "node:gpu_card_slices:max",
            "The compute slices that each of the node's cards has under MIG.",
            _card_slices,
            _node_count,
        ),
        Record(
            "node:gpu_instance_slices:max",
            "The compute slices of each MIG instance, on a node that uses the MIG strategy `single`.",
            _instance_slices,
            lambda context: sum(pool.nodes.max for pool in context.pools if _single_slices(pool)),
            group="capacity",
        ),
    ),
    group="inventory",
    vendor=NVIDIA,
)
