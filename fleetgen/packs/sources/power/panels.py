"""Rack power's panels on the facility and investigate dashboards."""

from __future__ import annotations

from fleetgen.model.dashboards import AlertLimit, Panel
from fleetgen.packs.sources.racks import rack_charts

PANELS = (
    Panel(
        "Rack headroom",
        "facility",
        "table",
        "watt",
        {
            "Headroom": "rack:power_headroom_watts:sum{$cluster, $rack}",
            "Draw": "rack:power_watts:sum{$cluster, $rack}",
            "Limit": "rack:power_limit_watts:max{$cluster, $rack}",
        },
        shows="How much more power each rack may draw, the tightest first.",
        good="Room for the rack's idle cards to start work.",
        when_bad="Follow the runbook of GPURackPowerHigh. A rack that is not listed has a silent PDU.",
        section="Power",
        columns={"cluster": "Cluster", "rack": "Rack"},
        lowest_first=True,
        height=7,
    ),
    *rack_charts(
        "Rack power",
        "percentunit",
        {"{{rack}}": "rack:power_of_limit:ratio"},
        facility_section="Power",
        shows="Each rack's power draw, as a share of its limit in the spec.",
        good="Below the line.",
        when_bad="Follow the runbook of GPURackPowerHigh.",
        limits=AlertLimit("GPURackPowerHigh", "share"),
        top=20,
    ),
)
