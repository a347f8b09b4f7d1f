"""Commitments: the GPUs that they cover, what goes unused, and each node's price in a cluster that has any.

Those with a selector are used first, and those without one cover what is left. The rules are in the ledger's group and
read its cards, so that this holds at every evaluation in which all nodes have a price:

    installed GPUs x their price + unused commitments = all commitments + uncovered GPUs x their ordinary price
"""

from __future__ import annotations

from collections.abc import Callable

from fleetgen.model import ClusterContext, KubeLabels, Pack, Record
from fleetgen.model.queries import nodes_matching
from fleetgen.packs.accounting.price_list import (
    PRICE,
    during,
    listed_price,
    listed_pricing,
    nodes_priced,
    price_labels,
    price_records,
    with_pricing,
)
from fleetgen.promql.text import bracket, first_of, labelled, number, one_of, quote, substitute
from fleetgen.spec.fleet import ANY_NODE, COMMITTED, SPOT, Commitment, Pool

_GPUS, _COST = "pool:gpus_committed:sum", "pool:gpu_commitment_cost_per_hour:sum"
_COVERABLE, _COVERED = "node:gpus_coverable:sum", "node:gpus_covered:sum"
_ANY = f"selector={quote(ANY_NODE)}"


def _pools(context: ClusterContext) -> list[Pool]:
    return [pool for pool in context.pools if pool.commitments]


def _in_pools(context: ClusterContext) -> str:
    return one_of("pool", (pool.name for pool in _pools(context)))


def _now(record: str) -> str:
    """The series that this evaluation has recorded. After a restart with a changed spec, the old ones linger."""
    return f"({record} and timestamp({record}) == time())"


def _query(context: ClusterContext, template: str, **more: str) -> str:
    return substitute(
        template,
        gpus=_now(_GPUS),
        rate=f"({_now(_COST)} / {_GPUS})",
        coverable=_now(_COVERABLE),
        covered=_now(_COVERED),
        installed=_now(f"node:gpus_installed:sum{{{_in_pools(context)}}}"),
        **more,
    )


def _in_force(context: ClusterContext, value: Callable[[Commitment], float]) -> str:
    """The sum of a value over the commitments whose terms are running, by pool and selector."""

    def one(pool: Pool, index: int, commitment: Commitment) -> str:
        query = f"vector({number(value(commitment))})"
        for label, text in (("pool", pool.name), ("selector", commitment.nodes), ("entry", str(index))):
            query = labelled(query, label, text)
        return during(commitment.term, query)

    each = [one(pool, *entry) for pool in _pools(context) for entry in enumerate(pool.commitments)]
    return f"sum by (pool, selector) {bracket(first_of(each))}"


def _coverable(context: ClusterContext) -> str:
    selected = [
        labelled(
            f"group by (node, pool) (node:gpu_pool:info{{pool={quote(pool.name)}}})\n"
            f"and on (node) {nodes_matching(selector)}",
            "selector",
            nodes,
        )
        for pool in _pools(context)
        for nodes, selector in {each.nodes: each.selector for each in pool.commitments if each.selector}.items()
    ]
    cards = "max by (node, pool) $installed > 0"
    if spot := nodes_priced(_pools(context), lambda price: price.pricing == SPOT):
        cards += f"\nunless on (node) {spot}"
    branches = [labelled("$cards", "selector", ANY_NODE)]
    if selected:
        matched = f"{bracket(first_of(selected))}\nand on (pool, selector) $gpus"
        branches.insert(0, f"$cards\n* on (node, pool) group_left (selector) {bracket(matched)}")
    return _query(context, substitute(first_of(branches, on="node"), cards=bracket(cards)))


def _covered(context: ClusterContext) -> str:
    def shared_out(cards: str, matcher: str) -> str:
        """Each node's cards, times the share of all such cards that the commitments are enough for."""
        template = f"""
            $cards
            * on (pool, selector) group_left ()
            clamp_max(
              {_now(f"{_GPUS}{{{matcher}}}")}
              / on (pool, selector) sum by (pool, selector) $cards,
              1
            )
            """
        return substitute(template, cards=cards)

    if not any(commitment.selector for pool in _pools(context) for commitment in pool.commitments):
        return _query(context, shared_out("$coverable", _ANY))
    selected = bracket(shared_out("$coverable", f"selector!={quote(ANY_NODE)}"))
    left = labelled(bracket(first_of([f"$coverable\n- {selected}", "$coverable"])) + " > 1e-9", "selector", ANY_NODE)
    return _query(context, first_of([selected, shared_out(bracket(left), _ANY)]))


