"""The price of a GPU-hour on each node, from its pool's `cost_per_gpu_hour`, in a cluster without commitments."""

from __future__ import annotations

from fleetgen.model import KubeLabels, Pack
from fleetgen.packs.accounting.price_list import listed_price, listed_pricing, price_labels, price_records
from fleetgen.promql.text import first_of

PACK = Pack(
    "prices",
    (
        KubeLabels("nodes", price_labels),
        *price_records(listed_price, lambda context: first_of(listed_pricing(context))),
    ),
    enabled=lambda context: not any(pool.commitments for pool in context.pools),
    group="inventory",
)
