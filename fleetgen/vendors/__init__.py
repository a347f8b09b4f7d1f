"""GPU vendors: each one's hardware, node labels and exporter. Its records and alerts are in `fleetgen.packs`."""

from __future__ import annotations

from fleetgen.model.exporters import GpuExporter
from fleetgen.spec.vendor import Vendor
from fleetgen.vendors.nvidia.exporter.source import DCGM_EXPORTER

# One for each vendor. A model that a spec adds to the catalogue is the first vendor's.
EXPORTERS: list[GpuExporter] = [DCGM_EXPORTER]


def all_vendors() -> list[Vendor]:
    return [exporter.vendor for exporter in EXPORTERS]