def _unused(context: ClusterContext, factor: str = "") -> str:
    # A pool counts as empty only if Kubernetes says so. One whose nodes have no figures is unknown.
    known = f"(group by (pool) $installed or group by (pool) (pool:gpu_nodes:sum{{{_in_pools(context)}}} == 0))"
    template = """
        (
          sum by (pool) (
            (
              (
                sum by (pool, selector) $gpus
                - sum by (pool, selector) $covered
                or sum by (pool, selector) $gpus
              ) > 1e-6
            )$factor
          )
          and $known
        )
        or 0 * $known
        """
    return _query(context, substitute(template, known=known, factor=factor))


def _price(context: ClusterContext) -> str:
    committed = "sum by (node) " + bracket("$covered\n* on (pool, selector) group_left () $rate")
    share = bracket("sum by (node) $covered\n/ max by (node) $installed")
    covered_part = f"{committed}\n/ max by (node) $installed"
    branches = [f"{covered_part}\nand {share} > 1 - 1e-9"]
    if listed := listed_price(context):
        # A committed pool's node that the ledger has no figures for may well be covered, so its price is unknown.
        template = f"""
            $listed
            * (
              1 - $share
              or group by (node) ($installed or node:gpu_pool:info unless node:gpu_pool:info{{{_in_pools(context)}}})
            )
            + (
              $covered_part
              or 0 * group by (node) (node:gpu_pool:info)
            )
            """
        branches.append(substitute(template, listed=bracket(listed), share=share, covered_part=covered_part))
    return _query(context, first_of(branches, on="node"))


def _pricing(context: ClusterContext) -> str:
    branches = [with_pricing("group by (node) $covered", COMMITTED, 0), *listed_pricing(context)]
    return _query(context, f"{bracket(first_of(branches, on='node'))}\nand on (node) {PRICE}")


def _selectors(pool: Pool) -> set[str]:
    return {commitment.nodes for commitment in pool.commitments}


def _per_selector(context: ClusterContext) -> int:
    return sum(len(_selectors(pool)) for pool in context.pools)


def _covers_of_node(pool: Pool) -> int:
    """How many series of covered GPUs a node can have: one for its own selector, and one for `any`."""
    return len({nodes == ANY_NODE for nodes in _selectors(pool)})


PACK = Pack(
    "commitments",
    (
        KubeLabels("nodes", price_labels),
        Record(
            _GPUS,
            "The GPUs of the pool's commitments that are in force, by their `selector`, which is `any` without one.",
            lambda context: _in_force(context, lambda commitment: commitment.gpus),
            _per_selector,
            basis="upper bound",
        ),
        Record(
            _COST,
            "The hourly cost of those commitments, used or not.",
            lambda context: _in_force(context, lambda commitment: commitment.gpus * commitment.per_gpu_hour),
            _per_selector,
            basis="upper bound",
        ),
        Record(
            _COVERABLE,
            "The cards of a node that is not spot, in a pool with commitments, with the `selector` that it matches.",
            _coverable,
            lambda context: sum(pool.nodes.max for pool in _pools(context)),
            basis="upper bound",
        ),
        Record(
            _COVERED,
            "The part of the node's cards that the commitments with this `selector` cover.",
            _covered,
            lambda context: sum(pool.nodes.max * _covers_of_node(pool) for pool in context.pools),
            basis="upper bound",
        ),
        Record(
            "pool:gpus_commitment_unused:sum",
            "The pool's committed GPUs that no node has. No series while the pool's nodes are unknown.",
            _unused,
            lambda context: len(_pools(context)),
            rollup="sum",
        ),
        Record(
            "pool:gpu_commitment_unused_cost_per_hour:sum",
            "The hourly cost of the pool's committed GPUs that no node has. No other cost record includes it.",
            lambda context: _unused(context, "\n* on (pool, selector) $rate"),
            lambda context: len(_pools(context)),
            rollup="sum",
        ),
        *price_records(_price, _pricing),
    ),
    enabled=lambda context: bool(_pools(context)),
    group="ledger",
)
