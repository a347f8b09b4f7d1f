"""Builders of per-card records and XID matchers, for NVIDIA's packs."""

from __future__ import annotations

from fleetgen.model import Metric, Record
from fleetgen.model.metrics import Count
from fleetgen.promql.text import quote
from fleetgen.vendors.nvidia.exporter import series
from fleetgen.vendors.nvidia.hardware.xids import xids


def cards_with(*fields: Metric) -> Count:
    """Counts the cards that report any of these fields."""
    return lambda context: series.cards_with(context, *(field.name for field in fields))


def per_card(name: str, doc: str, field: Metric, scale: str = "") -> Record:
    """A record of a field as one series for each card, whoever holds the card and however it is shared or sliced."""
    expr = f"max by ($card) ({field.name}{{$exporter}}) {scale}"
    return Record(name, doc, expr, cards_with(field), kind=field.kind)


def xid_pattern(*kinds: str) -> str:
    """A quoted regular expression for the XID codes of these classes, or for every listed code if none is given."""
    return quote("|".join(str(xid.code) for xid in xids(*kinds)))
