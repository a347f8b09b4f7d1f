"""The spec's `sources.host` key."""

from __future__ import annotations

from fleetgen.packs.sources.common import coverage_row, source_key
from fleetgen.spec import schema as s

HOST = source_key("host", s.boolean("CPU, memory and disk pressure, from node-exporter and cAdvisor."), bool)
CATEGORY = coverage_row(30, "Host CPU, memory and disk", HOST, "node-exporter, cAdvisor")
