"""How many physical cards a device plugin's node has, by a vote of the spec, the labels, the exporter and the capacity.

Each of the four is sometimes wrong. The count is the largest that two of them support, and no fewer than have reported.
"""

from __future__ import annotations

from fleetgen.durations import DAY, format_duration
from fleetgen.model import ClusterContext, Record
from fleetgen.model.allocation import DevicePluginQueries
from fleetgen.model.queries import GPU_NODES, from_pools, on_pools
from fleetgen.promql.text import bracket, combined, first_of, labelled, substitute
from fleetgen.spec.sections.retention import RETENTION

REPORTING = "max by (node) (node:gpu_slots:count)"
_CREATED = 'count_values by (node) ("created", max by (node) (kube_node_created))'


def _claim(source: str) -> str:
    return f'max by (node) (node:gpu_cards_claimed:max{{source="{source}"}})'


def _claims(context: ClusterContext, by_capacity: str) -> str:
    vendors = context.declared(DevicePluginQueries)
    remembered = substitute(
        f"max_over_time(node:gpu_cards_before_loss:max[$memory]) and on (node, created) {_CREATED}",
        memory=format_duration(min(DAY, RETENTION.of(context.fleet).raw)),
    )
    claims = {
        "spec": from_pools(context, lambda pool: pool.gpus_per_node.fixed),
        "labels": [query for vendor in vendors for query in vendor.labelled_cards(context)],
        "exporter": [REPORTING, remembered],
        "capacity": [by_capacity, *(query for vendor in vendors for query in vendor.card_counts(context))],
    }
    branches = [labelled(combined("max", "node", terms), "source", name) for name, terms in claims.items() if terms]
    return f"{bracket(first_of(branches))} > 0\nand on (node) node:gpu_pool:info"


def _credible_claims(context: ClusterContext) -> str:
    """The claims of the spec, the labels and the exporter, less that of an exporter which may be hiding free cards."""
    claims = 'node:gpu_cards_claimed:max{source!="capacity"}'
    hiding = [exporter.vendor for exporter in context.exporters if exporter.hides_free_cards(context)]
    if not hiding:
        return claims
    in_use = (
        'node:gpu_cards_claimed:max{source="exporter"}\n'
        "and on (node) kube_pod_container_resource_requests{$gpu_resource}"
    )
    return f"({claims} unless {bracket(on_pools(context, in_use, [p for p in context.pools if p.vendor in hiding]))})"


def installed(context: ClusterContext) -> str:
    """A query for each node's cards. It is 0 where no source tells them."""
    parts = {source: _claim(source) for source in ("spec", "labels", "exporter", "capacity")}
    (parts["most"],) = from_pools(context, lambda pool: pool.gpus_per_node.max)
    # Partitions and lost cards make the capacity too low, so it sides with the smallest claim that has room for it.
    # Sharing that nobody declared multiplies it, so it abstains where the exporter and another source show that.
    capacity = """
        (
          min by (node) (node:gpu_cards_claimed:max{source!="capacity"} >= on (node) group_left () $capacity)
          or $capacity
        )
        unless (
          $capacity >= 2 * $exporter_claim
          and ($exporter_claim == $labels or $capacity > $most)
        )
        """
    # Where the spec gives no fixed size, a capacity that sharing cannot explain stands in for it: one that is no
    # multiple of the exporter's cards, or of which only those cards are allocatable.
    stand_in = """
        (
          $capacity < 2 * $exporter_claim
          or $capacity and sum by (node) (node:gpu_units_allocatable:sum) == $exporter_claim
        )
        unless $capacity > $most
        unless $spec
        """
    parts["exporter_claim"] = parts.pop("exporter")
    votes = [
        _credible_claims(context),
        labelled(substitute(capacity, **parts), "source", "capacity"),
        labelled(substitute(stand_in, **parts), "source", "spec"),
    ]
    supported = f"min by (node) (topk by (node) (2, {bracket(first_of(votes))}))"
    remembered = substitute("$most < $exporter_claim or $exporter_claim", **parts)
    at_least = combined("max", "node", [supported, remembered, f"{REPORTING} and {GPU_NODES}"])
    return first_of([at_least, f"0 * {GPU_NODES}"])


def records(by_capacity: str) -> tuple[Record, ...]:
    """The records that `installed` reads. `by_capacity` is a query for the fewest cards that explain the capacity."""
    return (
        Record(
            "node:gpu_uuids:count",
            "The cards that report on the node.",
            "count by (node) (gpu:reporting:info)",
            lambda context: context.nodes,
            group="cards",
        ),
        Record(
            "node:gpu_slots:count",
            "The node's slots whose card reports. For a few minutes, a card and its replacement can both be stored.",
            "count by (node) (group by (node, gpu) (gpu:reporting:info))",
            lambda context: context.nodes,
            group="cards",
        ),
        Record(
            "node:gpu_cards_seen:max",
            "The cards that the node's exporter reports. `created` tells the node from an earlier one of its name.",
            f"{REPORTING}\n* on (node) group_left (created) {_CREATED}",
            lambda context: context.nodes,
        ),
        # This record has series only after a loss, which makes a day of it cheap to read.
        Record(
            "node:gpu_cards_before_loss:max",
            "The most cards that the node's exporter reported in the last hour, while it now reports fewer.",
            """
            max_over_time(node:gpu_cards_seen:max[1h]) > node:gpu_cards_seen:max
            or
            max_over_time(node:gpu_cards_seen:max[1h]) unless node:gpu_cards_seen:max
            """,
            lambda context: 0,
        ),
        Record(
            "node:gpu_cards_claimed:max",
            "How many cards each `source` says that the node has: the `spec`, the node's `labels`, its `capacity`, and "
            "the `exporter`, whose cards are remembered for a day.",
            lambda context: _claims(context, by_capacity),
            _claim_count,
        ),
    )


def _claim_count(context: ClusterContext) -> int:
    return sum(
        pool.nodes.max * (2 + bool(pool.gpus_per_node.fixed) + bool(pool.vendor.count_label)) for pool in context.pools
    )
