"""GPU vendors: each one's hardware, node labels and exporter. Its records and alerts are in `fleetgen.packs`."""

from __future__ import annotations

from fleetgen.model.exporters import GpuExporter
from fleetgen.spec.vendor import Vendor
from fleetgen.vendors.amd.exporter.source import AMD_EXPORTER
from fleetgen.vendors.nvidia.exporter.source import DCGM_EXPORTER

# One exporter for each vendor. A model that a spec adds to the catalogue belongs to the first vendor.
EXPORTERS: list[GpuExporter] = [DCGM_EXPORTER, AMD_EXPORTER]


def all_vendors() -> list[Vendor]:
    return [exporter.vendor for exporter in EXPORTERS]
