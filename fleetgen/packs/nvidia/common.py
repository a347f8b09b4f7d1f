"""Builders of per-card records and XID matchers, for NVIDIA's packs."""

from __future__ import annotations

from fleetgen.model import ClusterContext, Metric, Record
from fleetgen.model.metrics import Count
from fleetgen.model.queries import on_pools
from fleetgen.promql.text import bracket, quote
from fleetgen.vendors.nvidia.exporter import series
from fleetgen.vendors.nvidia.hardware.xids import xids
from fleetgen.vendors.nvidia.vendor import NVIDIA, nvidia_pools

# DCGM marks a reading that it lacks with a huge number, which an exporter does not always drop.
NOT_BLANK = "< 2147483632"  # the least such mark; for a value that never grows so large
COUNTER_NOT_BLANK = "< 9e18"  # the marks of a 64-bit value
# The `xid` label of a real code. Exporters up to 4.8.0 count a blank reading as an XID with a code of 19 digits.
XID_CODE = "[1-9][0-9]{0,3}"


def on_own_nodes(context: ClusterContext, expr: str) -> str:
    """The query's series, less those on the nodes of the cluster's other vendors, in a pool or not."""
    others = "|".join(vendor.resource_pattern for vendor in context.cluster.vendors if vendor is not NVIDIA)
    if not others:
        return expr
    in_own_pools = on_pools(context, expr, nvidia_pools(context.cluster))
    return bracket(f"{bracket(in_own_pools)}\nunless on (node) node:gpu_units:sum{{resource=~{quote(others)}}}")


def cards_with(*fields: Metric) -> Count:
    """Counts the cards that report any of these fields."""
    return lambda context: series.cards_with(context, *(field.name for field in fields))


def per_card(
    name: str, doc: str, field: Metric, *steps: str, group: str = "", slow: bool = False, optional: bool = False
) -> Record:
    """A record of a field as one series for each card, whoever holds the card and however it is shared or sliced.

    Each step, such as `< 500` or `* 1e6`, applies to the result of those before it.
    """
    expr = f"max by ($card) ({field.name}{{$exporter}})"
    for index, step in enumerate(steps):
        expr = f"({expr}) {step}" if index else f"{expr} {step}"
    return Record(name, doc, expr, cards_with(field), kind=field.kind, group=group, slow=slow, optional=optional)


def xid_pattern(*kinds: str) -> str:
    """A quoted regular expression for the XID codes of these classes, or for every listed code if none is given."""
    return quote("|".join(str(xid.code) for xid in xids(*kinds)))
