"""The price of a GPU-hour on each node, from its pool's `cost_per_gpu_hour`."""

from __future__ import annotations

from fleetgen.model import ClusterContext, KubeLabels, Pack, Record
from fleetgen.model.queries import nodes_matching
from fleetgen.promql.text import first_of, quote


def _price(context: ClusterContext) -> str | None:
    branches = [
        f"{price.per_gpu_hour} * group by (node) (node:gpu_pool:info{{pool={quote(pool.name)}}}"
        + (f" and on (node) {nodes_matching(price.selector)})" if price.selector else ")")
        for pool in context.pools
        for price in pool.prices
    ]
    return first_of(branches, on="node") or None


PACK = Pack(
    "prices",
    (
        KubeLabels(
            "nodes", lambda context: (key for pool in context.pools for price in pool.prices for key in price.selector)
        ),
        Record(
            "node:gpu_hourly_price:max",
            "The price of one GPU-hour on the node. An unpriced node has no series.",
            _price,
            lambda context: sum(pool.nodes.max for pool in context.pools if pool.prices),
            basis="upper bound",
        ),
    ),
    group="inventory",
)
