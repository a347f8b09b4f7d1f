"""The memory of each node's cards, where pods ask for a fraction of a card in MiB."""

from fleetgen.model import KubeLabels, Pack, Record
from fleetgen.packs.allocation.fractions import FRACTIONAL, card_memory

PACK = Pack(
    "card-memory",
    (
        KubeLabels("nodes", lambda context: filter(None, (vendor.memory_label for vendor in context.cluster.vendors))),
        Record(
            "node:gpu_card_memory_mib:max",
            "The MiB of each card of a HAMi or KAI node: by the node's label, or else the catalogue or the exporter.",
            card_memory,
            lambda context: sum(pool.nodes.max for pool in context.pools_by(*FRACTIONAL)),
        ),
    ),
    enabled=lambda context: bool(context.pools_by(*FRACTIONAL)),
    group="capacity",
)
