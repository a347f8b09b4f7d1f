"""Each node's driver and VBIOS, according to AMD's exporter, which has no power limit."""

from __future__ import annotations

from fleetgen.model import Pack, Record
from fleetgen.packs.amd.metrics import MEMORY_USED
from fleetgen.packs.hardware.common import SETTINGS, SETTINGS_DOC, settings_query, version_in
from fleetgen.promql.text import substitute
from fleetgen.vendors.amd.exporter.series import reporting_pools
from fleetgen.vendors.amd.vendor import AMD

_CARDS = substitute(
    """
    label_replace(
      label_replace($series{$exporter}, "modelName", "$1", "card_model", "(.+)"),
      "modelName", "$1", "card_series", "(.+)"
    )
    """,
    series=MEMORY_USED.name,
)

PACK = Pack(
    "settings-amd",
    (
        Record(
            SETTINGS,
            SETTINGS_DOC,
            settings_query(
                {"driver": version_in(_CARDS, "driver_version"), "VBIOS": version_in(_CARDS, "vbios_version")}
            ),
            lambda context: 2 * sum(pool.nodes.max for pool in reporting_pools(context)),
            slow=True,
        ),
    ),
    vendor=AMD,
    group="drift",
)
