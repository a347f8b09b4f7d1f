"""The two ways in which an exporter that works is most often scraped wrongly."""

from __future__ import annotations

from fleetgen.kit import Fault, Pack
from fleetgen.kit.shared import EXPORTER

PACK = Pack(
    "monitors",
    (
        Fault(
            "monitor-unselected",
            "cluster",
            {EXPORTER.name: "absent"},
            "The exporter's monitor lacks the label that Prometheus selects by.",
        ),
        Fault(
            "exported-namespace",
            "cluster",
            {EXPORTER.name: "exported"},
            "A stock monitor renames each card's holder to `exported_namespace`.",
        ),
    ),
)
