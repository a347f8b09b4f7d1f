"""The device plugin as an allocation provider: GPUs are extended resources, which nodes offer and pods request."""

from fleetgen.model import Pack
from fleetgen.packs.allocation import card_count, units
from fleetgen.packs.allocation.requests import PLUGIN, SIDECARS

PACK = Pack(
    "device-plugin",
    (PLUGIN, SIDECARS, *units.RECORDS, *card_count.records(units.CARDS_BY_CAPACITY)),
    group="capacity",
)
